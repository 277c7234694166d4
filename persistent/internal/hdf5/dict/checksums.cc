#include "tdict/persistent/internal/hdf5/dict/checksums.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/leaves/dense_leaf.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

uint32_t Extend(uint32_t crc, std::string_view bytes) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{crc}, bytes));
}

// JSON has no form for bytes that are not UTF-8, so they are added as they are.
void ExtendByBinary(const Value& value, uint32_t& crc) {
  if (const auto* text = value.As<std::string>();
      text != nullptr && !IsUtf8(*text))
    crc = Extend(crc, *text);
  if (const auto* list = value.As<Value::List>()) {
    for (const Value& item : *list) ExtendByBinary(item, crc);
  }
}

Value CutAtNuls(Value value) {
  if (auto* text = value.As<std::string>())
    text->resize(std::min(text->find('\0'), text->size()));
  if (auto* list = value.As<Value::List>()) {
    for (Value& item : *list) item = CutAtNuls(std::move(item));
  }
  return value;
}

// A leaf that is not opaque, and where its checksum goes.
struct Site {
  absl::StatusOr<uint32_t> Compute() const {
    if (kind != EntryKind::kTensor) {
      TDICT_ASSIGN_OR_RETURN(const Entry entry, leaf.Read(whole));
      return ChecksumOf(entry);
    }
    uint32_t crc = 0;
    TDICT_RETURN_IF_ERROR(static_cast<const DenseLeaf&>(leaf).ForEachPiece(
        [&](const Tensor& piece) { return ExtendChecksum(piece, crc); }));
    return crc;
  }

  const Group& group;
  const Leaf& leaf;
  EntryKind kind;
  Part whole;
  std::string attribute;
};

struct Visitor {
  absl::FunctionRef<absl::Status(Group&)> on_group;
  // Gets an error for an entry that cannot be opened.
  absl::FunctionRef<absl::Status(const Key&, const absl::StatusOr<Site>&)>
      on_leaf;
};

absl::Status Visit(Group& group, const Key& prefix, const Visitor& visitor) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names, group.Keys());
  const Window window;
  const Part whole{group.batch_size(), window};
  for (const std::string& name : names) {
    const Key key = prefix.Child(name);
    const absl::StatusOr<Member> member = group.Find(name);
    if (!member.ok()) {
      TDICT_RETURN_IF_ERROR(visitor.on_leaf(key, member.status()));
    } else if (member->group != nullptr) {
      TDICT_RETURN_IF_ERROR(Visit(*member->group, key, visitor));
    } else {
      TDICT_ASSIGN_OR_RETURN(const EntryInfo info,
                             member->leaf->Describe(whole));
      if (info.kind != EntryKind::kOpaque)
        TDICT_RETURN_IF_ERROR(Annotate(
            visitor.on_leaf(key, Site{group, *member->leaf, info.kind, whole,
                                      group.ChecksumAttribute(name)}),
            key));
    }
  }
  return visitor.on_group(group);
}

absl::StatusOr<Integrity> Compare(const Site& site) {
  TDICT_ASSIGN_OR_RETURN(const uint32_t crc, site.Compute());
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(const Value stored,
                         ReadAttribute(site.leaf.object(), site.attribute));
  if (stored.is_null()) return Integrity::kUnchecked;
  if (stored == Value(crc)) return Integrity::kOk;
  if (site.kind != EntryKind::kNonTensor ||
      HasAttribute(site.group.id(), kMetadataChecksumAttribute))
    return Integrity::kDiffers;
  // Before groups had checksums, that of a string ended at its first NUL, and
  // left out what is not UTF-8.
  TDICT_ASSIGN_OR_RETURN(const Entry entry, site.leaf.Read(site.whole));
  TDICT_ASSIGN_OR_RETURN(const std::string json,
                         ToJson(CutAtNuls(entry.As<NonTensor>()->ToValue())));
  return stored == Value(Extend(0, json)) ? Integrity::kOk
                                          : Integrity::kDiffers;
}

// Leaves out what another program added, and what another link can change.
absl::StatusOr<uint32_t> GroupChecksum(Group& group) {
  TDICT_ASSIGN_OR_RETURN(uint32_t sum, MetadataChecksum("", group.id()));
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names, group.Keys());
  for (const std::string& name : names) {
    H5L_info_t link{};
    TDICT_RETURN_IF_ERROR(
        Check(H5Lget_info(group.id(), name.c_str(), &link, H5P_DEFAULT),
              "read a link"));
    const Id object(link.type == H5L_TYPE_HARD
                        ? H5Oopen(group.id(), name.c_str(), H5P_DEFAULT)
                        : H5I_INVALID_HID);
    if (!object.valid() || CountLinks(object.get()).value_or(0) != 1 ||
        !(HasAttribute(object.get(), kChecksumAttribute) ||
          HasAttribute(object.get(), kVersionAttribute)))
      continue;
    TDICT_ASSIGN_OR_RETURN(const uint32_t part,
                           MetadataChecksum(name, object.get()));
    sum += part;
  }
  return sum;
}

}  // namespace

