// Exchanges tensors with libtorch, NumPy, JAX and others, without a copy.

#ifndef TDICT_TENSOR_DLPACK_H_
#define TDICT_TENSOR_DLPACK_H_

#include "absl/status/statusor.h"
#include "dlpack/dlpack.h"
#include "tdict/tensor/tensor.h"

namespace tdict {

// The result keeps the storage alive until its consumer calls its deleter. A
// read-only tensor is flagged so. Quantized dtypes go as their carriers.
//
// Strides go as they are. PyTorch cannot take a negative one, and some versions
// abort, so Clone() a reversed view for it.
DLManagedTensorVersioned* ToDLPack(const Tensor& tensor);

// For consumers older than DLPack 1.0. It has no flag for a read-only tensor,
// so those are refused.
absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(const Tensor& tensor);

// Take ownership of a tensor in CPU memory. The deleter runs when the last view
// is gone, or at once on an error.
absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed);
absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed);

}  // namespace tdict

#endif  // TDICT_TENSOR_DLPACK_H_
