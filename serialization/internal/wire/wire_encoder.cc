#include "tdict/serialization/internal/wire/wire_encoder.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "google/protobuf/arena.h"
#include "tdict/base/internal/errors.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/serialization/internal/wire/wire_fields.h"
#include "tdict/serialization/internal/wire/wire_values.h"
#include "tdict/serialization/wire.pb.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/walk.h"

namespace tdict::internal {
namespace {

// The wire numbers the dtypes in their order here, from 1.
static_assert(wire::DTYPE_FLOAT32 == static_cast<int>(DType::kFloat32) + 1);
static_assert(wire::DType_MAX == static_cast<int>(DType::kQUInt2x4) + 1);

void SetStrides(Dims shape, Dims strides, wire::Tensor& out) {
  if (!IsRowMajor(shape, strides))
    out.mutable_strides()->Assign(strides.begin(), strides.end());
}

absl::Status AddEpisodeStarts(const TensorDict& dict, wire::Node& node) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> starts,
                         dict.GetEpisodeStarts());
  node.mutable_episode_starts()->mutable_rows()->Assign(starts.begin(),
                                                        starts.end());
  return absl::OkStatus();
}

class Encoder {
 public:
  Encoder(References references, absl::Span<const WireCodec> codecs,
          wire::Header& header)
      : references_(references), codecs_(codecs), header_(header) {}

  absl::Status AddEntry(std::string_view name, const Entry& entry, int depth);
  absl::StatusOr<Frame> Finish();

 private:
  absl::Status AddDict(const TensorDict& dict, int depth, wire::Node& node);
  absl::Status AddNested(const NestedTensor& nested, wire::Nested& out);
  void AddTensor(const Tensor& tensor, wire::Tensor& out);

  // Whether a codec took `dict`.
  absl::StatusOr<bool> TryCodecs(const TensorDict& dict, wire::Node& node);

  // Nothing if `storage` has to be copied.
  std::optional<uint32_t> RegionOf(const Storage& storage);

  const References references_;
  const absl::Span<const WireCodec> codecs_;
  wire::Header& header_;
  Frame frame_;
  absl::flat_hash_map<const Backing*, uint32_t> regions_;
  // The tensors that go by value, and their messages, which lack a layout until
  // all are known.
  std::vector<Tensor> copied_;
  std::vector<wire::Tensor*> copied_messages_;
};

absl::Status Encoder::AddEntry(std::string_view name, const Entry& entry,
                               int depth) {
  if (header_.nodes_size() == kMaxEntries) {
    return Exhausted("cannot send more than ", kMaxEntries,
                     " entries in one message");
  }
  wire::Node& node = *header_.add_nodes();
  node.set_name(name);
  if (const auto* tensor = entry.As<Tensor>()) {
    AddTensor(*tensor, *node.mutable_tensor());
    return absl::OkStatus();
  }
  if (const auto* dict = entry.As<TensorDict>())
    return AddDict(*dict, depth, node);
  if (const auto* nested = entry.As<NestedTensor>())
    return AddNested(*nested, *node.mutable_nested());
  if (const auto* values = entry.As<NonTensor>()) {
    // Among tensors that write through, a write to these would be lost unseen.
    return EncodeNonTensor(
        references_ == References::kNone ? *values : values->AsReadOnly(),
        *node.mutable_non_tensor());
  }
  const Opaque& opaque = *entry.As<Opaque>();
  node.mutable_opaque()->set_description(opaque.description);
  if (opaque.bytes)
    AddTensor(*opaque.bytes, *node.mutable_opaque()->mutable_data());
  return absl::OkStatus();
}

absl::Status Encoder::AddDict(const TensorDict& dict, int depth,
                              wire::Node& node) {
  if (depth > kMaxDepth)
    return Exhausted("cannot send a dict of more than ", kMaxDepth, " levels");
  const Backend& backend = dict.backend();
  if (references_ != References::kNone && backend.capabilities().get_copies) {
    TDICT_ASSIGN_OR_RETURN(const bool taken, TryCodecs(dict, node));
    if (taken)
      return backend.given_boundaries() ? AddEpisodeStarts(dict, node)
                                        : absl::OkStatus();
    if (backend.capabilities().sent_by_codec) {
      return Precondition(
          "an HDF5 dict needs H5WireCodec() among the codecs to travel as a "
          "reference; Materialize() gives a copy to send");
    }
  }
  wire::Dict& out = *node.mutable_dict();
  out.mutable_batch_size()->Assign(backend.batch_size().begin(),
                                   backend.batch_size().end());
  out.set_locked(dict.is_locked());
  EncodeNames(backend.names(), *out.mutable_names());
  AttributeTable table;
  if (const LazyStackBackend* stack = LazyStackBackend::Of(dict)) {
    out.set_stack_dim(stack->stack_dim());
  } else {
    TDICT_ASSIGN_OR_RETURN(table, backend.AllAttributes());
    TDICT_RETURN_IF_ERROR(EncodeAttributes(table.Of(kDictItself), node));
    TDICT_ASSIGN_OR_RETURN(const Boundaries episodes, backend.GetBoundaries());
    if (!episodes.empty()) TDICT_RETURN_IF_ERROR(AddEpisodeStarts(dict, node));
  }
  const auto add = [&](const std::string& name, const Entry& entry) {
    out.set_child_count(out.child_count() + 1);
    TDICT_RETURN_IF_ERROR(AddEntry(name, entry, depth + 1));
    if (table.empty() || entry.kind() == EntryKind::kDict)
      return absl::OkStatus();
    return EncodeAttributes(table.Of(name),
                            *header_.mutable_nodes(header_.nodes_size() - 1));
  };
  return ForEachChild(dict, Stacks::kLazy, add,
                      [&](const std::string& name, const Array& array) {
                        TDICT_ASSIGN_OR_RETURN(const Tensor tensor,
                                               array.Read());
                        return add(name, tensor);
                      });
}

