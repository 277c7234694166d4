#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/annotations.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/ledger.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/directory/tree_format.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {
namespace {

constexpr std::string_view kDictType = "<class 'tensordict._td.TensorDict'>";
constexpr std::string_view kStackType =
    "<class 'tensordict._lazy.LazyStackedTensorDict'>";
constexpr std::string_view kValueType =
    "<class 'tensordict.tensorclass.NonTensorData'>";
constexpr std::string_view kValueStackType =
    "<class 'tensordict.tensorclass.NonTensorStack'>";

// Python has no stack without members, and an empty one has no value to lose.
bool IsOneValue(const NonTensor& values) {
  return values.is_uniform() || values.shape().empty() ||
         Product(values.shape()) == 0;
}

Value StoredValue(const NonTensor& values) {
  return values.is_uniform() || Product(values.shape()) > 0 ? values.ToValue()
                                                            : Value();
}

// Python 0.14 never looks for these under their raw names, and 0.12 only does.
bool NeedsBothSpellings(std::string_view key) {
  return key.find_first_of(std::string_view("/\\\0", 3)) !=
             std::string_view::npos ||
         (key.size() > 1 && absl::ascii_isalpha(key[0]) && key[1] == ':');
}

absl::InlinedVector<std::string_view, 2> Suffixes(const Node& node) {
  if (node.kind == Node::Kind::kNested) return {".memmap", ".shape.memmap"};
  return {node.kind == Node::Kind::kTensor ? ".memmap" : ""};
}

Value NamesOf(const Node& node) {
  Value::List names;
  for (const std::optional<std::string>& name : node.names)
    names.push_back(name ? Value(*name) : Value());
  return names;
}

Value Extension(const Node& node) {
  Value::Object fields = {{"version", kExtensionVersion}};
  if (!node.names.empty()) fields.emplace_back("names", NamesOf(node));
  if (node.locked) fields.emplace_back("locked", true);
  if (node.kind == Node::Kind::kStack)
    fields.emplace_back("count", node.children.size());
  for (auto& member : AnnotationsOf(node)) fields.push_back(std::move(member));
  return fields;
}

// The members of a branch's meta.json besides its entries. Ours comes last.
Value::Object BranchFields(const Node& node) {
  Value::Object fields;
  // As in Python, a user's key keeps its entry.
  const auto add_if_free = [&](const std::string& name, Value value) {
    if (std::ranges::count(node.children, name, &Node::name) == 0)
      fields.emplace_back(name, std::move(value));
  };
  if (node.kind == Node::Kind::kStack) {
    fields = {{"_type", kStackType},
              {"stack_dim", node.stack_dim},
              {"len", node.children.size()}};
    if (!node.names.empty() && node.names[node.stack_dim])
      fields.emplace_back("stack_dim_name", *node.names[node.stack_dim]);
  } else {
    fields = {
        {"shape", Value::List(node.batch_size.begin(), node.batch_size.end())},
        {"device", "cpu"},
        {"_type", kDictType}};
    if (!node.names.empty()) add_if_free("_names", NamesOf(node));
  }
  add_if_free("_format_version", kPythonFormatVersion);
  add_if_free("_class", node.kind == Node::Kind::kStack
                            ? "tensordict:LazyStackedTensorDict"
                            : "tensordict:TensorDict");
  fields.emplace_back(kTreeExtension, Extension(node));
  return fields;
}

class Planner {
 public:
  Planner(Spelling spelling, std::string_view format)
      : spelling_(spelling), format_(format) {}

  TreePlan& plan() { return plan_; }

  // `prefix` is empty, or ends in a slash.
  absl::Status AddBranch(const Node& node, const std::string& prefix) {
    AddMeta(prefix, BranchFields(node));
    const size_t meta = plan_.metas.size() - 1;
    Spelling spelling = spelling_ == Spelling::kBoth && !prefix.empty()
                            ? Spelling::kPortable
                            : spelling_;
    for (const Node& child : node.children) {
      if (spelling == Spelling::kPortable && NeedsBothSpellings(child.name))
        spelling = Spelling::kBoth;
    }
    absl::flat_hash_set<std::string> taken = {kMetaFile};
    for (const Node& child : node.children) {
      key_.push_back(child.name);
      TDICT_RETURN_IF_ERROR(ClaimNames(child, spelling, taken));
      if (node.kind == Node::Kind::kDict)
        plan_.metas[meta].entries.push_back({&child, plan_.blobs.size()});
      TDICT_RETURN_IF_ERROR(AddEntry(
          child,
          prefix + (spelling == Spelling::kPortable ? child.name
                                                    : EscapeKey(child.name))));
      key_.pop_back();
    }
    return spelling == Spelling::kBoth ? AddRawLinks(node, prefix, taken)
                                       : absl::OkStatus();
  }

 private:
  absl::Status Refuse(std::string_view reason) const {
    return CannotHold(key_, format_, reason);
  }

