// The items of a basic index, as in NumPy's `x[2, 1:5, ..., None]`.

#ifndef TDICT_TENSOR_INDEX_H_
#define TDICT_TENSOR_INDEX_H_

#include <concepts>
#include <cstdint>
#include <limits>
#include <variant>

#include "absl/types/span.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict {

// A slice bound that lies before the start of any dimension.
inline constexpr int64_t kBegin = std::numeric_limits<int64_t>::min();

// A slice bound that lies past the end of any dimension.
inline constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

// `start:stop:step`. Negative bounds count from the end, and bounds out of
// range are clamped. Slice() is `:`, and Slice(kEnd, kBegin, -1) is `::-1`.
struct Slice {
  constexpr Slice() = default;
  constexpr Slice(int64_t from, int64_t to, int64_t by = 1)
      : start(from), stop(to), step(by) {}

  int64_t start = kBegin;
  int64_t stop = kEnd;
  int64_t step = 1;
};

// The type of kEllipsis.
struct Ellipsis {};
// NumPy's `...`: keeps whole all the dimensions that the other items of the
// index do not cover. An index may have at most one.
inline constexpr Ellipsis kEllipsis;

// The type of kNewAxis.
struct NewAxis {};
// NumPy's `None`: inserts a dimension of size 1.
inline constexpr NewAxis kNewAxis;

// One item of an index: an integer, a Slice, kEllipsis or kNewAxis. An integer
// selects one position and drops the dimension. A negative one counts from the
// end.
class IndexItem {
 public:
  using Variant = std::variant<int64_t, Slice, Ellipsis, NewAxis>;

  // NOLINTBEGIN(google-explicit-constructor): an index is written as a braced
  // list.
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  constexpr IndexItem(Integer position)
      : item_(static_cast<int64_t>(position)) {}
  constexpr IndexItem(Slice slice) : item_(slice) {}
  constexpr IndexItem(Ellipsis ellipsis) : item_(ellipsis) {}
  constexpr IndexItem(NewAxis new_axis) : item_(new_axis) {}
  // NOLINTEND(google-explicit-constructor)

  constexpr const Variant& variant() const { return item_; }

 private:
  Variant item_;
};

// A whole index, usually written as a braced list: {2, Slice(1, 5), kEllipsis}.
// It does not own its items.
using IndexSpan = absl::Span<const IndexItem>;

}  // namespace tdict

#endif  // TDICT_TENSOR_INDEX_H_
