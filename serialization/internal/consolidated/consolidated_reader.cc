#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/annotations.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/ledger.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/stored_file.h"
#include "tdict/serialization/internal/consolidated/consolidated_format.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {
namespace {

bool IsChild(std::string_view name, const Value& value) {
  if (name == kSizeMember)
    return value.Find("cls") != nullptr && value.Find("leaves") != nullptr;
  return !IsNodeField(name);
}

// Our additions to a node, if they are where release 0.1.0 put them.
const Value* AdditionsWithin(const Value& json) {
  const Value* size = json.Find(kSizeMember);
  return size != nullptr && !IsChild(kSizeMember, *size) ? size : nullptr;
}

const Value* FindIn(const Value* object, std::string_view name) {
  return object != nullptr ? object->Find(name) : nullptr;
}

// Removes from the end of `bytes` a length, and the text of that length before
// it. Returns the text.
std::optional<std::string_view> TakeLastText(std::string_view& bytes) {
  if (bytes.size() < 8) return std::nullopt;
  const size_t end = bytes.size() - 8;
  const auto length = LoadLittleEndian<uint64_t>(bytes, end);
  if (length == 0 || length > end) return std::nullopt;
  const std::string_view text = bytes.substr(end - length, length);
  bytes.remove_suffix(length + 8);
  return text;
}

// Puts `nodes` in the order in which they were saved, if that was recorded.
absl::Status Reorder(const Value* order, std::vector<Node>& nodes) {
  if (order == nullptr) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const Value::List* names,
                         ReadList(order, "the key order"));
  absl::flat_hash_map<std::string_view, size_t> ranks;
  for (const Value& name : *names) {
    TDICT_ASSIGN_OR_RETURN(const std::string_view text,
                           ReadString(&name, "a key"));
    ranks.emplace(text, ranks.size());
  }
  std::vector<Node> ordered(nodes.size());
  for (Node& node : nodes) {
    const auto rank = ranks.extract(node.name);
    if (!rank || rank.mapped() >= nodes.size())
      return DataLoss("the key order does not match the keys, at ",
                      Quote(node.name));
    ordered[rank.mapped()] = std::move(node);
  }
  if (!ranks.empty())
    return DataLoss("the key ", Quote(ranks.begin()->first), " is missing");
  nodes = std::move(ordered);
  return absl::OkStatus();
}

// Sorts the members of a stack, which are named by their numbers.
absl::Status SortMembers(std::vector<Node>& members) {
  std::vector<Node> sorted(members.size());
  for (Node& member : members) {
    size_t position = 0;
    if (!absl::SimpleAtoi(member.name, &position) ||
        position >= sorted.size() || !sorted[position].name.empty()) {
      return DataLoss("a stack of ", sorted.size(), " has a member named ",
                      Quote(member.name));
    }
    sorted[position] = std::move(member);
  }
  members = std::move(sorted);
  return absl::OkStatus();
}

class Reader {
 public:
  Reader(const Storage& storage, int64_t data_size, Ledger* audit)
      : storage_(storage), data_size_(data_size), audit_(audit) {}

  std::vector<Region>& regions() { return regions_; }

  // `additions` has an item for each dict and lazy stack, parents first.
  void UseAdditions(const Value::List& additions) { additions_ = &additions; }

