#include "tdict/persistent/internal/hdf5/dict/writer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/persistent/internal/hdf5/dict/checksums.h"
#include "tdict/persistent/internal/hdf5/dict/group.h"
#include "tdict/persistent/internal/hdf5/leaves/dense_leaf.h"
#include "tdict/persistent/internal/hdf5/leaves/nested_leaf.h"
#include "tdict/persistent/internal/hdf5/leaves/non_tensor_leaf.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/persistent/internal/hdf5/library/links.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"

namespace tdict::internal::h5 {
namespace {

constexpr auto kContent = Session::Change::kContent;

absl::Status CheckRank(Dims shape) {
  if (shape.size() <= H5S_MAX_RANK) return absl::OkStatus();
  return Invalid("HDF5 holds at most ", H5S_MAX_RANK, " dimensions, and not ",
                 shape.size());
}

absl::StatusOr<Node> PlanEntry(const Entry& entry, int depth);

absl::StatusOr<Node> PlanMember(const TensorDict& dict, const TensorDict& read,
                                const std::string& name, int depth) {
  const Backend& backend = dict.backend();
  TDICT_RETURN_IF_ERROR(CheckLinkName(name));
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, backend.Describe(name));
  if (info.kind != EntryKind::kTensor || !backend.capabilities().get_copies) {
    TDICT_ASSIGN_OR_RETURN(const Entry entry,
                           (read.Contains(name) ? read : dict).Get(name));
    return PlanEntry(entry, depth);
  }

  TDICT_RETURN_IF_ERROR(CheckRank(info.shape));
  TDICT_ASSIGN_OR_RETURN(TensorDict isolated, backend.Isolate(name));
  return Node{.kind = Node::Kind::kTensor,
              .array = Array(std::move(isolated), name, info.dtype)};
}

absl::StatusOr<Node> PlanEntry(const Entry& entry, int depth) {
  if (const auto* tensor = entry.As<Tensor>()) {
    TDICT_RETURN_IF_ERROR(CheckRank(tensor->shape()));
    return Node{.kind = Node::Kind::kTensor, .array = Array(*tensor)};
  }
  if (const auto* values = entry.As<NonTensor>()) {
    TDICT_RETURN_IF_ERROR(CheckRank(values->shape()));
    TDICT_RETURN_IF_ERROR(CheckStorable(*values));
    return Node{.kind = Node::Kind::kNonTensor, .leaf = entry};
  }
  if (entry.kind() == EntryKind::kNested)
    return Node{.kind = Node::Kind::kNested, .leaf = entry};
  if (const auto* opaque = entry.As<Opaque>())
    return Invalid("HDF5 cannot hold an opaque value (",
                   Printable(opaque->description), "); Exclude() it");

  if (depth > kMaxDepth)
    return Invalid("dicts nest deeper than the limit of ", kMaxDepth);
  const TensorDict& dict = *entry.As<TensorDict>();
  TDICT_RETURN_IF_ERROR(CheckMembersAlike(dict));
  TDICT_RETURN_IF_ERROR(CheckDimNames(dict.backend().names()));
  Node node{.batch_size = dict.batch_size(), .names = dict.backend().names()};
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         dict.backend().Keys());
  TDICT_ASSIGN_OR_RETURN(const TensorDict read, ReadAhead(dict));
  for (const std::string& name : names) {
    TDICT_ASSIGN_OR_RETURN(
        node.children.emplace_back(),
        Annotate(PlanMember(dict, read, name, depth + 1), Quote(name)));
    node.children.back().name = name;
  }
  return node;
}

int64_t TensorBytes(const Node& node) {
  if (node.kind == Node::Kind::kTensor) return node.array.nbytes();
  if (const auto* nested = node.leaf ? node.leaf->As<NestedTensor>() : nullptr)
    return nested->numel() * ElementSize(nested->dtype());
  int64_t bytes = 0;
  for (const Node& child : node.children) bytes += TensorBytes(child);
  return bytes;
}

}  // namespace

absl::Status CheckMembersAlike(const TensorDict& dict) {
  const Backend& backend = dict.backend();
  if (!backend.capabilities().joins_members) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(backend.CheckMembers());
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> common, backend.Keys());
  absl::Status status;
  backend.ForEachHeld([&](const TensorDict& member) {
    status.Update(CheckMembersAlike(member));
    const std::vector<std::string> keys =
        member.backend().Keys().value_or(common);
    if (keys.size() == common.size()) return;
    for (const std::string& key : keys) {
      if (std::ranges::count(common, key) == 0)
        status.Update(Invalid(
            "HDF5 cannot hold ", Quote(key),
            ", which only some members of a lazy stack have; Exclude() it"));
    }
  });
  return status;
}

absl::Status CheckDimNames(const DimNames& names) {
  for (const std::optional<std::string>& name : names) {
    if (name && !IsUtf8(*name))
      return Invalid("the dimension name ", Quote(*name), " is not UTF-8");
  }
  return absl::OkStatus();
}

absl::StatusOr<Node> Plan(const Entry& entry) { return PlanEntry(entry, 0); }

