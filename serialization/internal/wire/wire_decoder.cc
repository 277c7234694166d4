#include "tdict/serialization/internal/wire/wire_decoder.h"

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
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "google/protobuf/arena.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/wire/wire_fields.h"
#include "tdict/serialization/internal/wire/wire_frame.h"
#include "tdict/serialization/internal/wire/wire_regions.h"
#include "tdict/serialization/internal/wire/wire_values.h"
#include "tdict/serialization/wire.pb.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/lazy_stack.h"

namespace tdict::internal {
namespace {

// `dict`, with the attributes and boundaries that its node has.
absl::StatusOr<TensorDict> Annotated(absl::StatusOr<TensorDict> dict,
                                     const wire::Node& node) {
  if (!dict.ok()) return dict;
  if (MemoryBackend* memory = MemoryBackend::Of(*dict);
      memory != nullptr && node.has_attributes()) {
    TDICT_ASSIGN_OR_RETURN(Attributes list, DecodeAttributes(node));
    memory->PutAttributes(kDictItself, std::move(list));
  }
  if (!node.has_episode_starts()) return dict;
  const auto& rows = node.episode_starts().rows();
  TDICT_RETURN_IF_ERROR(CheckEpisodeStarts(rows, dict->batch_size()));
  dict->backend().SetBoundaries(Boundaries({rows.begin(), rows.end()}));
  return dict;
}

// Walks the nodes of a header once, in order.
class Decoder {
 public:
  Decoder(const wire::Header& header, std::vector<Storage> regions,
          const DeserializeOptions& options)
      : header_(header), regions_(std::move(regions)), options_(options) {}

  absl::StatusOr<Entry> NextEntry(int depth);
  bool at_end() const { return next_ == header_.nodes_size(); }

 private:
  absl::StatusOr<TensorDict> ToDict(const wire::Dict& message, int depth);
  absl::Status AddEntries(int64_t count, int depth, MemoryBackend& dict);
  absl::StatusOr<TensorDict> ToStack(const wire::Dict& message, int depth);
  absl::StatusOr<TensorDict> ToExternal(const wire::External& message) const;
  absl::StatusOr<Tensor> ToTensor(const wire::Tensor& message) const;
  absl::StatusOr<Tensor> ToTable(const wire::Tensor& message) const;
  absl::StatusOr<NestedTensor> ToNested(const wire::Nested& message) const;
  absl::StatusOr<Opaque> ToOpaque(const wire::Opaque& message) const;

