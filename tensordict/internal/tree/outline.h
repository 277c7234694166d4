// A dict as a plain tree, which formats and sharing work on. Dense leaves are
// described, and read only when their bytes are needed.

#ifndef TDICT_TENSORDICT_INTERNAL_TREE_OUTLINE_H_
#define TDICT_TENSORDICT_INTERNAL_TREE_OUTLINE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/walk.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

struct Node {
  enum class Kind : uint8_t {
    kDict,
    kStack,
    kTensor,
    kNested,
    kNonTensor,
    kOpaque
  };

  bool is_branch() const { return kind == Kind::kDict || kind == Kind::kStack; }

  Kind kind = Kind::kDict;
  std::string name;  // For a member of a stack, its number.

  // Of a dict or stack. When rebuilding, a stack's batch size is not needed,
  // and of its names only names[stack_dim] is used.
  Shape batch_size;
  DimNames names;  // Empty if no dimension is named.
  bool locked = false;
  int stack_dim = 0;
  std::vector<Node> children;

  Array array;                // Of a tensor.
  std::optional<Entry> leaf;  // Of any other leaf.

  // A stack has neither: its members have their own.
  Attributes attributes;
  std::vector<int64_t> episode_starts;
};

// The tree of `dict`. Reads no dense leaf, but does read the other leaves of a
// backend that is not in memory.
absl::StatusOr<Node> Outline(const TensorDict& dict,
                             Stacks stacks = Stacks::kLazy);

// Makes `node`, whose name stays, stand for `entry`.
absl::Status Outline(const Entry& entry, Node& node,
                     Stacks stacks = Stacks::kLazy);

// Calls `visit` with each node below and including `root`, parents first, and
// its key.
absl::Status ForEachNode(
    Node& root,
    absl::FunctionRef<absl::Status(Node&, absl::Span<const std::string>)>
        visit);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_TREE_OUTLINE_H_