absl::Status ExtendChecksum(const Tensor& tensor, uint32_t& crc) {
  TDICT_ASSIGN_OR_RETURN(const Tensor packed, tensor.Contiguous());
  crc = Extend(crc, TextOf(BytesOf(packed)));
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> ChecksumOf(const Entry& entry) {
  const auto* nested = entry.As<NestedTensor>();
  if (nested == nullptr) {
    const Value value = entry.As<NonTensor>()->ToValue();
    TDICT_ASSIGN_OR_RETURN(const std::string json, ToJson(value));
    uint32_t crc = Extend(0, json);
    ExtendByBinary(value, crc);
    return crc;
  }
  uint32_t crc = 0;
  TDICT_ASSIGN_OR_RETURN(const Tensor shapes, nested->Shapes());
  TDICT_RETURN_IF_ERROR(ExtendChecksum(shapes, crc));
  for (int64_t i = 0; i < nested->size(); ++i) {
    TDICT_ASSIGN_OR_RETURN(const Tensor component, nested->Component(i));
    TDICT_RETURN_IF_ERROR(ExtendChecksum(component, crc));
  }
  return crc;
}

absl::StatusOr<uint32_t> MetadataChecksum(std::string_view name, hid_t object) {
  JsonWriter json;
  json.BeginList().String(name);
  if (H5Iget_type(object) == H5I_DATASET) {
    const Id type(H5Dget_type(object));
    TDICT_ASSIGN_OR_RETURN(const Shape shape,
                           ShapeOfSpace(Id(H5Dget_space(object)).get()));
    json.Integers(shape)
        .Integer(H5Tget_class(type.get()))
        .Integer(static_cast<int64_t>(H5Tget_size(type.get())));
  }
  for (const char* attribute :
       name.empty() ? std::vector{kBatchSizeAttribute, kNamesAttribute}
                    : std::vector{kDTypeAttribute, kEncodingAttribute,
                                  kRaggedAxisAttribute, kEmptyShapeAttribute,
                                  kStackAttribute}) {
    TDICT_ASSIGN_OR_RETURN(const Value value, ReadAttribute(object, attribute));
    json.Any(value);
  }
  TDICT_ASSIGN_OR_RETURN(const std::string text, json.EndList().Finish());
  return Extend(0, text);
}

absl::Status DropChecksum(const Group& group, std::string_view name,
                          const Leaf& leaf) {
  return group.session()->Modify(Session::Change::kContent, [&] {
    TDICT_RETURN_IF_ERROR(
        RemoveAttribute(group.id(), kMetadataChecksumAttribute));
    return RemoveAttribute(leaf.object(), group.ChecksumAttribute(name));
  });
}

absl::StatusOr<Verification> VerifyGroup(Group& group) {
  Verification verification;
  bool metadata_differs = false;
  const auto on_group = [&](Group& each) {
    const LibraryLock lock;
    TDICT_ASSIGN_OR_RETURN(
        const Value stored,
        ReadAttribute(each.id(), kMetadataChecksumAttribute));
    if (stored.is_null()) return absl::OkStatus();
    TDICT_ASSIGN_OR_RETURN(const uint32_t crc, GroupChecksum(each));
    metadata_differs |= stored != Value(crc);
    return absl::OkStatus();
  };
  const auto on_leaf = [&](const Key& key, const absl::StatusOr<Site>& site) {
    const absl::StatusOr<Integrity> found =
        site.ok() ? Compare(*site) : site.status();
    if (!found.ok() && !absl::IsDataLoss(found.status())) return found.status();
    if (!found.ok() || *found == Integrity::kDiffers)
      verification.differing.push_back(key);
    if (found.ok() && *found == Integrity::kUnchecked)
      verification.unchecked.push_back(key);
    return absl::OkStatus();
  };
  TDICT_RETURN_IF_ERROR(Visit(group, {}, {on_group, on_leaf}));
  if (metadata_differs) verification.differing.emplace_back();
  return verification;
}

absl::Status SealGroup(Group& group) {
  // Every leaf is read before any is sealed, so that a refusal changes nothing.
  std::vector<std::tuple<hid_t, std::string, uint32_t>> checksums;
  std::vector<Group*> groups;
  const auto on_group = [&](Group& each) {
    groups.push_back(&each);
    return absl::OkStatus();
  };
  const auto on_leaf = [&](const Key& /*key*/,
                           const absl::StatusOr<Site>& site) -> absl::Status {
    TDICT_RETURN_IF_ERROR(site.status());
    TDICT_ASSIGN_OR_RETURN(const uint32_t crc, site->Compute());
    checksums.emplace_back(site->leaf.object(), site->attribute, crc);
    return absl::OkStatus();
  };
  TDICT_RETURN_IF_ERROR(Visit(group, {}, {on_group, on_leaf}));
  return group.session()->Modify(
      Session::Change::kContent, [&]() -> absl::Status {
        for (const auto& [object, attribute, crc] : checksums)
          TDICT_RETURN_IF_ERROR(WriteAttribute(object, attribute, crc));
        for (Group* each : groups) {
          if (!HasAttribute(each->id(), kVersionAttribute)) continue;
          TDICT_ASSIGN_OR_RETURN(const uint32_t crc, GroupChecksum(*each));
          TDICT_RETURN_IF_ERROR(
              WriteAttribute(each->id(), kMetadataChecksumAttribute, crc));
        }
        return absl::OkStatus();
      });
}

}  // namespace tdict::internal::h5