  absl::Status ReadNode(const Value& json, const Key& key, Node& node) {
    if (key.size() > kMaxDepth + kMaxRank)
      return DataLoss("dicts nest deeper than the limit of ", kMaxDepth);
    TDICT_ASSIGN_OR_RETURN(const Value::Object* members,
                           ReadObject(&json, "a node"));
    TDICT_ASSIGN_OR_RETURN(const std::string_view cls,
                           ReadString(json.Find("cls"), "cls"));
    const Value* metadata = json.Find("cls_metadata");
    TDICT_RETURN_IF_ERROR(ReadObject(metadata, "cls_metadata").status());
    const Value* ours = AdditionsWithin(json);
    if (additions_ != nullptr && cls != "NonTensorStack") {
      if (next_addition_ == additions_->size())
        return DataLoss("tdict's metadata describes too few dicts");
      ours = &(*additions_)[next_addition_++];
    }
    TDICT_RETURN_IF_ERROR(
        ReadLeaves(json, FindIn(ours, "strided"), key, node.children));
    TDICT_RETURN_IF_ERROR(ReadNonTensors(json, node.children));
    for (const auto& [name, child] : *members) {
      if (!IsChild(name, child)) continue;
      node.children.emplace_back().name = name;
      TDICT_RETURN_IF_ERROR(Annotate(
          ReadNode(child, key.Child(name), node.children.back()), Quote(name)));
    }
    node.locked = IsTrue(metadata->Find("is_locked"));
    if (cls != "LazyStackedTensorDict" && cls != "NonTensorStack") {
      TDICT_ASSIGN_OR_RETURN(
          node.batch_size,
          ReadShape(metadata->Find("batch_size"), "batch_size"));
      TDICT_ASSIGN_OR_RETURN(node.names, ReadNames(metadata->Find("names")));
      TDICT_RETURN_IF_ERROR(ReadAnnotations(ours, node));
      return Reorder(FindIn(ours, "order"), node.children);
    }
    TDICT_ASSIGN_OR_RETURN(
        const int64_t stack_dim,
        ReadInteger(metadata->Find("stack_dim"), "stack_dim"));
    TDICT_ASSIGN_OR_RETURN(node.stack_dim, WrapDim(stack_dim, kMaxRank));
    TDICT_RETURN_IF_ERROR(SortMembers(node.children));
    if (cls == "NonTensorStack") return JoinValues(node);
    node.kind = Node::Kind::kStack;
    if (const Value* name = metadata->Find("stack_dim_name");
        name != nullptr && !name->is_null()) {
      node.names.resize(node.stack_dim + 1);
      TDICT_ASSIGN_OR_RETURN(node.names.back(),
                             ReadString(name, "stack_dim_name"));
    }
    return absl::OkStatus();
  }

 private:
  struct Record {
    Tensor tensor;
    int64_t ragged_dim = 1;
    // Set if the dtype is unknown. `tensor` then has the bytes.
    std::optional<std::string> opaque;
  };

  absl::StatusOr<Record> ReadRecord(std::string_view name, const Value& json) {
    TDICT_ASSIGN_OR_RETURN(const Value::List* fields,
                           ReadList(&json, "its record"));
    if (fields->size() < 5)
      return DataLoss("its record is ", json,
                      ", not [dtype, shape, start, stop, pad]");
    Record record{.opaque = DescribeUnknownDType(fields->data())};
    TDICT_ASSIGN_OR_RETURN(const DType dtype, record.opaque
                                                  ? DType::kUInt8
                                                  : ReadDType(fields->data()));
    TDICT_ASSIGN_OR_RETURN(Shape shape, ReadShape(&(*fields)[1], "shape"));
    TDICT_ASSIGN_OR_RETURN(const int64_t start,
                           ReadInteger(&(*fields)[2], "start"));
    TDICT_ASSIGN_OR_RETURN(const int64_t stop,
                           ReadInteger(&(*fields)[3], "stop"));
    TDICT_ASSIGN_OR_RETURN(const int64_t pad,
                           ReadInteger(&(*fields)[4], "pad"));

    if (start < 0 || stop < start || stop > data_size_)
      return DataLoss("it lies at bytes ", start, " to ", stop,
                      ", but the file has ", data_size_, " bytes of data");
    if (record.opaque)
      shape = {stop - start - std::clamp<int64_t>(pad, 0, stop - start)};
    const int64_t size = Product(shape) * ElementSize(dtype);
    if (stop - start < size || (pad == 0 && stop - start != size))
      return DataLoss("it has ", stop - start, " bytes, but ",
                      TypeString(dtype, shape), " needs ", size);
    regions_.push_back({name, start, start + size});
    // Unaligned leaves are copied, so overlaps must not be left to multiply the
    // work.
    if (claimed_ += size; claimed_ > data_size_)
      return DataLoss("the leaves overlap: they claim more than the ",
                      data_size_, " bytes of data");
    TDICT_ASSIGN_OR_RETURN(record.tensor,
                           TensorAt(storage_, dtype, shape, start));
    if (fields->size() > 5 && (*fields)[5].As<int64_t>() != nullptr)
      record.ragged_dim = *(*fields)[5].As<int64_t>();
    return record;
  }

