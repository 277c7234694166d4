// What the conversions of arrays share, in both directions. It all needs the
// GIL.

#ifndef TDICT_PYTHON_BINDING_FRAMEWORKS_H_
#define TDICT_PYTHON_BINDING_FRAMEWORKS_H_

#include <optional>

#include "dlpack/dlpack.h"
#include "tdict/python/binding/errors.h"
#include "tdict/tensor/tensor.h"

namespace tdict::python {

// What tdict._convert tells about torch, once the program uses it.
struct Torch {
  nb::handle tensor_type;
  // Null for a torch that lacks it. Capsules serve then.
  const DLPackExchangeAPI* exchange = nullptr;
  nb::handle from_dlpack;
  // tensordict.TensorDict, once the program uses it.
  nb::handle tensordict_type;
};
Torch& TorchInUse();

// Remembers that a storage was given to Python, so that an array over it is
// known again when it comes back.
void RememberStorage(const Storage& storage);

// `tensor` as a view of the remembered storage that its elements lie in, if
// any. A leaf in shared memory is then still sent by reference.
std::optional<Tensor> InRememberedStorage(const Tensor& tensor);

// A function of tdict._convert.
nb::object Helper(const char* name);

}  // namespace tdict::python

#endif  // TDICT_PYTHON_BINDING_FRAMEWORKS_H_
