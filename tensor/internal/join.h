#ifndef TDICT_TENSOR_INTERNAL_JOIN_H_
#define TDICT_TENSOR_INTERNAL_JOIN_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal {

enum class Join : uint8_t { kCat, kStack };

// Cat or Stack, over pointers so that a dict need not copy its leaves' handles.
absl::StatusOr<Tensor> JoinTensors(absl::Span<const Tensor* const> tensors,
                                   Join join, int dim);

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_JOIN_H_
