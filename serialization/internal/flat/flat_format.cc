#include "tdict/serialization/internal/flat/flat_format.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/annotations.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {
namespace {

struct Flattener {
  std::string_view format;
  absl::FunctionRef<absl::Status(std::string_view, DType)> check;
  bool numbers_names = false;
  Flattened result;
  JsonWriter json;
  std::vector<std::string> key;
  absl::flat_hash_set<std::string> taken;

  absl::StatusOr<Flattened> Finish(const Node& root) && {
    TDICT_RETURN_IF_ERROR(Write(root));
    TDICT_ASSIGN_OR_RETURN(result.structure, json.Finish());
    return std::move(result);
  }

  absl::Status Write(const Node& node) {
    if (node.kind == Node::Kind::kNested)
      return CannotHold(key, format, "it is a nested tensor; use ToPadded()");
    if (node.kind == Node::Kind::kOpaque)
      return CannotHold(key, format, "it is opaque");
    if (node.kind == Node::Kind::kTensor) {
      std::string name =
          numbers_names ? absl::StrCat(taken.size()) : absl::StrJoin(key, ".");
      if (const absl::Status status = check(name, node.array.dtype());
          !status.ok())
        return CannotHold(key, format, status.message());
      if (!taken.insert(name).second)
        return CannotHold(
            key, format,
            absl::StrCat("another key is also joined to ", Quote(name)));
      json.String(name);
      result.tensors.emplace_back(std::move(name), node.array);
      return absl::OkStatus();
    }
    json.BeginObject();
    if (node.kind == Node::Kind::kNonTensor) {
      const NonTensor& values = *node.leaf->As<NonTensor>();
      json.Name("shape")
          .Integers(values.shape())
          .Name(values.is_uniform() ? "value" : "values");
      if (values.is_uniform()) {
        json.Any(values.at(0));
      } else {
        json.BeginList();
        for (int64_t i = 0; i < Product(values.shape()); ++i)
          json.Any(values.at(i));
        json.EndList();
      }
    } else {
      if (key.empty()) json.Name("version").Integer(kExtensionVersion);
      json.Name("batch_size").Integers(node.batch_size);
      if (!node.names.empty())
        json.Name("names").Names(node.names, node.names.size());
      if (node.locked) json.Name("locked").Bool(true);
      if (node.kind == Node::Kind::kStack)
        json.Name("stack_dim").Integer(node.stack_dim);
      for (const auto& [name, value] : AnnotationsOf(node))
        json.Name(name).Any(value);
      json.Name("entries").BeginObject();
      for (const Node& child : node.children) {
        json.Name(child.name);
        key.push_back(child.name);
        TDICT_RETURN_IF_ERROR(Write(child));
        key.pop_back();
      }
      json.EndObject();
    }
    json.EndObject();
    return absl::OkStatus();
  }
};

absl::Status Read(const Value& json, FlatTensors& unclaimed, Node& node) {
  if (const auto* name = json.As<std::string>())
    return unclaimed.Claim(*name, node);
  if (json.Find("entries") == nullptr) {
    node.kind = Node::Kind::kNonTensor;
    TDICT_ASSIGN_OR_RETURN(const Shape shape,
                           ReadShape(json.Find("shape"), "shape"));
    if (const Value* value = json.Find("value")) {
      node.leaf = NonTensorAccess::Uniform(*value, shape);
      return absl::OkStatus();
    }
    TDICT_ASSIGN_OR_RETURN(const Value::List* values,
                           ReadList(json.Find("values"), "values"));
    TDICT_ASSIGN_OR_RETURN(node.leaf, NonTensor::PerElement(*values, shape));
    return absl::OkStatus();
  }
  TDICT_ASSIGN_OR_RETURN(node.batch_size,
                         ReadShape(json.Find("batch_size"), "batch_size"));
  TDICT_ASSIGN_OR_RETURN(node.names, ReadNames(json.Find("names")));
  node.locked = IsTrue(json.Find("locked"));
  if (const Value* stored = json.Find("stack_dim")) {
    node.kind = Node::Kind::kStack;
    TDICT_ASSIGN_OR_RETURN(const int64_t stack_dim,
                           ReadInteger(stored, "stack_dim"));
    TDICT_ASSIGN_OR_RETURN(node.stack_dim, WrapDim(stack_dim, kMaxRank));
  }
  TDICT_ASSIGN_OR_RETURN(const Value::Object* entries,
                         ReadObject(json.Find("entries"), "entries"));
  for (const auto& [name, entry] : *entries) {
    node.children.emplace_back().name = name;
    TDICT_RETURN_IF_ERROR(Read(entry, unclaimed, node.children.back()));
  }
  return ReadAnnotations(&json, node);
}

void CollectKeys(const Value& json, const Key& key,
                 absl::flat_hash_map<std::string, Key>& keys) {
  if (const auto* name = json.As<std::string>()) keys.emplace(*name, key);
  if (const absl::StatusOr<const Value::Object*> entries =
          ReadObject(json.Find("entries"), "entries");
      entries.ok()) {
    for (const auto& [name, entry] : **entries)
      CollectKeys(entry, key.Child(name), keys);
  }
}

}  // namespace

