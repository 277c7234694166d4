#include "tdict/persistent/internal/checksums.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/persistent/internal/attributes.h"
#include "tdict/persistent/internal/dense_leaf.h"
#include "tdict/serialization/internal/json.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

uint32_t Extend(uint32_t crc, std::string_view bytes) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{crc}, bytes));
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

  const Leaf& leaf;
  EntryKind kind;
  Part whole;
  std::string attribute;
};

// `visit` gets an error for an entry that cannot be opened.
absl::Status ForEachSite(
    Group& group, const Key& prefix,
    absl::FunctionRef<absl::Status(const Key&, const absl::StatusOr<Site>&)>
        visit) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names, group.Keys());
  const Window window;
  const Part whole{group.batch_size(), window};
  for (const std::string& name : names) {
    const Key key = prefix.Child(name);
    const absl::StatusOr<Member> member = group.Find(name);
    if (!member.ok()) {
      TDICT_RETURN_IF_ERROR(visit(key, member.status()));
    } else if (member->group != nullptr) {
      TDICT_RETURN_IF_ERROR(ForEachSite(*member->group, key, visit));
    } else {
      TDICT_ASSIGN_OR_RETURN(const EntryInfo info,
                             member->leaf->Describe(whole));
      if (info.kind != EntryKind::kOpaque)
        TDICT_RETURN_IF_ERROR(
            Annotate(visit(key, Site{*member->leaf, info.kind, whole,
                                     group.ChecksumAttribute(name)}),
                     key));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Integrity> Compare(const Site& site) {
  TDICT_ASSIGN_OR_RETURN(const uint32_t crc, site.Compute());
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(const Value stored,
                         ReadAttribute(site.leaf.object(), site.attribute));
  if (stored.is_null()) return Integrity::kUnchecked;
  return stored == Value(crc) ? Integrity::kOk : Integrity::kDiffers;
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
    TDICT_ASSIGN_OR_RETURN(const std::string json,
                           ToJson(entry.As<NonTensor>()->ToValue()));
    return Extend(0, json);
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

absl::Status DropChecksum(const Group& group, std::string_view name,
                          const Leaf& leaf) {
  return group.session()->Modify(Session::Change::kContent, [&] {
    return RemoveAttribute(leaf.object(), group.ChecksumAttribute(name));
  });
}

absl::StatusOr<Verification> VerifyGroup(Group& group) {
  Verification verification;
  TDICT_RETURN_IF_ERROR(ForEachSite(
      group, {}, [&](const Key& key, const absl::StatusOr<Site>& site) {
        const absl::StatusOr<Integrity> found =
            site.ok() ? Compare(*site) : site.status();
        if (!found.ok() && !absl::IsDataLoss(found.status()))
          return found.status();
        if (!found.ok() || *found == Integrity::kDiffers)
          verification.differing.push_back(key);
        if (found.ok() && *found == Integrity::kUnchecked)
          verification.unchecked.push_back(key);
        return absl::OkStatus();
      }));
  return verification;
}

absl::Status SealGroup(Group& group) {
  // Every leaf is read before any is sealed, so that a refusal changes nothing.
  std::vector<std::tuple<hid_t, std::string, uint32_t>> checksums;
  TDICT_RETURN_IF_ERROR(ForEachSite(
      group, {},
      [&](const Key& /*key*/,
          const absl::StatusOr<Site>& site) -> absl::Status {
        TDICT_RETURN_IF_ERROR(site.status());
        TDICT_ASSIGN_OR_RETURN(const uint32_t crc, site->Compute());
        checksums.emplace_back(site->leaf.object(), site->attribute, crc);
        return absl::OkStatus();
      }));
  return group.session()->Modify(
      Session::Change::kContent, [&]() -> absl::Status {
        for (const auto& [object, attribute, crc] : checksums)
          TDICT_RETURN_IF_ERROR(WriteAttribute(object, attribute, crc));
        return absl::OkStatus();
      });
}

}  // namespace tdict::internal::h5
