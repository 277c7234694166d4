#include "tdict/serialization/internal/flat/python_structure.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/flat/flat_format.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/internal/tree/rebuild.h"

namespace tdict::internal {
namespace {

constexpr int64_t kVersion = 1;

bool HasStack(const Node& node) {
  return node.kind == Node::Kind::kStack ||
         std::ranges::any_of(node.children, HasStack);
}

void WriteLevel(const Node& node, const std::string& prefix, JsonWriter& json) {
  json.BeginObject().Name("batch_size").Integers(node.batch_size).Name("names");
  node.names.empty() ? json.Null() : json.Names(node.names, node.names.size());
  json.Name("keys").BeginObject();
  for (const Node& child : node.children) {
    const NonTensor* values =
        child.leaf ? child.leaf->As<NonTensor>() : nullptr;
    if (values != nullptr && !values->is_uniform()) continue;
    json.Name(child.name).BeginObject();
    if (child.is_branch()) {
      WriteLevel(child, absl::StrCat(prefix, child.name, "."), json.Name("td"));
    } else if (values != nullptr) {
      json.Name("non_tensor").Any(values->at(0));
    } else {
      json.Name("tensor").String(prefix + child.name);
    }
    json.EndObject();
  }
  json.EndObject().EndObject();
}

// Makes `node`, a dict, the lazy stack of its slices.
absl::Status Unstack(const Value& stack_dim, Node& node) {
  TDICT_ASSIGN_OR_RETURN(const int64_t stored,
                         ReadInteger(&stack_dim, "stack_dim"));
  TDICT_ASSIGN_OR_RETURN(const int dim,
                         WrapDim(stored, node.batch_size.size()));
  // A small file could declare any number of members that have no data.
  constexpr int64_t kMostMembers = 1 << 12;
  if (node.batch_size[dim] == 0 || node.batch_size[dim] > kMostMembers ||
      std::ranges::any_of(node.children, HasStack))
    return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const TensorDict dense, Rebuild(node));
  TDICT_ASSIGN_OR_RETURN(std::vector<TensorDict> members, dense.Unbind(dim));
  node = {.name = node.name};
  return Outline(
      LazyStackBackend::Make(std::move(members), dim, dense.names()[dim]),
      node);
}

absl::Status ReadLevel(const Value& level, FlatTensors& tensors, Node& node) {
  TDICT_ASSIGN_OR_RETURN(node.batch_size,
                         ReadShape(level.Find("batch_size"), "batch_size"));
  TDICT_ASSIGN_OR_RETURN(node.names, ReadNames(level.Find("names")));
  TDICT_ASSIGN_OR_RETURN(const Value::Object* keys,
                         ReadObject(level.Find("keys"), "keys"));
  for (const auto& [key, entry] : *keys) {
    Node& child = node.children.emplace_back();
    child.name = key;
    if (const Value* value = entry.Find("non_tensor")) {
      TDICT_RETURN_IF_ERROR(Outline(*value, child));
    } else if (const Value* inner = entry.Find("td")) {
      TDICT_RETURN_IF_ERROR(
          Annotate(ReadLevel(*inner, tensors, child), Quote(key)));
    } else {
      TDICT_ASSIGN_OR_RETURN(const std::string_view name,
                             ReadString(entry.Find("tensor"), Quote(key)));
      TDICT_RETURN_IF_ERROR(tensors.Claim(name, child));
      if (IsTrue(entry.Find("unbatched")) && !node.batch_size.empty())
        MakeOpaque(child, "tensor without the batch dimensions");
    }
  }
  const Value* stack_dim = level.Find("stack_dim");
  return stack_dim != nullptr ? Unstack(*stack_dim, node) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> WritePythonStructure(const Node& root) {
  if (HasStack(root)) return "";
  JsonWriter json;
  WriteLevel(root, "",
             json.BeginObject().Name("version").Integer(kVersion).Name("root"));
  return json.EndObject().Finish();
}

absl::StatusOr<Node> ReadPythonStructure(Node flat,
                                         std::string_view structure) {
  const Value json = ParseJson(structure).value_or(Value());
  const Value* level = json.Find("root");
  if (level == nullptr ||
      ReadInteger(json.Find("version"), "").value_or(0) != kVersion)
    return flat;
  TDICT_ASSIGN_OR_RETURN(FlatTensors tensors, FlatTensors::Of(std::move(flat)));
  Node root;
  TDICT_RETURN_IF_ERROR(Annotate(AsDataLoss(ReadLevel(*level, tensors, root)),
                                 "tensordict's metadata"));
  tensors.AddUnclaimed(root);
  return root;
}

}  // namespace tdict::internal
