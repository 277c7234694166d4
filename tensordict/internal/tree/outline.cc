#include "tdict/tensordict/internal/tree/outline.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/walk.h"

namespace tdict::internal {
namespace {

absl::Status OutlineDict(const TensorDict& dict, Stacks stacks, int depth,
                         Node& node);

absl::Status OutlineEntry(const Entry& entry, Stacks stacks, int depth,
                          Node& node) {
  if (const auto* child = entry.As<TensorDict>())
    return OutlineDict(*child, stacks, depth, node);
  if (const auto* tensor = entry.As<Tensor>()) {
    node.kind = Node::Kind::kTensor;
    node.array = Array(*tensor);
    return absl::OkStatus();
  }
  node.kind = entry.kind() == EntryKind::kNested ? Node::Kind::kNested
                                                 : Node::Kind::kNonTensor;
  if (entry.kind() == EntryKind::kOpaque) node.kind = Node::Kind::kOpaque;
  node.leaf = entry;
  return absl::OkStatus();
}

absl::Status OutlineDict(const TensorDict& dict, Stacks stacks, int depth,
                         Node& node) {
  if (depth > kMaxDepth)
    return Invalid("dicts nest deeper than the limit of ", kMaxDepth);
  const Backend& backend = dict.backend();
  node.batch_size = backend.batch_size();
  node.names = backend.names();
  node.locked = backend.is_locked();
  if (const auto* stack = LazyStackBackend::Of(dict);
      stack != nullptr && stacks == Stacks::kLazy) {
    node.kind = Node::Kind::kStack;
    node.stack_dim = stack->stack_dim();
    node.children.reserve(stack->members().size());
  } else if (const MemoryBackend* memory = MemoryBackend::Of(dict)) {
    node.children.reserve(memory->size());
  }
  TDICT_RETURN_IF_ERROR(ForEachChild(
      dict, stacks,
      [&](const std::string& name, const Entry& entry) {
        Node& child = node.children.emplace_back();
        child.name = node.kind == Node::Kind::kStack
                         ? absl::StrCat(node.children.size() - 1)
                         : name;
        const absl::Status status =
            OutlineEntry(entry, stacks, depth + 1, child);
        return status.ok() ? status : Annotate(status, Quote(child.name));
      },
      [&](const std::string& name, Array array) {
        Node& child = node.children.emplace_back();
        child.kind = Node::Kind::kTensor;
        child.name = name;
        child.array = std::move(array);
        return absl::OkStatus();
      }));
  if (node.kind == Node::Kind::kStack) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(node.episode_starts, dict.GetEpisodeStarts());
  TDICT_ASSIGN_OR_RETURN(const AttributeTable table, backend.AllAttributes());
  if (table.empty()) return absl::OkStatus();
  node.attributes = table.Of(kDictItself);
  for (Node& child : node.children) {
    if (!child.is_branch()) child.attributes = table.Of(child.name);
  }
  return absl::OkStatus();
}

absl::Status Visit(
    Node& node, std::vector<std::string>& key,
    absl::FunctionRef<absl::Status(Node&, absl::Span<const std::string>)>
        visit) {
  TDICT_RETURN_IF_ERROR(visit(node, key));
  for (Node& child : node.children) {
    key.push_back(child.name);
    TDICT_RETURN_IF_ERROR(Visit(child, key, visit));
    key.pop_back();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Outline(const Entry& entry, Node& node, Stacks stacks) {
  return OutlineEntry(entry, stacks, 0, node);
}

absl::StatusOr<Node> Outline(const TensorDict& dict, Stacks stacks) {
  Node root;
  TDICT_RETURN_IF_ERROR(OutlineDict(dict, stacks, 0, root));
  return root;
}

absl::Status ForEachNode(
    Node& root,
    absl::FunctionRef<absl::Status(Node&, absl::Span<const std::string>)>
        visit) {
  std::vector<std::string> key;
  return Visit(root, key, visit);
}

}  // namespace tdict::internal
