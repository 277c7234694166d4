#include "tdict/persistent/internal/writer.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"
#include "tdict/persistent/internal/attributes.h"
#include "tdict/persistent/internal/checksums.h"
#include "tdict/persistent/internal/dense_leaf.h"
#include "tdict/persistent/internal/group.h"
#include "tdict/persistent/internal/links.h"
#include "tdict/persistent/internal/nested_leaf.h"
#include "tdict/persistent/internal/non_tensor_leaf.h"
#include "tdict/tensor/internal/errors.h"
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

absl::StatusOr<Node> PlanMember(const TensorDict& dict, const std::string& name,
                                int depth) {
  const Backend& backend = dict.backend();
  TDICT_RETURN_IF_ERROR(CheckLinkName(name));
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, backend.Describe(name));
  if (info.kind != EntryKind::kTensor ||
      backend.kind == Backend::Kind::kMemory) {
    TDICT_ASSIGN_OR_RETURN(const Entry entry, backend.Get(name));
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
  TDICT_RETURN_IF_ERROR(CheckDimNames(dict.backend().names));
  Node node{.batch_size = dict.batch_size(), .names = dict.backend().names};
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         dict.backend().Keys());
  for (const std::string& name : names) {
    TDICT_ASSIGN_OR_RETURN(
        node.children.emplace_back(),
        Annotate(PlanMember(dict, name, depth + 1), Quote(name)));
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
  if (backend.kind == Backend::Kind::kMemory ||
      backend.kind == Backend::Kind::kHdf5)
    return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> common, backend.Keys());
  absl::Status status;
  backend.ForEachHeld([&](const TensorDict& member, int /*levels_down*/) {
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
  if (node.is_branch()) return CreateGroup(node);
  uint32_t crc = 0;
  TDICT_ASSIGN_OR_RETURN(Id object, node.leaf ? CreateOther(*node.leaf, crc)
                                              : CreateDense(node.array, crc));
  if (options_.checksums)
    TDICT_RETURN_IF_ERROR(session_->Modify(kContent, [&] {
      return WriteAttribute(object.get(), kChecksumAttribute, crc);
    }));
  return object;
}

absl::Status Writer::WriteRoot(const Node& root) {
  total_bytes_ = TensorBytes(root);
  TDICT_RETURN_IF_ERROR(Advance(0));
  return Fill(session_->file(), root);
}

absl::Status Writer::Fill(hid_t group, const Node& node) {
  TDICT_RETURN_IF_ERROR(session_->Modify(kContent, [&] {
    return StoreBatch(group, node.batch_size, node.names);
  }));
  for (const Node& child : node.children) {
    TDICT_ASSIGN_OR_RETURN(const Id object, Create(child));
    TDICT_RETURN_IF_ERROR(session_->Modify(
        kContent, [&] { return AddLink(group, child.name, object.get()); }));
  }
  return absl::OkStatus();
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

absl::StatusOr<Id> Writer::CreateDense(const Array& array, uint32_t& crc) {
  TDICT_ASSIGN_OR_RETURN(
      const auto leaf, DenseLeaf::Create(session_, array.dtype(), array.shape(),
                                         options_.datasets));
  for (int64_t i = 0; i < array.CountPieces(kPieceBytes); ++i) {
    TDICT_ASSIGN_OR_RETURN(const Array::Piece piece,
                           array.ReadPiece(i, kPieceBytes));
    TDICT_ASSIGN_OR_RETURN(const Tensor packed, piece.tensor.Contiguous());
    if (options_.checksums) TDICT_RETURN_IF_ERROR(ExtendChecksum(packed, crc));
    TDICT_RETURN_IF_ERROR(
        leaf->WriteRun(piece.byte_offset / ElementSize(array.dtype()), packed));
    TDICT_RETURN_IF_ERROR(Advance(packed.nbytes()));
  }
  const LibraryLock lock;
  return Id::Share(leaf->object());
}

absl::StatusOr<Id> Writer::CreateOther(const Entry& leaf, uint32_t& crc) {
  if (options_.checksums) {
    TDICT_ASSIGN_OR_RETURN(crc, ChecksumOf(leaf));
  }
  const auto* nested = leaf.As<NestedTensor>();
  if (nested == nullptr)
    return CreateNonTensor(session_, *leaf.As<NonTensor>(),
                           options_.datasets.appendable);
  TDICT_ASSIGN_OR_RETURN(Id group,
                         CreateNested(session_, *nested, options_.datasets));
  TDICT_RETURN_IF_ERROR(
      Advance(nested->numel() * ElementSize(nested->dtype())));
  return group;
}

absl::Status Writer::Advance(int64_t bytes) {
  done_bytes_ += bytes;
  return options_.progress ? options_.progress(done_bytes_, total_bytes_)
                           : absl::OkStatus();
}

}  // namespace tdict::internal::h5