  const wire::Header& header_;
  const std::vector<Storage> regions_;
  const DeserializeOptions& options_;
  int next_ = 0;
};

absl::StatusOr<Entry> Decoder::NextEntry(int depth) {
  if (at_end()) return DataLoss("the message lacks some of its entries");
  const wire::Node& node = header_.nodes(next_++);
  switch (node.kind_case()) {
    case wire::Node::kTensor:
      return ToTensor(node.tensor());
    case wire::Node::kNested:
      return ToNested(node.nested());
    case wire::Node::kDict:
      return Annotated(ToDict(node.dict(), depth), node);
    case wire::Node::kNonTensor:
      return DecodeNonTensor(node.non_tensor());
    case wire::Node::kOpaque:
      return ToOpaque(node.opaque());
    case wire::Node::kExternal:
      return Annotated(ToExternal(node.external()), node);
    case wire::Node::KIND_NOT_SET:
      break;
  }
  return DataLoss("an entry is of no known kind");
}

absl::StatusOr<TensorDict> Decoder::ToDict(const wire::Dict& message,
                                           int depth) {
  if (depth > kMaxDepth)
    return Exhausted("the dict has more than ", kMaxDepth, " levels");
  if (message.child_count() < 0 ||
      message.child_count() > header_.nodes_size() - next_) {
    return DataLoss("a dict has ", message.child_count(), " entries, but only ",
                    header_.nodes_size() - next_, " follow");
  }
  TDICT_ASSIGN_OR_RETURN(TensorDict dict,
                         TensorDict::Create(Shape(message.batch_size().begin(),
                                                  message.batch_size().end())));
  // Named while it is empty, so that its children keep their own names.
  if (message.names_size() > 0)
    TDICT_RETURN_IF_ERROR(dict.SetNames(DecodeNames(message.names())));
  if (message.has_stack_dim()) {
    TDICT_ASSIGN_OR_RETURN(TensorDict stack, ToStack(message, depth));
    if (stack.batch_size() != dict.batch_size()) {
      return DataLoss("a stack of batch size ",
                      ShapeToString(stack.batch_size()), " claims ",
                      ShapeToString(dict.batch_size()));
    }
    const LazyStackBackend& members = *LazyStackBackend::Of(stack);
    dict = LazyStackBackend::Make(members.members(), members.stack_dim(),
                                  dict.names()[members.stack_dim()]);
  } else {
    TDICT_RETURN_IF_ERROR(
        AddEntries(message.child_count(), depth, *MemoryBackend::Of(dict)));
  }
  dict.backend().SetOwnLock(message.locked());
  return dict;
}

absl::Status Decoder::AddEntries(int64_t count, int depth,
                                 MemoryBackend& dict) {
  // Capped, since every level of a message could claim all of its nodes.
  dict.Reserve(std::min<int64_t>(count, 1024));
  for (int64_t i = 0; i < count; ++i) {
    const int position = next_;
    absl::StatusOr<Entry> entry = NextEntry(depth + 1);
    if (position == next_) return entry.status();
    const std::string& name = header_.nodes(position).name();
    const absl::Status status =
        entry.ok() ? CheckFits(*entry, dict.batch_size()) : entry.status();
    if (!status.ok()) return Annotate(status, Quote(name));
    if (entry->kind() != EntryKind::kDict &&
        header_.nodes(position).has_attributes()) {
      TDICT_ASSIGN_OR_RETURN(Attributes list,
                             DecodeAttributes(header_.nodes(position)));
      dict.PutAttributes(name, std::move(list));
    }
    dict.Put(name, *std::move(entry));
    if (std::cmp_equal(dict.size(), i))
      return DataLoss("the key ", Quote(name), " comes twice");
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> Decoder::ToStack(const wire::Dict& message,
                                            int depth) {
  std::vector<TensorDict> members;
  while (std::ssize(members) < message.child_count()) {
    TDICT_ASSIGN_OR_RETURN(
        TensorDict member,
        Annotate(ExpectDict(NextEntry(depth + 1)), "member ", members.size()));
    members.push_back(std::move(member));
  }
  return LazyStack(std::move(members), message.stack_dim());
}

absl::StatusOr<TensorDict> Decoder::ToExternal(
    const wire::External& message) const {
  if (!options_.allow_paths)
    return PathsRefused(
        absl::StrCat("a file of kind ", Quote(message.codec())));
  for (const WireCodec& codec : options_.codecs) {
    if (codec.name == message.codec()) return codec.decode(message.reference());
  }
  return Precondition("the message needs the codec ", Quote(message.codec()),
                      ", which is not among the receiver's");
}

absl::StatusOr<Tensor> Decoder::ToTensor(const wire::Tensor& message) const {
  if (message.region() >= regions_.size()) {
    return DataLoss("a tensor lies in region ", message.region(), " of ",
                    regions_.size());
  }
  const int number = message.dtype();
  if (number <= wire::DTYPE_UNSPECIFIED || number > wire::DType_MAX) {
    return DataLoss("no dtype has the number ", number);
  }
  const auto dtype = static_cast<DType>(number - 1);
  const Storage& region = regions_[message.region()];
  Shape shape(message.shape().begin(), message.shape().end());
  absl::StatusOr<Tensor> tensor =
      message.strides().empty()
          ? Tensor::FromStorage(region, dtype, shape, message.byte_offset())
          : Tensor::FromStorage(
                region, dtype, std::move(shape), message.byte_offset(),
                Shape(message.strides().begin(), message.strides().end()));
  if (tensor.ok() && message.read_only()) return tensor->AsReadOnly();
  return tensor;
}

absl::StatusOr<Tensor> Decoder::ToTable(const wire::Tensor& message) const {
  // Tables are copied, and a broadcast one could ask for any amount of memory.
  if (!message.strides().empty())
    return DataLoss("a table of a nested tensor is not row-major");
  return ToTensor(message);
}

absl::StatusOr<NestedTensor> Decoder::ToNested(
    const wire::Nested& message) const {
  TDICT_ASSIGN_OR_RETURN(const Tensor values, ToTensor(message.values()));
  TDICT_ASSIGN_OR_RETURN(const Tensor offsets, ToTable(message.offsets()));
  std::optional<Tensor> sizes;
  if (message.has_sizes()) {
    TDICT_ASSIGN_OR_RETURN(sizes, ToTable(message.sizes()));
  }
  if (message.has_ragged_axis())
    return NestedTensor::Jagged(values, offsets, message.ragged_axis(), sizes);
  if (!sizes) return DataLoss("a strided nested tensor has no shapes");
  return NestedTensor::Strided(values, *sizes, offsets);
}

absl::StatusOr<Opaque> Decoder::ToOpaque(const wire::Opaque& message) const {
  Opaque opaque{.description = message.description()};
  if (message.has_data()) {
    TDICT_ASSIGN_OR_RETURN(opaque.bytes, ToTensor(message.data()));
  }
  return opaque;
}

absl::Status ParseHeader(FrameParts parts, bool sender_can_write,
                         wire::Header& header) {
  // The parser may read a byte twice, so it must not change meanwhile.
  const std::string copy(sender_can_write ? TextOf(parts.header) : "");
  if (!header.ParseFromString(sender_can_write ? copy : TextOf(parts.header))) {
    return DataLoss("the header of the message is damaged");
  }
  if (header.version() != kWireVersion) {
    return Unimplemented("the message has wire version ", header.version(),
                         ", but this tdict reads version ", kWireVersion);
  }
  if (header.payload_size() != std::ssize(parts.payload)) {
    return DataLoss("the message has ", parts.payload.size(),
                    " bytes of data, but its header says ",
                    header.payload_size());
  }
  if (header.nodes_size() > kMaxEntries) {
    return Exhausted("the message has ", header.nodes_size(),
                     " entries; the limit is ", kMaxEntries);
  }
  return absl::OkStatus();
}

template <typename T>
absl::StatusOr<T> Expect(const absl::StatusOr<Entry>& received,
                         EntryKind kind) {
  if (!received.ok()) return received.status();
  if (const T* result = received->As<T>()) return *result;
  return Invalid("expected ", KindName(kind), ", but received ",
                 KindName(received->kind()));
}

}  // namespace

absl::StatusOr<Entry> DecodeFrame(const ReceivedFrame& frame,
                                  const DeserializeOptions& options,
                                  RegionCache* cache, DecodedRegions* decoded) {
  TDICT_ASSIGN_OR_RETURN(const FrameParts parts, SplitFrame(frame.bytes));
  google::protobuf::Arena arena(HeaderArena());
  wire::Header& header = *google::protobuf::Arena::Create<wire::Header>(&arena);
  TDICT_RETURN_IF_ERROR(
      ParseHeader(parts, frame.owner && frame.owner->is_shared(), header));

  std::optional<RegionCache> own_cache;
  RegionLoader loader(frame, parts.payload, options,
                      cache != nullptr ? *cache : own_cache.emplace(0));
  std::vector<Storage> regions;
  for (const wire::Region& region : header.regions()) {
    TDICT_ASSIGN_OR_RETURN(regions.emplace_back(), loader.Load(region));
  }
  if (decoded != nullptr)
    *decoded = {{header.regions().begin(), header.regions().end()}, regions};

  Decoder decoder(header, std::move(regions), options);
  absl::StatusOr<Entry> entry = AsDataLoss(decoder.NextEntry(0));
  if (entry.ok() && !decoder.at_end())
    return DataLoss("the message has entries that belong to no dict");
  return entry;
}

absl::StatusOr<TensorDict> ExpectDict(const absl::StatusOr<Entry>& received) {
  return Expect<TensorDict>(received, EntryKind::kDict);
}

absl::StatusOr<Tensor> ExpectTensor(const absl::StatusOr<Entry>& received) {
  return Expect<Tensor>(received, EntryKind::kTensor);
}

absl::StatusOr<Storage> ExpectStorage(const absl::StatusOr<Entry>& received) {
  TDICT_ASSIGN_OR_RETURN(const Tensor tensor, ExpectTensor(received));
  const Storage& storage = tensor.storage();
  if (tensor.dtype() != DType::kUInt8 ||
      tensor.shape() != Shape{storage.size()} || !tensor.is_contiguous()) {
    return Invalid("expected a storage, but received ", TypeString(tensor));
  }
  return tensor.access() == storage.access()
             ? storage
             : Storage::WrapReadOnly(storage.bytes(), [storage] {});
}

}  // namespace tdict::internal
