#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/serialization/internal/common/annotations.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/consolidated/consolidated_format.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {
namespace {

constexpr std::string_view kFormat = "a consolidated file";

// The parts of a node's JSON, in the order in which a reader meets them.
enum class Section : uint8_t { kLeaves, kNonTensors, kChildren };

Section SectionOf(const Node& node) {
  if (node.kind == Node::Kind::kTensor || node.kind == Node::Kind::kNested)
    return Section::kLeaves;
  if (node.kind != Node::Kind::kNonTensor) return Section::kChildren;
  const NonTensor& values = *node.leaf->As<NonTensor>();
  // Python has no stack without members, and an empty one has no value to lose.
  return values.is_uniform() || values.shape().empty() ||
                 Product(values.shape()) == 0
             ? Section::kNonTensors
             : Section::kChildren;
}

// The format has only jagged tensors. A strided one can pass for one if just
// its first dimension varies.
absl::StatusOr<NestedTensor> AsJagged(const NestedTensor& nested) {
  TDICT_ASSIGN_OR_RETURN(NestedTensor packed, nested.Packed());
  if (packed.ragged_axis()) return packed;
  if (packed.component_rank() == 0)
    return Invalid("its components have no dimensions");
  TDICT_ASSIGN_OR_RETURN(const std::vector<Tensor> components, packed.Unbind());
  Shape shape = components.empty() ? Shape(packed.component_rank(), 0)
                                   : components[0].shape();
  std::vector<int64_t> offsets = {0};
  for (const Tensor& component : components) {
    if (component.shape() != WithSize(shape, 0, component.shape()[0]))
      return Invalid(
          "a strided nested tensor may vary only in its first dimension here");
    offsets.push_back(offsets.back() + component.shape()[0]);
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor values, packed.values().Reshape(WithSize(
                                                  shape, 0, offsets.back())));
  TDICT_ASSIGN_OR_RETURN(const Tensor table,
                         Tensor::FromValues<int64_t>(offsets));
  return NestedTensor::Jagged(values, table, 0);
}

class Writer {
 public:
  absl::StatusOr<ConsolidatedPlan> Plan(const Node& root) {
    plan_.blobs.reserve(root.children.size());
    ours_.BeginObject().Name("tdict").Integer(kExtensionVersion);
    ours_.Name("nodes").BeginList();
    TDICT_RETURN_IF_ERROR(WriteNode(root));
    ours_.EndList().Name("checksums").Integer(end_).EndObject();
    plan_.ledger_offset = end_;
    TDICT_ASSIGN_OR_RETURN(plan_.additions, ours_.Finish());
    AppendLittleEndian<int64_t>(plan_.additions, std::ssize(plan_.additions));
    TDICT_ASSIGN_OR_RETURN(plan_.json, json_.Finish());
    plan_.json.replace(0, 1, kMarkedStart);
    return std::move(plan_);
  }

 private:
  absl::Status Refuse(const Node& child, std::string_view reason) {
    key_.push_back(child.name);
    return CannotHold(key_, kFormat, reason);
  }

  void WriteRecord(std::string_view name, const Array& array,
                   std::optional<int> ragged_axis = std::nullopt) {
    Blob& blob = plan_.blobs.emplace_back(array);
    blob.offset = end_;
    end_ = RoundUp(end_ + blob.size, kLeafAlignment);
    json_.Name(name)
        .BeginList()
        .String(absl::StrCat("torch.", DTypeName(array.dtype())))
        .Integers(array.shape());
    json_.Integer(blob.offset).Integer(blob.offset + blob.size).Integer(0);
    if (ragged_axis) json_.Integer(*ragged_axis + 1);
    json_.EndList();
  }

  absl::Status WriteLeaf(const Node& leaf) {
    if (leaf.name.starts_with(kJaggedPrefix))
      return Refuse(leaf, "Python would take it for part of a jagged tensor");
    if (leaf.kind == Node::Kind::kTensor) {
      WriteRecord(leaf.name, leaf.array);
      return absl::OkStatus();
    }
    const absl::StatusOr<NestedTensor> jagged =
        AsJagged(*leaf.leaf->As<NestedTensor>());
    if (!jagged.ok())
      return absl::IsInvalidArgument(jagged.status())
                 ? Refuse(leaf, jagged.status().message())
                 : jagged.status();
    WriteRecord(absl::StrCat(kJaggedValues, leaf.name),
                Array(jagged->values()));
    WriteRecord(absl::StrCat(kJaggedOffsets, leaf.name),
                Array(jagged->offsets()), jagged->ragged_axis());
    return absl::OkStatus();
  }

  void WriteStackMetadata(int stack_dim, const std::optional<std::string>& name,
                          bool locked) {
    json_.Name("cls_metadata")
        .BeginObject()
        .Name("stack_dim")
        .Integer(stack_dim)
        .Name("stack_dim_name");
    name ? json_.String(*name) : json_.Null();
    json_.Name("is_locked").Bool(locked).EndObject();
  }

