#include "tdict/persistent/internal/hdf5/dict/writer.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/dict/checksums.h"
#include "tdict/persistent/internal/hdf5/dict/group.h"
#include "tdict/persistent/internal/hdf5/leaves/dense_leaf.h"
#include "tdict/persistent/internal/hdf5/leaves/nested_leaf.h"
#include "tdict/persistent/internal/hdf5/leaves/non_tensor_leaf.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/persistent/internal/hdf5/library/links.h"
#include "tdict/persistent/internal/hdf5/library/user_attributes.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/internal/tree/walk.h"

namespace tdict::internal::h5 {
namespace {

constexpr auto kContent = Session::Change::kContent;

absl::Status CheckRank(Dims shape) {
  if (shape.size() <= H5S_MAX_RANK) return absl::OkStatus();
  return Invalid("HDF5 holds at most ", H5S_MAX_RANK, " dimensions, and not ",
                 shape.size());
}

absl::Status CheckTree(const Node& node) {
  for (const auto& attribute : node.attributes)
    TDICT_RETURN_IF_ERROR(CheckUserAttribute(*attribute));
  if (node.kind == Node::Kind::kTensor) return CheckRank(node.array.shape());
  if (node.kind == Node::Kind::kNonTensor) {
    const NonTensor& values = *node.leaf->As<NonTensor>();
    TDICT_RETURN_IF_ERROR(CheckRank(values.shape()));
    return CheckStorable(values);
  }
  if (node.kind == Node::Kind::kOpaque)
    return Invalid("HDF5 cannot hold an opaque value (",
                   Printable(node.leaf->As<Opaque>()->description),
                   "); Exclude() it");
  TDICT_RETURN_IF_ERROR(CheckDimNames(node.names));
  for (const Node& child : node.children) {
    absl::Status status = CheckLinkName(child.name);
    if (status.ok()) status = CheckTree(child);
    if (!status.ok()) return Annotate(status, Quote(child.name));
  }
  return absl::OkStatus();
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

absl::Status CheckDimNames(const DimNames& names) {
  for (const std::optional<std::string>& name : names) {
    if (name && !IsUtf8(*name))
      return Invalid("the dimension name ", Quote(*name), " is not UTF-8");
  }
  return absl::OkStatus();
}

absl::StatusOr<Node> Plan(const Entry& entry) {
  Node node;
  TDICT_RETURN_IF_ERROR(Outline(entry, node, Stacks::kDense));
  TDICT_RETURN_IF_ERROR(CheckTree(node));
  return node;
}

absl::StatusOr<Id> Writer::Create(const Node& node) {
  TDICT_ASSIGN_OR_RETURN(Id object, CreateMember(node));
  TDICT_RETURN_IF_ERROR(FillDense(waiting_));
  waiting_.clear();
  return object;
}

absl::Status Writer::WriteRoot(const Node& root, const Progress& progress) {
  meter_.emplace(&progress, TensorBytes(root));
  TDICT_RETURN_IF_ERROR(meter_->Advance(0));
  TDICT_RETURN_IF_ERROR(Fill(session_->file(), root));
  TDICT_RETURN_IF_ERROR(StoreAttributes(session_->file(), root));
  return FillDense(waiting_);
}

absl::StatusOr<Id> Writer::CreateMember(const Node& node) {
  TDICT_ASSIGN_OR_RETURN(Id object, node.is_branch() ? CreateGroup(node)
                                    : node.leaf      ? CreateOther(*node.leaf)
                                                     : CreateDense(node.array));
  TDICT_RETURN_IF_ERROR(StoreAttributes(object.get(), node));
  return object;
}

absl::Status Writer::StoreAttributes(hid_t object, const Node& node) {
  if (node.attributes.empty() && node.episode_starts.empty())
    return absl::OkStatus();
  return session_->Modify(kContent, [&] {
    for (const auto& attribute : node.attributes)
      TDICT_RETURN_IF_ERROR(WriteAnyAttribute(object, *attribute));
    return StoreEpisodeStarts(object, node.episode_starts);
  });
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

absl::Status Writer::FillDense(absl::Span<const Unfilled> leaves) {
  std::vector<Blob> blobs;
  for (const Unfilled& dense : leaves) blobs.emplace_back(*dense.array);
  const auto write = [&](absl::Span<const Chunk> chunks) {
    for (const Chunk& chunk : chunks)
      TDICT_RETURN_IF_ERROR(
          leaves[chunk.blob].leaf->WriteBytes(chunk.offset, chunk.bytes));
    return absl::OkStatus();
  };
  // HDF5 takes one call at a time, and compresses a chunk again if it is filled
  // out of order.
  TDICT_RETURN_IF_ERROR(StreamBlobs(absl::MakeSpan(blobs), options_.checksums,
                                    *meter_, write, Delivery::kInOrder));
  for (size_t i = 0; i < leaves.size(); ++i)
    TDICT_RETURN_IF_ERROR(StoreChecksum(leaves[i].leaf->object(),
                                        kChecksumAttribute, blobs[i].crc32c));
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
        meter_->Advance(nested->numel() * ElementSize(nested->dtype())));
  return object;
}

}  // namespace tdict::internal::h5
