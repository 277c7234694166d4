#include "tdict/tools/cli/output/manifest.h"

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
#include "libdeflate.h"
#include "tdict/persistent/internal/hdf5/dict/h5_inspection.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tools/cli/output/strict_json.h"

namespace tdict::cli {
namespace {

using internal::JsonWriter;

absl::Status WriteDict(const TensorDict& dict, const Listing& listing,
                       int64_t depth, JsonWriter& json);

void WriteCompression(const std::optional<internal::Compressed>& compressed,
                      JsonWriter& json) {
  if (!compressed) return;
  json.Name("compression").String(compressed->filters);
  json.Name("stored_bytes").Integer(compressed->stored_bytes);
}

absl::Status WriteAttributes(const TensorDict& dict, const Key& key,
                             JsonWriter& json) {
  TDICT_ASSIGN_OR_RETURN(Value::Object attributes, dict.GetAttributes(key));
  json.Name("attributes").Any(Finite(std::move(attributes)));
  return absl::OkStatus();
}

absl::Status WriteLeaf(const TensorDict& parent, const std::string& name,
                       const EntryInfo& info, const Listing& listing,
                       JsonWriter& json) {
  if (info.kind == EntryKind::kTensor) {
    json.Name("kind")
        .String("tensor")
        .Name("dtype")
        .String(DTypeName(info.dtype))
        .Name("shape")
        .Integers(info.shape);
  } else {
    TDICT_ASSIGN_OR_RETURN(const Entry entry, parent.Get(name));
    if (const auto* values = entry.As<NonTensor>())
      json.Name("kind")
          .String("non_tensor")
          .Name("value")
          .Any(Finite(values->ToValue()));
    if (const auto* opaque = entry.As<Opaque>())
      json.Name("kind")
          .String("opaque")
          .Name("description")
          .String(opaque->description);
    const auto* nested = entry.As<NestedTensor>();
    if (nested == nullptr) return absl::OkStatus();
    json.Name("kind")
        .String("nested")
        .Name("dtype")
        .String(DTypeName(info.dtype))
        .Name("shapes")
        .BeginList();
    for (int64_t i = 0; i < nested->size(); ++i)
      json.Integers(nested->Component(i)->shape());
    json.EndList();
  }
  if (!listing.checksums) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const uint32_t crc,
                         LeafCrc32({parent, name}, listing));
  json.Name("crc32").Integer(crc);
  return absl::OkStatus();
}

absl::Status WriteEntry(const TensorDict& parent, const std::string& name,
                        const Listing& listing, int64_t depth,
                        JsonWriter& json) {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, parent.Describe(name));
  if (info.kind == EntryKind::kDict) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict child, parent.GetDict(name));
    return WriteDict(child, listing, depth, json);
  }
  TDICT_RETURN_IF_ERROR(
      WriteLeaf(parent, name, info, listing, json.BeginObject()));
  WriteCompression(internal::FindH5Compression(parent, name), json);
  if (listing.attributes)
    TDICT_RETURN_IF_ERROR(WriteAttributes(parent, name, json));
  json.EndObject();
  return absl::OkStatus();
}

absl::Status WriteDict(const TensorDict& dict, const Listing& listing,
                       int64_t depth, JsonWriter& json) {
  const std::optional<int> stack_dim = StackDim(dict);
  json.BeginObject()
      .Name("kind")
      .String(stack_dim ? "stack" : "dict")
      .Name("batch_size")
      .Integers(dict.batch_size());
  if (const DimNames names = dict.names(); names != DimNames(names.size()))
    json.Name("names").Names(names, names.size());
  if (stack_dim) json.Name("stack_dim").Integer(*stack_dim);
  if (listing.attributes && !stack_dim) {
    TDICT_RETURN_IF_ERROR(WriteAttributes(dict, {}, json));
    TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> starts,
                           dict.GetEpisodeStarts());
    json.Name("episode_starts").Integers(starts);
  }
  if (depth == listing.depth) {
    json.EndObject();
    return absl::OkStatus();
  }
  if (stack_dim) {
    json.Name("items").BeginList();
    TDICT_ASSIGN_OR_RETURN(const std::vector<TensorDict> members,
                           dict.Unbind(*stack_dim));
    for (const TensorDict& member : members)
      TDICT_RETURN_IF_ERROR(WriteDict(member, listing, depth + 1, json));
    json.EndList().EndObject();
    return absl::OkStatus();
  }
  json.Name("entries").BeginObject();
  TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys, dict.Keys());
  for (const Key& key : keys)
    TDICT_RETURN_IF_ERROR(WriteEntry(dict, key.names()[0], listing, depth + 1,
                                     json.Name(key.names()[0])));
  json.EndObject().EndObject();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint32_t> LeafCrc32(const Place& leaf, const Listing& listing) {
  uint32_t crc = 0;
  TDICT_RETURN_IF_ERROR(ForEachPiece(leaf, [&](const Tensor& piece) {
    crc = libdeflate_crc32(crc, piece.data(), piece.nbytes());
    listing.on_read(piece.nbytes());
    return absl::OkStatus();
  }));
  return crc;
}

absl::StatusOr<std::string> Manifest(const Place& root,
                                     const Listing& listing) {
  JsonWriter json;
  json.BeginObject().Name("format").String(listing.format).Name("root");
  TDICT_RETURN_IF_ERROR(WriteEntry(root.parent, root.name, listing, 0, json));
  WriteCompression(listing.whole_file, json);
  return FinishLine(json.EndObject());
}

}  // namespace tdict::cli
