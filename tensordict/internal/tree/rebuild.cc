#include "tdict/tensordict/internal/tree/rebuild.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/lazy_stack.h"

namespace tdict::internal {
namespace {

absl::StatusOr<TensorDict> RebuildBranch(Node& node, int depth);

absl::StatusOr<Entry> RebuildEntry(Node& node, const Shape& batch_size,
                                   int depth) {
  if (node.is_branch()) return RebuildBranch(node, depth + 1);
  if (node.kind == Node::Kind::kTensor) return *node.array.tensor();
  const auto* values = node.leaf->As<NonTensor>();
  if (values == nullptr || !values->is_uniform() ||
      StartsWith(values->shape(), batch_size))
    return *std::move(node.leaf);
  const NonTensor bound = NonTensorAccess::Uniform(values->at(0), batch_size);
  return values->is_read_only() ? bound.AsReadOnly() : bound;
}

absl::StatusOr<TensorDict> RebuildStack(Node& node, int depth) {
  std::vector<TensorDict> members;
  for (Node& child : node.children) {
    if (!child.is_branch())
      return Invalid("member ", members.size(),
                     " of a lazy stack is not a dict");
    TDICT_ASSIGN_OR_RETURN(
        TensorDict member,
        Annotate(RebuildBranch(child, depth + 1), "member ", members.size()));
    members.push_back(std::move(member));
  }
  TDICT_ASSIGN_OR_RETURN(TensorDict stack,
                         LazyStack(std::move(members), node.stack_dim));
  if (node.stack_dim < 0 || node.stack_dim >= std::ssize(node.names))
    return stack;
  return LazyStackBackend::Make(LazyStackBackend::Of(stack)->members(),
                                node.stack_dim, node.names[node.stack_dim]);
}

absl::StatusOr<TensorDict> RebuildDict(Node& node, int depth) {
  TDICT_RETURN_IF_ERROR(CountElements(node.batch_size).status());
  if (!node.names.empty() && node.names.size() != node.batch_size.size()) {
    return Invalid(node.names.size(), " names cannot name batch size ",
                   ShapeToString(node.batch_size));
  }
  if (std::count(node.names.begin(), node.names.end(), std::nullopt) ==
      std::ssize(node.names))
    node.names.clear();
  TensorDict dict(
      std::make_shared<MemoryBackend>(node.batch_size, std::move(node.names)));
  MemoryBackend& memory = *MemoryBackend::Of(dict);
  memory.Reserve(node.children.size());
  for (Node& child : node.children) {
    absl::StatusOr<Entry> entry = RebuildEntry(child, node.batch_size, depth);
    const absl::Status status =
        entry.ok() ? CheckFits(*entry, node.batch_size) : entry.status();
    if (!status.ok()) return Annotate(status, Quote(child.name));
    const size_t before = memory.size();
    memory.Put(child.name, *std::move(entry));
    if (memory.size() == before)
      return Invalid("the key ", Quote(child.name), " repeats");
    if (!child.is_branch() && !child.attributes.empty())
      memory.PutAttributes(child.name, std::move(child.attributes));
  }
  memory.PutAttributes(kDictItself, std::move(node.attributes));
  TDICT_RETURN_IF_ERROR(
      CheckEpisodeStarts(node.episode_starts, node.batch_size));
  if (!node.episode_starts.empty())
    memory.SetBoundaries(Boundaries(std::move(node.episode_starts)));
  return dict;
}

absl::StatusOr<TensorDict> RebuildBranch(Node& node, int depth) {
  if (depth > kMaxDepth)
    return Invalid("dicts nest deeper than the limit of ", kMaxDepth);
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, node.kind == Node::Kind::kStack
                                              ? RebuildStack(node, depth)
                                              : RebuildDict(node, depth));
  dict.backend().SetOwnLock(node.locked);
  return dict;
}

}  // namespace

absl::StatusOr<TensorDict> Rebuild(Node root) { return RebuildBranch(root, 0); }

}  // namespace tdict::internal
