// Writes the pickle of a torch.save file.

#ifndef TDICT_SERIALIZATION_INTERNAL_PICKLE_TORCH_WRITER_H_
#define TDICT_SERIALIZATION_INTERNAL_PICKLE_TORCH_WRITER_H_

#include <string>

#include "absl/status/statusor.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {

// Dicts, lists, plain values and tensors, in only the instructions and globals
// that torch.load(weights_only=True) takes. Each tensor has a storage of its
// own, whose key is its number in depth-first order. `root` has no nested or
// opaque leaf.
absl::StatusOr<std::string> WriteTorchPickle(const Node& root);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_PICKLE_TORCH_WRITER_H_
