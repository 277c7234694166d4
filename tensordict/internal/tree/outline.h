// The one walk of a dict into a tree of leaves, and back. Formats, sharing and
// the wire all work on this tree.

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
#include "tdict/tensordict/internal/tree/array.h"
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
};

// Reads no dense leaf. Other leaves of a backend that is not in memory are
// read.
absl::StatusOr<Node> Outline(const TensorDict& dict);

// The nested and non-tensor leaves of a dict that lies in several files, read
// in one pass over those. Empty for any other dict.
absl::StatusOr<TensorDict> ReadAhead(const TensorDict& dict);

// Makes `node`, whose name stays, stand for `entry`.
absl::Status Outline(const Entry& entry, Node& node);

// Checks everything that Set() would, and that no name repeats. `root` is a
// branch, and every Array is in memory.
absl::StatusOr<TensorDict> Rebuild(Node root);

// Calls `visit` with each node below and including `root`, parents first, and
// its key.
absl::Status ForEachNode(
    Node& root,
    absl::FunctionRef<absl::Status(Node&, absl::Span<const std::string>)>
        visit);

// Copies every tensor of `root` into one buffer, which `allocate` gives for a
// size, and makes the tree refer to the copies. Other leaves are cloned.
absl::Status PackInto(
    Node& root, absl::FunctionRef<absl::StatusOr<Storage>(int64_t)> allocate);

// The size that PackInto would ask for.
absl::StatusOr<int64_t> PackedSize(Node& root);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_TREE_OUTLINE_H_
