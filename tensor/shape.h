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

// Such as "[4, 3]".
std::string ShapeToString(absl::Span<const int64_t> shape);

// The product of the sizes. Refuses negative sizes, too many of them, and
// overflow.
absl::StatusOr<int64_t> CountElements(absl::Span<const int64_t> shape);

// The bytes of a dense tensor, with the same checks.
absl::StatusOr<int64_t> CountBytes(DType dtype,
                                   absl::Span<const int64_t> shape);

}  // namespace tdict

#endif  // TDICT_TENSOR_SHAPE_H_
