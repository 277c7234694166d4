#ifndef TDICT_TENSOR_SHAPE_H_
#define TDICT_TENSOR_SHAPE_H_

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/dtype.h"

namespace tdict {

// Sizes or strides, outermost first. Up to six are held without allocating.
using Shape = absl::InlinedVector<int64_t, 6>;

// Formats a shape, as in "[4, 3]".
std::string ShapeToString(absl::Span<const int64_t> shape);

// The product of the sizes. Returns InvalidArgument for a negative size, more
// than kMaxRank dimensions, or 2^58 elements or more.
absl::StatusOr<int64_t> CountElements(absl::Span<const int64_t> shape);

// The size in bytes of a contiguous tensor. Returns InvalidArgument for a shape
// that CountElements() refuses.
absl::StatusOr<int64_t> CountBytes(DType dtype,
                                   absl::Span<const int64_t> shape);

}  // namespace tdict

#endif  // TDICT_TENSOR_SHAPE_H_
