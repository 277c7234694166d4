// Puts all the tensors of a dict into one buffer.

#ifndef TDICT_TENSORDICT_INTERNAL_TREE_PACKING_H_
#define TDICT_TENSORDICT_INTERNAL_TREE_PACKING_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensor/storage.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {

// Copies every tensor of `root` into one buffer, which `allocate` gives for a
// size, and makes the tree refer to the copies. Other leaves are cloned.
absl::Status PackInto(
    Node& root, absl::FunctionRef<absl::StatusOr<Storage>(int64_t)> allocate);

// The size that PackInto would ask for.
absl::StatusOr<int64_t> PackedSize(Node& root);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_TREE_PACKING_H_
