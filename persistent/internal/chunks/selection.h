// Turns any view, and rows of it, into something that a stored array can read.

#ifndef TDICT_PERSISTENT_INTERNAL_CHUNKS_SELECTION_H_
#define TDICT_PERSISTENT_INTERNAL_CHUNKS_SELECTION_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/prefetch.h"
#include "tdict/tensor/internal/window.h"

namespace tdict::internal {

struct Box;

// Where the elements of a box go.
struct Target {
  // Row-major order, from `data` on.
  static Target Packed(std::byte* data, const Box& box);

  std::byte* data = nullptr;
  // In items: of the box's first element from `data`, and along each dimension.
  int64_t offset = 0;
  Shape strides;
  // Where each listed position goes along its dimension. If empty, they go in
  // order.
  absl::Span<const int64_t> places;
};

// Ascending, evenly spaced positions along each dimension of an array, except
// that one dimension may have a list. Its elements are packed in row-major
// order.
struct Box {
  static Box Whole(Dims shape);
  // Along the first dimension.
  static Box Range(Dims shape, int64_t first, int64_t size);
  static Box Listed(Dims shape, absl::Span<const int64_t> positions);

  bool empty() const { return std::ranges::find(count, 0) != count.end(); }
  bool IsWithin(Dims shape) const;

  // Copies the box out of a row-major array of `shape`.
  void Gather(const Target& target, const std::byte* array, Dims shape,
              int64_t item_size) const;
  // Adds the bytes that Gather() reads.
  void ListPages(const std::byte* array, Dims shape, int64_t item_size,
                 PageList& pages) const;
  // Copies packed elements into the box, in a row-major array of `shape`.
  void Scatter(std::byte* array, const std::byte* packed, Dims shape,
               int64_t item_size) const;

  Shape start;
  Shape step;
  Shape count;
  int list_dim = -1;          // Its start is 0, and its step 1.
  std::vector<int64_t> list;  // In any order, perhaps with repeats.
};

struct Selection {
  // What `window`, or `rows` of it, shows of an array of `shape`.
  static absl::StatusOr<Selection> Of(Dims shape, const Window& window,
                                      const Rows* rows);

  // Where the box must go to fill an array with what was asked for. Absent if
  // that repeats elements. `places` are as in Target.
  std::optional<Target> Into(std::byte* data, Dims strides,
                             absl::Span<const int64_t> places) const;

  Box box;
  // The view of the packed box that gives what was asked for: it reverses,
  // permutes, drops, adds and repeats dimensions.
  Window arrangement;
};

}  // namespace tdict::internal

#endif  // TDICT_PERSISTENT_INTERNAL_CHUNKS_SELECTION_H_