  void AddMeta(const std::string& prefix, Value::Object fields) {
    plan_.metas.push_back(
        {.path = prefix + kMetaFile, .fields = std::move(fields)});
  }

  void AddBlob(std::string path, Blob blob, bool is_tensor_data) {
    plan_.blob_paths.push_back(std::move(path));
    plan_.blobs.push_back(std::move(blob));
    plan_.is_tensor_data.push_back(is_tensor_data);
  }

  absl::Status ClaimNames(const Node& node, Spelling spelling,
                          absl::flat_hash_set<std::string>& taken) const {
    const std::string& key = node.name;
    if (key == "shape" || key == "device" || key == "_type" ||
        key == kTreeExtension)
      return Refuse("the format reserves this name");
    const std::string escaped = EscapeKey(key);
    for (const std::string_view suffix : Suffixes(node)) {
      const std::string raw = absl::StrCat(key, suffix);
      if (spelling != Spelling::kEscaped && !StaysInside(raw))
        return Refuse("it is not a name for a file within the directory");
      if (raw.starts_with(".tdict-") || raw.ends_with(".tdict-save"))
        return Refuse("tdict reserves this name");
      if ((spelling == Spelling::kPortable ? key : escaped).size() +
              suffix.size() >
          NAME_MAX)
        return Refuse("it is too long for a file name");
      const bool free = taken.insert(absl::StrCat(escaped, suffix)).second &&
                        (spelling == Spelling::kEscaped || escaped == key ||
                         taken.insert(raw).second);
      if (!free)
        return Refuse(
            "its file name would clash with another in the same dict");
    }
    return absl::OkStatus();
  }

  absl::Status AddRawLinks(const Node& node, const std::string& prefix,
                           const absl::flat_hash_set<std::string>& taken) {
    absl::flat_hash_set<std::string> made;
    for (const Node& child : node.children) {
      const std::string escaped = EscapeKey(child.name);
      // No version of Python finds a child under a raw name with a slash.
      if (escaped == child.name ||
          (Suffixes(child)[0].empty() && absl::StrContains(child.name, '/')))
        continue;
      std::string up;
      for (size_t slash = child.name.find('/'); slash != std::string::npos;
           slash = child.name.find('/', slash + 1)) {
        const std::string folder = child.name.substr(0, slash);
        if (taken.contains(folder)) {
          key_.push_back(child.name);
          return Refuse(absl::StrCat("its file would lie in ", Quote(folder),
                                     ", which is another key's"));
        }
        if (made.insert(folder).second)
          plan_.folders.push_back(prefix + folder);
        up += "../";
      }
      for (const std::string_view suffix : Suffixes(child))
        plan_.links.emplace_back(absl::StrCat(prefix, child.name, suffix),
                                 absl::StrCat(up, escaped, suffix));
    }
    return absl::OkStatus();
  }

  absl::Status AddNested(const NestedTensor& nested, const std::string& path) {
    Blob values;
    if (nested.is_packed() && nested.ragged_axis().value_or(0) == 0) {
      values.Add(Array(nested.values()));
    } else {
      TDICT_ASSIGN_OR_RETURN(const std::vector<Tensor> components,
                             nested.Unbind());
      for (const Tensor& component : components) values.Add(Array(component));
    }
    AddBlob(path + ".memmap", std::move(values), true);
    TDICT_ASSIGN_OR_RETURN(Tensor shapes, nested.Shapes());
    AddBlob(path + ".shape.memmap", Blob(Array(std::move(shapes))), false);
    return absl::OkStatus();
  }

  void AddValue(const std::string& prefix, const Value* data) {
    Value::Object fields = {{"_type", kValueType},
                            {"_is_non_tensor", true},
                            {"_metadata", Value()}};
    if (data != nullptr) fields.emplace_back("data", *data);
    AddMeta(prefix, std::move(fields));
  }

  // A folder for each value. In one list, Python would take values that are
  // lists for batch dimensions.
  void AddValueMembers(const std::string& prefix, const NonTensor& values,
                       Dims shape, int64_t& next) {
    if (shape.empty()) return AddValue(prefix, &values.at(next++));
    AddMeta(prefix,
            {{"_type", kValueStackType}, {"stack_dim", 0}, {"len", shape[0]}});
    for (int64_t i = 0; i < shape[0]; ++i) {
      plan_.folders.push_back(absl::StrCat(prefix, i));
      AddValueMembers(absl::StrCat(prefix, i, "/"), values, shape.subspan(1),
                      next);
    }
  }

  void AddValues(const std::string& prefix, const NonTensor& values) {
    if (IsOneValue(values)) {
      const Value value = StoredValue(values);
      return AddValue(prefix, &value);
    }
    for (int64_t i = 0; i < Product(values.shape()); ++i) {
      if (int64_t next = 0; values.at(i).As<Value::List>() != nullptr)
        return AddValueMembers(prefix, values, values.shape(), next);
    }
    AddMeta(prefix, {{"_type", kValueStackType},
                     {"stack_dim", 0},
                     {"device", Value()},
                     {"data", values.ToValue()}});
  }