absl::StatusOr<Id> Writer::Create(const Node& node) {
  TDICT_ASSIGN_OR_RETURN(Id object, CreateMember(node));
  TDICT_RETURN_IF_ERROR(FillDense(absl::MakeSpan(waiting_)));
  waiting_.clear();
  return object;
}

absl::Status Writer::WriteRoot(const Node& root) {
  total_bytes_ = TensorBytes(root);
  TDICT_RETURN_IF_ERROR(Advance(0));
  TDICT_RETURN_IF_ERROR(Fill(session_->file(), root));
  return FillDense(absl::MakeSpan(waiting_));
}

absl::StatusOr<Id> Writer::CreateMember(const Node& node) {
  if (node.is_branch()) return CreateGroup(node);
  return node.leaf ? CreateOther(*node.leaf) : CreateDense(node.array);
}

absl::Status Writer::StoreChecksum(hid_t object, const char* attribute,
                                   uint32_t crc) {
  if (!options_.checksums) return absl::OkStatus();
  return session_->Modify(
      kContent, [&] { return WriteAttribute(object, attribute, crc); });
}

absl::Status Writer::Fill(hid_t group, const Node& node) {
  uint32_t metadata_crc = 0;
  const auto add_checksum = [&](std::string_view name, hid_t object) {
    TDICT_ASSIGN_OR_RETURN(
        const uint32_t crc,
        options_.checksums ? MetadataChecksum(name, object) : 0);
    metadata_crc += crc;
    return absl::OkStatus();
  };
  TDICT_RETURN_IF_ERROR(session_->Modify(kContent, [&] {
    TDICT_RETURN_IF_ERROR(StoreBatch(group, node.batch_size, node.names));
    return add_checksum("", group);
  }));
  for (const Node& child : node.children) {
    TDICT_ASSIGN_OR_RETURN(const Id object, CreateMember(child));
    TDICT_RETURN_IF_ERROR(session_->Modify(kContent, [&] {
      TDICT_RETURN_IF_ERROR(AddLink(group, child.name, object.get()));
      return add_checksum(child.name, object.get());
    }));
  }
  return StoreChecksum(group, kMetadataChecksumAttribute, metadata_crc);
}

absl::StatusOr<Id> Writer::CreateGroup(const Node& node) {
  Id group;
  TDICT_RETURN_IF_ERROR(session_->Modify(kContent, [&]() -> absl::Status {
    TDICT_ASSIGN_OR_RETURN(group, CreateUnlinkedGroup(session_->file()));
    return absl::OkStatus();
  }));
  TDICT_RETURN_IF_ERROR(Fill(group.get(), node));
  return group;
}

absl::StatusOr<Id> Writer::CreateDense(const Array& array) {
  Unfilled dense{.array = &array};
  TDICT_ASSIGN_OR_RETURN(
      dense.leaf, DenseLeaf::Create(session_, array.dtype(), array.shape(),
                                    options_.datasets));
  if (array.FileStarts().empty()) {
    TDICT_RETURN_IF_ERROR(FillDense({&dense, 1}));
  } else {
    waiting_.push_back(dense);
  }
  const LibraryLock lock;
  return Id::Share(dense.leaf->object());
}

absl::Status Writer::FillDense(absl::Span<Unfilled> leaves) {
  std::vector<const Array*> arrays;
  for (const Unfilled& dense : leaves) arrays.push_back(dense.array);
  TDICT_RETURN_IF_ERROR(
      ForEachPiece(arrays, kPieceBytes, [&](size_t i, Piece piece) {
        TDICT_ASSIGN_OR_RETURN(const Tensor read, arrays[i]->Read(piece));
        TDICT_ASSIGN_OR_RETURN(const Tensor packed, read.Contiguous());
        if (options_.checksums)
          TDICT_RETURN_IF_ERROR(ExtendChecksum(packed, leaves[i].crc));
        TDICT_RETURN_IF_ERROR(leaves[i].leaf->WriteRun(piece.first, packed));
        return Advance(packed.nbytes());
      }));
  for (const Unfilled& dense : leaves)
    TDICT_RETURN_IF_ERROR(
        StoreChecksum(dense.leaf->object(), kChecksumAttribute, dense.crc));
  return absl::OkStatus();
}

absl::StatusOr<Id> Writer::CreateOther(const Entry& leaf) {
  TDICT_ASSIGN_OR_RETURN(const uint32_t crc,
                         options_.checksums ? ChecksumOf(leaf) : 0);
  const auto* nested = leaf.As<NestedTensor>();
  TDICT_ASSIGN_OR_RETURN(
      Id object, nested != nullptr
                     ? CreateNested(session_, *nested, options_.datasets)
                     : CreateNonTensor(session_, *leaf.As<NonTensor>(),
                                       options_.datasets.appendable));
  TDICT_RETURN_IF_ERROR(StoreChecksum(object.get(), kChecksumAttribute, crc));
  if (nested != nullptr)
    TDICT_RETURN_IF_ERROR(
        Advance(nested->numel() * ElementSize(nested->dtype())));
  return object;
}

absl::Status Writer::Advance(int64_t bytes) {
  done_bytes_ += bytes;
  return options_.progress ? options_.progress(done_bytes_, total_bytes_)
                           : absl::OkStatus();
}

}  // namespace tdict::internal::h5
