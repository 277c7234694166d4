// Exchanges tensors with libtorch, NumPy, JAX and others, without a copy.

#ifndef TDICT_TENSOR_DLPACK_H_
#define TDICT_TENSOR_DLPACK_H_

#include "absl/status/statusor.h"
#include "dlpack/dlpack.h"
#include "tdict/tensor/tensor.h"

namespace tdict {

// Exports `tensor` without a copy. The result keeps the storage alive until its
// consumer calls its deleter. A read-only tensor gets DLPack's read-only flag,
// and a quantized dtype is exported as the integer type that stores it.
//
// Strides are passed unchanged. PyTorch cannot take a negative stride, and some
// versions abort on one, so Clone() a reversed view first.
DLManagedTensorVersioned* ToDLPack(const Tensor& tensor);

// Exports `tensor` without a copy, for consumers older than DLPack 1.0. The
// result keeps the storage alive until its consumer calls its deleter. Returns
// FailedPrecondition for a read-only tensor, since this form has no flag to
// mark one.
absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(const Tensor& tensor);

// Imports a tensor in CPU-accessible memory without a copy, and takes ownership
// of `managed`. Its deleter runs when the last view is destroyed, or at once on
// an error. The result is read-only if `managed` is flagged as such.
absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed);

// Imports a tensor in CPU-accessible memory from a producer older than DLPack
// 1.0, without a copy. Takes ownership of `managed`: its deleter runs when the
// last view is destroyed, or at once on an error.
absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed);

namespace internal {

// DLPack's description of a dtype.
DLDataType ToDLType(DType given);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_TENSOR_DLPACK_H_