absl::StatusOr<bool> Encoder::TryCodecs(const TensorDict& dict,
                                        wire::Node& node) {
  for (const WireCodec& codec : codecs_) {
    TDICT_ASSIGN_OR_RETURN(std::optional<std::string> reference,
                           codec.encode(dict));
    if (!reference) continue;
    node.mutable_external()->set_codec(codec.name);
    node.mutable_external()->set_reference(*std::move(reference));
    return true;
  }
  return false;
}

absl::Status Encoder::AddNested(const NestedTensor& nested, wire::Nested& out) {
  const Tensor& values = nested.values();
  // Packing would write out values that are broadcast.
  const bool as_it_is = RegionOf(values.storage()) || nested.is_packed() ||
                        values.nbytes() > values.storage().size();
  TDICT_ASSIGN_OR_RETURN(const NestedTensor sent,
                         as_it_is ? nested : nested.Packed());
  AddTensor(sent.values(), *out.mutable_values());
  out.mutable_values()->set_read_only(values.access() == Access::kReadOnly);
  AddTensor(sent.offsets(), *out.mutable_offsets());
  if (const std::optional<int> axis = sent.ragged_axis()) {
    out.set_ragged_axis(*axis);
    if (const std::optional<Tensor> lengths = sent.lengths())
      AddTensor(*lengths, *out.mutable_sizes());
    return absl::OkStatus();
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor shapes, sent.Shapes());
  AddTensor(shapes, *out.mutable_sizes());
  return absl::OkStatus();
}

void Encoder::AddTensor(const Tensor& tensor, wire::Tensor& out) {
  out.set_dtype(static_cast<wire::DType>(static_cast<int>(tensor.dtype()) + 1));
  out.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
  out.set_read_only(tensor.access() == Access::kReadOnly);
  if (const std::optional<uint32_t> region = RegionOf(tensor.storage())) {
    out.set_region(*region);
    // A view of no elements may have any offset, and the receiver checks it.
    out.set_byte_offset(
        std::clamp<int64_t>(tensor.byte_offset(), 0, tensor.storage().size()));
    SetStrides(tensor.shape(), tensor.strides(), out);
  } else {
    copied_.push_back(tensor);
    copied_messages_.push_back(&out);
  }
}

std::optional<uint32_t> Encoder::RegionOf(const Storage& storage) {
  if (references_ == References::kNone || !storage.is_shared())
    return std::nullopt;
  const Mapping& mapping = *MappingOf(storage);
  if (mapping.handler && references_ != References::kDescriptors)
    return std::nullopt;
  const auto [known, is_new] =
      regions_.try_emplace(&mapping, header_.regions_size());
  if (!is_new) return known->second;

  wire::Region& region = *header_.add_regions();
  region.set_size(mapping.size);
  region.set_read_only(mapping.read_only);
  if (mapping.handler) {
    region.set_handler(frame_.handlers.size());
    frame_.handlers.push_back(*mapping.handler);
  } else {
    EncodeFile(mapping.path, mapping.file, mapping.birth_time,
               *region.mutable_file());
  }
  frame_.referenced.push_back(storage);
  return known->second;
}

absl::StatusOr<Frame> Encoder::Finish() {
  frame_.payload = Payload(std::move(copied_));
  const size_t first_block = header_.regions_size();
  for (const Payload::Block& block : frame_.payload.blocks()) {
    wire::Region& region = *header_.add_regions();
    region.set_size(block.size);
    region.set_payload_offset(block.offset);
  }
  for (size_t i = 0; i < copied_messages_.size(); ++i) {
    wire::Tensor& out = *copied_messages_[i];
    const Payload::Place& place = frame_.payload.place(i);
    out.set_region(first_block + place.block);
    out.set_byte_offset(place.byte_offset);
    SetStrides(out.shape(), place.strides, out);
  }
  header_.set_version(kWireVersion);
  header_.set_payload_size(frame_.payload.size());

  const size_t size = header_.ByteSizeLong();
  if (std::cmp_greater(size, kMaxMetadataBytes)) {
    return Exhausted("keys and non-tensor values take ", size,
                     " bytes; the limit of one message is ", kMaxMetadataBytes);
  }
  frame_.header.resize(size);
  header_.SerializeWithCachedSizesToArray(
      reinterpret_cast<uint8_t*>(frame_.header.data()));
  return std::move(frame_);
}

}  // namespace

absl::StatusOr<Frame> EncodeFrame(const Entry& entry, References references,
                                  absl::Span<const WireCodec> codecs) {
  google::protobuf::Arena arena(HeaderArena());
  Encoder encoder(references, codecs,
                  *google::protobuf::Arena::Create<wire::Header>(&arena));
  TDICT_RETURN_IF_ERROR(encoder.AddEntry("", entry, 0));
  return encoder.Finish();
}

absl::StatusOr<Tensor> AsByteTensor(const Storage& storage) {
  return Tensor::FromStorage(storage, DType::kUInt8, {storage.size()});
}

}  // namespace tdict::internal