  absl::Status ReadLeaves(const Value& json, const Value* strided,
                          const Key& key, std::vector<Node>& nodes) {
    TDICT_ASSIGN_OR_RETURN(const Value::Object* leaves,
                           ReadObject(json.Find("leaves"), "leaves"));
    nodes.reserve(leaves->size());
    struct Jagged {
      std::optional<Record> values, lengths, offsets;
      size_t position = 0;
    };
    std::map<std::string_view, Jagged> jagged;
    for (const auto& [stored_name, value] : *leaves) {
      absl::StatusOr<Record> record = ReadRecord(stored_name, value);
      if (!record.ok()) return Annotate(record.status(), Quote(stored_name));
      std::string_view name = stored_name;
      std::optional<Record> Jagged::* part = nullptr;
      if (absl::ConsumePrefix(&name, kJaggedValues) ||
          absl::ConsumePrefix(&name, "<NJT>")) {
        part = &Jagged::values;
      } else if (absl::ConsumePrefix(&name, kJaggedLengths)) {
        part = &Jagged::lengths;
      } else if (absl::ConsumePrefix(&name, kJaggedOffsets)) {
        part = &Jagged::offsets;
      }
      if (audit_ != nullptr)
        audit_->Add(key.Child(name),
                    storage_.bytes().subspan(regions_.back().begin,
                                             record->tensor.nbytes()));
      if (part == nullptr && record->opaque) {
        nodes.emplace_back().name = stored_name;
        MakeOpaque(nodes.back(), *record->opaque, record->tensor);
        continue;
      }
      if (part == nullptr) {
        nodes.push_back({.kind = Node::Kind::kTensor,
                         .name = stored_name,
                         .array = Array(std::move(record->tensor))});
        continue;
      }
      const auto [found, added] =
          jagged.try_emplace(name, Jagged{.position = nodes.size()});
      if (added)
        nodes.push_back(
            {.kind = Node::Kind::kNested, .name = std::string(name)});
      found->second.*part = *std::move(record);
    }
    for (const auto& [name, parts] : jagged) {
      if (!parts.values || !parts.offsets)
        return DataLoss("the jagged tensor ", Quote(name), " lacks its ",
                        parts.values ? "offsets" : "values");
      if (parts.values->opaque) {
        MakeOpaque(nodes[parts.position], "jagged " + *parts.values->opaque);
        continue;
      }
      if (parts.offsets->ragged_dim < 1 || parts.offsets->ragged_dim > kMaxRank)
        return DataLoss(Quote(name), " has ragged dimension ",
                        parts.offsets->ragged_dim);
      absl::StatusOr<NestedTensor> nested = NestedTensor::Jagged(
          parts.values->tensor, parts.offsets->tensor,
          static_cast<int>(parts.offsets->ragged_dim - 1),
          parts.lengths ? std::optional(parts.lengths->tensor) : std::nullopt);
      if (nested.ok() && FindIn(strided, name) != nullptr)
        nested = AsStrided(*nested);
      TDICT_ASSIGN_OR_RETURN(nodes[parts.position].leaf,
                             Annotate(std::move(nested), Quote(name)));
    }
    return absl::OkStatus();
  }

  static absl::StatusOr<NestedTensor> AsStrided(const NestedTensor& jagged) {
    if (jagged.ragged_axis() != 0 || !jagged.is_packed()) return jagged;
    TDICT_ASSIGN_OR_RETURN(const Tensor flat,
                           jagged.values().View({jagged.values().numel()}));
    TDICT_ASSIGN_OR_RETURN(const Tensor shapes, jagged.Shapes());
    return NestedTensor::Strided(flat, shapes);
  }

  static absl::Status ReadNonTensors(const Value& json,
                                     std::vector<Node>& nodes) {
    TDICT_ASSIGN_OR_RETURN(const Value::Object* values,
                           ReadObject(json.Find("non_tensors"), "non_tensors"));
    for (const auto& [name, value] : *values) {
      const auto* fields = value.As<Value::List>();
      if (fields == nullptr || fields->size() < 2)
        return DataLoss(Quote(name), " is ", value,
                        ", not [value, batch_size]");
      TDICT_ASSIGN_OR_RETURN(
          const Shape shape,
          Annotate(ReadShape(&(*fields)[1], "batch_size"), Quote(name)));
      nodes.push_back({.kind = Node::Kind::kNonTensor,
                       .name = name,
                       .leaf = NonTensorAccess::Uniform((*fields)[0], shape)});
    }
    return absl::OkStatus();
  }

