#ifndef TDICT_TENSORDICT_INTERNAL_TREE_REBUILD_H_
#define TDICT_TENSORDICT_INTERNAL_TREE_REBUILD_H_

#include "absl/status/statusor.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Makes the dict that a tree stands for. Checks everything that Set() would,
// and that no name repeats. `root` is a branch, and every Array is in memory.
absl::StatusOr<TensorDict> Rebuild(Node root);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_TREE_REBUILD_H_
