// Tensors as Python arrays.

#ifndef TDICT_PYTHON_BINDING_ARRAYS_OUT_H_
#define TDICT_PYTHON_BINDING_ARRAYS_OUT_H_

#include "tdict/python/binding/errors.h"
#include "tdict/tensor/dlpack.h"
#include "tdict/tensor/tensor.h"

namespace tdict::python {

// A NumPy array over the elements of `tensor`. It is read-only unless the
// tensor can be written.
nb::object ToNumpy(const Tensor& tensor);

// A torch tensor with the elements of `tensor`. torch has no read-only tensors
// and no negative strides, so for those it gets elements of its own.
nb::object ToTorch(const Tensor& tensor);

// Takes ownership of `managed`, and frees it unless a consumer takes it.
nb::object ToDLPackCapsule(DLManagedTensor* managed);

}  // namespace tdict::python

#endif  // TDICT_PYTHON_BINDING_ARRAYS_OUT_H_
