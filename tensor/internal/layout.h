// Arithmetic on shapes and strides. Strides count elements.

#ifndef TDICT_TENSOR_INTERNAL_LAYOUT_H_
#define TDICT_TENSOR_INTERNAL_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/shape.h"

namespace tdict::internal {

using Dims = absl::Span<const int64_t>;

// The product of sizes that CountElements has accepted.
inline int64_t Product(Dims shape) {
  int64_t product = 1;
  for (const int64_t size : shape) product *= size;
  return product;
}

inline bool StartsWith(Dims shape, Dims prefix) {
  if (shape.size() < prefix.size()) return false;
  for (size_t i = 0; i < prefix.size(); ++i) {
    if (shape[i] != prefix[i]) return false;
  }
  return true;
}

constexpr int64_t CeilDiv(int64_t a, int64_t b) {
  return a / b + int64_t{a % b != 0};
}
constexpr int64_t RoundUp(int64_t a, int64_t multiple) {
  return CeilDiv(a, multiple) * multiple;
}

// Leaves that share a region start at multiples of this.
inline constexpr int64_t kLeafAlignment = 64;

Shape Concat(Dims front, Dims back);
Shape WithSize(Dims shape, int dim, int64_t size);
Shape RowMajorStrides(Dims shape);
bool IsRowMajor(Dims shape, Dims strides);

// Whether some dimension repeats one element.
bool IsBroadcast(Dims shape, Dims strides);

// Such as "float32[4, 3]".
std::string TypeString(DType dtype, Dims shape);

// Resolves a dimension that may count from the end.
absl::StatusOr<int> WrapDim(int64_t dim, size_t rank);

// The shape that both broadcast to.
absl::StatusOr<Shape> BroadcastShapes(Dims a, Dims b);

// Resolves the one size of `shape` that may be -1.
absl::StatusOr<Shape> InferShape(Dims shape, Dims original);

// Strides that show the same elements as `new_shape`, if any do.
std::optional<Shape> ViewStrides(Dims shape, Dims strides, Dims new_shape);

// The bytes that a layout touches, relative to its first element.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;
};

// For a layout that CheckLayout has accepted.
Extent ExtentOf(DType dtype, Dims shape, Dims strides);

// Like ExtentOf, for a layout from anywhere.
absl::StatusOr<Extent> CheckedExtentOf(DType dtype, Dims shape, Dims strides);

// The one check of an untrusted layout against the buffer that it describes.
absl::Status CheckLayout(DType dtype, Dims shape, Dims strides,
                         int64_t byte_offset,
                         absl::Span<const std::byte> buffer);

// Calls `visit` with the offset of each element, in row-major order.
void ForEachOffset(Dims shape, Dims strides,
                   absl::FunctionRef<void(int64_t)> visit);

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_LAYOUT_H_