  // Turns a node whose children are values into one leaf with a value per
  // element.
  absl::Status JoinValues(Node& node) {
    std::vector<const NonTensor*> parts;
    for (const Node& member : node.children) {
      if (member.kind != Node::Kind::kNonTensor)
        return DataLoss("member ", member.name,
                        " of a NonTensorStack is not a value");
      const NonTensor& part = *parts.emplace_back(member.leaf->As<NonTensor>());
      // A member's value is repeated over its batch size, which costs the file
      // nothing.
      const int64_t repeats = part.is_uniform() ? Product(part.shape()) - 1 : 0;
      if (repeats > 0 && Weight(part.at(0)) > spare_bytes_ / repeats)
        return Exhausted(
            "repeated non-tensor values would take more than the limit of ",
            kMostRepeatedBytes, " bytes");
      if (repeats > 0) spare_bytes_ -= repeats * Weight(part.at(0));
    }
    if (parts.empty() || node.stack_dim > std::ssize(parts[0]->shape()))
      return DataLoss("a NonTensorStack has no members, or no dimension ",
                      node.stack_dim);
    TDICT_ASSIGN_OR_RETURN(
        NonTensor joined,
        NonTensorAccess::Joined(parts, Join::kStack, node.stack_dim));
    if (joined.is_uniform()) {
      TDICT_ASSIGN_OR_RETURN(
          joined, NonTensor::PerElement(
                      std::vector<Value>(Product(joined.shape()), joined.at(0)),
                      joined.shape()));
    }
    node = {.kind = Node::Kind::kNonTensor,
            .name = node.name,
            .leaf = std::move(joined)};
    return absl::OkStatus();
  }

  static constexpr int64_t kMostRepeatedBytes = kMaxMetadataBytes;

  const Storage& storage_;
  const int64_t data_size_;
  Ledger* const audit_;
  const Value::List* additions_ = nullptr;
  size_t next_addition_ = 0;
  std::vector<Region> regions_;
  int64_t claimed_ = 0;
  int64_t spare_bytes_ = kMostRepeatedBytes;
};

}  // namespace

absl::StatusOr<Node> ReadConsolidated(const Value& json, const Tensor& data) {
  const auto keep = [data] {};
  const Storage storage =
      data.access() == Access::kReadOnly
          ? Storage::WrapReadOnly(BytesOf(data), keep)
          : Storage::Wrap(absl::MakeSpan(WritableData(data), data.nbytes()),
                          keep);
  Reader reader(storage, storage.size(), nullptr);
  Node root;
  TDICT_RETURN_IF_ERROR(AsDataLoss(reader.ReadNode(json, {}, root)));
  TDICT_RETURN_IF_ERROR(CheckDisjoint(std::move(reader.regions())));
  return root;
}

absl::StatusOr<Node> ReadConsolidated(const Storage& storage, Ledger& ledger,
                                      bool audit) {
  std::string_view data = TextOf(storage.bytes());
  const std::optional<std::string_view> text = TakeLastText(data);
  if (!text)
    return DataLoss(
        "it does not end with the length of its metadata: it was cut short, or "
        "is not a consolidated file");
  TDICT_ASSIGN_OR_RETURN(const Value json,
                         Annotate(ParseJson(*text), "its metadata"));
  std::optional<Value> additions;
  if (text->starts_with(kMarkedStart)) {
    TDICT_ASSIGN_OR_RETURN(additions,
                           Annotate(ParseJson(TakeLastText(data).value_or("")),
                                    "tdict's metadata"));
  }
  const Value* ours = additions ? &*additions : AdditionsWithin(json);
  const bool is_ours = additions || FindIn(ours, "tdict") != nullptr;
  const int64_t data_size = std::ssize(data);

  Reader reader(storage, data_size, audit ? &ledger : nullptr);
  if (is_ours) {
    TDICT_RETURN_IF_ERROR(CheckExtensionVersion(ours->Find("tdict")));
    TDICT_ASSIGN_OR_RETURN(
        const int64_t offset,
        ReadInteger(ours->Find("checksums"), "the offset of the checksums"));
    if (offset < 0 || offset >= data_size)
      return DataLoss("the checksums lie at byte ", offset,
                      ", but the file has ", data_size, " bytes of data");
    ledger.Locate(storage, offset, data_size - offset);
    reader.regions().push_back({"the checksums", offset, data_size});
  }
  if (additions) {
    TDICT_ASSIGN_OR_RETURN(const Value::List* nodes,
                           ReadList(ours->Find("nodes"), "nodes"));
    reader.UseAdditions(*nodes);
  }
  Node root;
  TDICT_RETURN_IF_ERROR(AsDataLoss(reader.ReadNode(json, {}, root)));
  if (!root.is_branch()) return DataLoss("its root is not a dict");
  // Last in the file, and so kept in order.
  if (is_ours)
    std::rotate(reader.regions().begin(), reader.regions().begin() + 1,
                reader.regions().end());
  TDICT_RETURN_IF_ERROR(CheckDisjoint(std::move(reader.regions())));
  if (audit)
    ledger.Add(
        {}, storage.bytes().subspan(data_size, storage.size() - 8 - data_size));
  return root;
}

}  // namespace tdict::internal
