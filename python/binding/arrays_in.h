// Python arrays as tensors.

#ifndef TDICT_PYTHON_BINDING_ARRAYS_IN_H_
#define TDICT_PYTHON_BINDING_ARRAYS_IN_H_

#include <cstdint>
#include <optional>

#include "tdict/python/binding/errors.h"
#include "tdict/tensor/tensor.h"

namespace tdict::python {

// For how long a tensor uses the memory of the object that it was made from.
enum class Hold : uint8_t {
  // Until the present call returns.
  kCall,
  // For good. Only NumPy's memory and our own is safe for that, and the rest is
  // copied: torch frees a tensor's memory in resize_() and share_memory_().
  kKeep,
};

// The elements of a DLPack capsule, or of a plain NumPy array or torch tensor.
// Nothing for any other object, and for an array that needs converting first.
std::optional<Tensor> ToTensor(nb::handle object, Hold hold);

// Copies `object` into the contiguous `to`, if it is a plain, contiguous array
// of the same dtype and shape. Returns whether it did. Allocates no tensor.
bool CopyIfAlike(nb::handle object, const Tensor& to);

}  // namespace tdict::python

#endif  // TDICT_PYTHON_BINDING_ARRAYS_IN_H_