absl::StatusOr<Flattened> Flatten(
    const Node& root, std::string_view format,
    absl::FunctionRef<absl::Status(std::string_view, DType)> check) {
  return Flattener{.format = format, .check = check}.Finish(root);
}

absl::StatusOr<Flattened> FlattenNumbered(const Node& root,
                                          std::string_view format) {
  const auto any = [](std::string_view, DType) { return absl::OkStatus(); };
  return Flattener{.format = format, .check = any, .numbers_names = true}
      .Finish(root);
}

absl::StatusOr<FlatTensors> FlatTensors::Of(Node flat) {
  FlatTensors tensors;
  tensors.nodes_ = std::move(flat.children);
  for (const Node& node : tensors.nodes_) {
    if (!tensors.unclaimed_.emplace(node.name, tensors.unclaimed_.size())
             .second)
      return DataLoss("the name ", Quote(node.name), " repeats");
  }
  return tensors;
}

absl::Status FlatTensors::Claim(std::string_view name, Node& node) {
  const auto found = unclaimed_.extract(name);
  if (!found) return DataLoss("the tensor ", Quote(name), " is missing");
  Node& tensor = nodes_[found.mapped()];
  tensor.name = std::move(node.name);
  node = std::move(tensor);
  return absl::OkStatus();
}

void FlatTensors::AddUnclaimed(Node& root) {
  for (size_t i = 0; i < nodes_.size(); ++i) {
    if (const auto found = unclaimed_.find(nodes_[i].name);
        found != unclaimed_.end() && found->second == i)
      root.children.push_back(std::move(nodes_[i]));
  }
}

absl::StatusOr<Node> Unflatten(Node flat, std::string_view structure) {
  if (structure.empty()) return flat;
  TDICT_ASSIGN_OR_RETURN(const Value json,
                         Annotate(ParseJson(structure), "tdict's metadata"));
  TDICT_RETURN_IF_ERROR(CheckExtensionVersion(json.Find("version")));
  TDICT_ASSIGN_OR_RETURN(FlatTensors unclaimed,
                         FlatTensors::Of(std::move(flat)));
  Node root;
  TDICT_RETURN_IF_ERROR(
      Annotate(AsDataLoss(Read(json, unclaimed, root)), "tdict's metadata"));
  if (!root.is_branch())
    return DataLoss("tdict's metadata does not describe a dict");
  unclaimed.AddUnclaimed(root);
  return root;
}

absl::flat_hash_map<std::string, Key> FlatKeys(std::string_view structure) {
  absl::flat_hash_map<std::string, Key> keys;
  CollectKeys(ParseJson(structure).value_or(Value()), {}, keys);
  return keys;
}

}  // namespace tdict::internal