  // A stack for each dimension of `shape`, of the values from `next` on.
  void WriteValueStack(const NonTensor& values, Dims shape, int64_t& next) {
    json_.BeginObject()
        .Name("cls")
        .String("NonTensorStack")
        .Name("leaves")
        .BeginObject()
        .EndObject()
        .Name("non_tensors")
        .BeginObject();
    for (int64_t i = 0; shape.size() == 1 && i < shape[0]; ++i)
      json_.Name(absl::StrCat(i))
          .BeginList()
          .Any(values.at(next++))
          .Integers({})
          .Null()
          .EndList();
    json_.EndObject();
    WriteStackMetadata(0, std::nullopt, false);
    for (int64_t i = 0; shape.size() > 1 && i < shape[0]; ++i) {
      json_.Name(absl::StrCat(i));
      WriteValueStack(values, shape.subspan(1), next);
    }
    json_.EndObject();
  }

  absl::Status WriteChild(const Node& child) {
    if (child.kind == Node::Kind::kOpaque) return Refuse(child, "it is opaque");
    if (IsNodeField(child.name) || child.name == kSizeMember)
      return Refuse(child,
                    "the format reserves this name for anything but a tensor "
                    "or a single value");
    json_.Name(child.name);
    if (child.kind == Node::Kind::kNonTensor) {
      int64_t next = 0;
      WriteValueStack(*child.leaf->As<NonTensor>(),
                      child.leaf->As<NonTensor>()->shape(), next);
      return absl::OkStatus();
    }
    key_.push_back(child.name);
    TDICT_RETURN_IF_ERROR(WriteNode(child));
    key_.pop_back();
    return absl::OkStatus();
  }

  void WriteAdditions(const Node& node) {
    const auto is_strided = [](const Node& child) {
      return child.kind == Node::Kind::kNested &&
             !child.leaf->As<NestedTensor>()->ragged_axis();
    };
    const std::vector<Node>& children = node.children;
    const bool in_order = std::is_sorted(children.begin(), children.end(),
                                         [](const Node& a, const Node& b) {
                                           return SectionOf(a) < SectionOf(b);
                                         });
    const bool any_strided =
        std::any_of(children.begin(), children.end(), is_strided);
    ours_.BeginObject();
    for (const auto& [name, value] : AnnotationsOf(node))
      ours_.Name(name).Any(value);
    if (!in_order) {
      ours_.Name("order").BeginList();
      for (const Node& child : children) ours_.String(child.name);
      ours_.EndList();
    }
    if (any_strided) {
      ours_.Name("strided").BeginObject();
      for (const Node& child : children) {
        if (is_strided(child)) ours_.Name(child.name).Bool(true);
      }
      ours_.EndObject();
    }
    ours_.EndObject();
  }

  absl::Status WriteNode(const Node& node) {
    WriteAdditions(node);
    const bool stack = node.kind == Node::Kind::kStack;
    json_.BeginObject()
        .Name("cls")
        .String(stack ? "LazyStackedTensorDict" : "TensorDict")
        .Name("non_tensors")
        .BeginObject();
    for (const Node& child : node.children) {
      if (SectionOf(child) != Section::kNonTensors) continue;
      const NonTensor& values = *child.leaf->As<NonTensor>();
      json_.Name(child.name)
          .BeginList()
          .Any(values.is_uniform() || values.shape().empty() ? values.at(0)
                                                             : Value())
          .Integers(values.shape())
          .Null()
          .EndList();
    }
    json_.EndObject().Name("leaves").BeginObject();
    for (const Node& child : node.children) {
      if (SectionOf(child) == Section::kLeaves)
        TDICT_RETURN_IF_ERROR(WriteLeaf(child));
    }
    json_.EndObject();
    if (stack) {
      WriteStackMetadata(
          node.stack_dim,
          node.names.empty() ? std::nullopt : node.names[node.stack_dim],
          node.locked);
    } else {
      json_.Name("cls_metadata")
          .BeginObject()
          .Name("device")
          .Null()
          .Name("names")
          .Names(node.names, node.batch_size.size());
      json_.Name("batch_size")
          .Integers(node.batch_size)
          .Name("is_locked")
          .Bool(node.locked)
          .EndObject();
    }
    for (const Node& child : node.children) {
      if (SectionOf(child) == Section::kChildren)
        TDICT_RETURN_IF_ERROR(WriteChild(child));
    }
    json_.EndObject();
    return absl::OkStatus();
  }

  ConsolidatedPlan plan_;
  JsonWriter json_;
  JsonWriter ours_;
  std::vector<std::string> key_;
  int64_t end_ = 0;
};

}  // namespace

absl::StatusOr<ConsolidatedPlan> PlanConsolidated(const Node& root) {
  return Writer().Plan(root);
}

}  // namespace tdict::internal
