// Every view but a reshape, in one form that does not depend on strides. An
// index or permutation is resolved once, and then applied to each leaf of a
// dict, to the members of a lazy stack, or to an HDF5 selection.

#ifndef TDICT_TENSOR_INTERNAL_WINDOW_H_
#define TDICT_TENSOR_INTERNAL_WINDOW_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/index.h"
#include "tdict/tensor/internal/layout.h"

namespace tdict::internal {

// A view of the leading dimensions of some base. Later dimensions stay whole.
struct Window {
  static constexpr int kNew = -1;

  struct Axis {
    int base_dim = kNew;  // The dimension that this one walks along.
    int64_t size = 1;
    int64_t step = 0;  // Zero repeats one element.
  };

  // Where the view starts, for each leading dimension of the base.
  Shape origin;
  // The dimensions of the view. No two share a base_dim.
  absl::InlinedVector<Axis, 6> axes;

  static Window Whole(Dims shape);

  // These two take arguments that are known to be in range.
  static Window Select(Dims shape, int dim, int64_t position);
  static Window Narrow(Dims shape, int dim, int64_t start, int64_t size);

  static absl::StatusOr<Window> Index(Dims shape, IndexSpan index);
  static absl::StatusOr<Window> Permute(Dims shape,
                                        absl::Span<const int> order);
  static absl::StatusOr<Window> Transpose(Dims shape, int a, int b);
  static absl::StatusOr<Window> Squeeze(Dims shape, std::optional<int> dim);
  static absl::StatusOr<Window> Unsqueeze(Dims shape, int dim);
  static absl::StatusOr<Window> Expand(Dims shape, Dims target);

  Shape shape() const;

  // The axis that walks along `base_dim`, or -1.
  int AxisOf(int base_dim) const;

  // Whether this shows all of `base`, in its order.
  bool IsWhole(Dims base) const;

  // Whether some element of the base is shown more than once.
  bool Repeats() const;

  // The same view, stated for all the dimensions of `base`.
  Window Extended(Dims base) const;

  // The same view of one slice along `base_dim`, which no longer counts.
  Window Without(int base_dim) const;

  // `next`, which is a view of this view, as a view of this view's base.
  Window Then(const Window& next) const;

  // Appends the layout of the view, and returns its offset in elements.
  int64_t Apply(Dims base, Dims base_strides, Shape& sizes,
                Shape& strides) const;
};

// Ways to cut one dimension. Each gives a window for every piece.
absl::StatusOr<std::vector<Window>> UnbindWindows(Dims shape, int dim);
absl::StatusOr<std::vector<Window>> SplitWindows(Dims shape, int64_t size,
                                                 int dim);
absl::StatusOr<std::vector<Window>> SplitWindows(Dims shape, Dims sizes,
                                                 int dim);
absl::StatusOr<std::vector<Window>> ChunkWindows(Dims shape, int64_t count,
                                                 int dim);

// Positions along one dimension, checked and made non-negative.
class Rows {
 public:
  // Refers to `positions`, unless some are negative.
  static absl::StatusOr<Rows> Resolve(Dims shape, int dim,
                                      absl::Span<const int64_t> positions);

  // Refers to `positions`, which are known to be in range.
  Rows(int dim, absl::Span<const int64_t> positions)
      : dim_(dim), given_(positions) {}

  int dim() const { return dim_; }
  int64_t size() const { return std::ssize(given_); }
  absl::Span<const int64_t> positions() const {
    return wrapped_.empty() ? given_ : absl::MakeConstSpan(wrapped_);
  }

 private:
  int dim_;
  absl::Span<const int64_t> given_;
  std::vector<int64_t> wrapped_;
};

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_WINDOW_H_