  absl::Status AddEntry(const Node& node, const std::string& path) {
    if (node.kind == Node::Kind::kNested)
      return AddNested(*node.leaf->As<NestedTensor>(), path);
    if (node.kind == Node::Kind::kTensor) {
      AddBlob(path + ".memmap", Blob(node.array), true);
      return absl::OkStatus();
    }
    plan_.folders.push_back(path);
    if (node.is_branch()) return AddBranch(node, path + "/");
    if (const auto* values = node.leaf->As<NonTensor>()) {
      AddValues(path + "/", *values);
      return absl::OkStatus();
    }
    const Opaque& opaque = *node.leaf->As<Opaque>();
    if (opaque.description != "pickle" || !opaque.bytes)
      return Refuse(
          absl::StrCat("it is opaque (", Printable(opaque.description), ")"));
    AddValue(path + "/", nullptr);
    AddBlob(path + "/other.pickle", Blob(Array(*opaque.bytes)), false);
    return absl::OkStatus();
  }

  const Spelling spelling_;
  const std::string_view format_;
  TreePlan plan_;
  std::vector<std::string> key_;
};

void WriteTensorListing(const Node& node, JsonWriter& json) {
  const NestedTensor* nested =
      node.leaf ? node.leaf->As<NestedTensor>() : nullptr;
  json.Name("device").String("cpu").Name("shape").Integers(
      nested != nullptr ? Shape{nested->size(), nested->component_rank()}
                        : node.array.shape());
  json.Name("dtype").String(absl::StrCat(
      "torch.",
      DTypeName(nested != nullptr ? nested->dtype() : node.array.dtype())));
  json.Name("is_nested").Bool(nested != nullptr);
  if (nested != nullptr && nested->ragged_axis()) {
    const int axis = *nested->ragged_axis();
    json.Name("jagged")
        .BeginObject()
        .Name("axis")
        .Integer(axis)
        .Name("values")
        .Integers(WithSize(nested->values().shape(), axis, 0))
        .EndObject();
  }
}

}  // namespace

absl::StatusOr<TreePlan> TreePlan::Of(const Node& root, Spelling spelling,
                                      std::string_view format) {
  Planner planner(spelling, format);
  TDICT_RETURN_IF_ERROR(planner.AddBranch(root, ""));
  return std::move(planner.plan());
}

absl::StatusOr<std::string> TreePlan::MetaText(size_t index,
                                               bool checksums) const {
  JsonWriter json;
  json.BeginObject();
  for (const auto& [node, blob] : metas[index].entries) {
    json.Name(node->name).BeginObject();
    if (node->is_branch()) {
      json.Name("type").String(node->kind == Node::Kind::kDict
                                   ? "TensorDict"
                                   : "LazyStackedTensorDict");
      if (checksums) json.Name(kCovered).Bool(true);
    } else if (node->kind == Node::Kind::kNonTensor) {
      const NonTensor& values = *node->leaf->As<NonTensor>();
      json.Name("type")
          .String(IsOneValue(values) ? "NonTensorData" : "NonTensorStack")
          .Name("batch_size")
          .Integers(values.shape());
      TDICT_ASSIGN_OR_RETURN(const std::string text,
                             ToJson(StoredValue(values)));
      if (checksums) json.Name("crc32c").Integer(Crc32c(BytesOf(text)));
    } else {
      if (node->kind == Node::Kind::kOpaque) {
        json.Name("type").String("NonTensorData");
      } else {
        WriteTensorListing(*node, json);
      }
      if (checksums) json.Name("crc32c").Integer(blobs[blob].crc32c);
      if (checksums && node->kind == Node::Kind::kNested)
        json.Name("shape_crc32c").Integer(blobs[blob + 1].crc32c);
    }
    json.EndObject();
  }
  for (const auto& [name, value] : *metas[index].fields.As<Value::Object>())
    json.Name(name).Any(value);
  TDICT_ASSIGN_OR_RETURN(std::string text, json.EndObject().Finish());
  if (!checksums || metas[index].fields.Find(kTreeExtension) == nullptr)
    return text;
  // It is computed from the text, as a reader will, and ends our member.
  TDICT_ASSIGN_OR_RETURN(const Value meta, ParseJson(text));
  TDICT_ASSIGN_OR_RETURN(const uint32_t checksum, MetaChecksum(meta));
  return text.insert(text.size() - 2,
                     absl::StrCat(",\"", kMetaChecksum, "\":", checksum));
}

void TreePlan::PutIn(const std::string& folder) {
  const auto move = [&](std::string& path) {
    path = absl::StrCat(folder, "/", path);
  };
  std::ranges::for_each(folders, move);
  std::ranges::for_each(blob_paths, move);
  for (auto& link : links) move(link.first);
  for (Meta& meta : metas) move(meta.path);
  folders.insert(folders.begin(), folder);
}

}  // namespace tdict::internal
