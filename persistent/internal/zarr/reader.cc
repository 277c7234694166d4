#include "tdict/persistent/internal/zarr/reader.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/zarr/additions.h"
#include "tdict/persistent/internal/zarr/zarr_backend.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/non_tensor_access.h"

namespace tdict::internal::zarr {
namespace {

bool IsGroup(const StoredNode& node) {
  return node.array == nullptr && !node.leaf;
}

// The value in an array that tensordict has marked as the bytes of one.
absl::StatusOr<Entry> ReadNonTensor(const StoredNode& node) {
  const ArrayFormat& format = node.array->format();
  if (format.dtype != DType::kUInt8 ||
      Product(format.shape) > kMaxMetadataBytes)
    return DataLoss("a non-tensor value cannot be stored as ",
                    TypeString(format.dtype, format.shape));
  if (ReadString(FindWithin(node.attributes, kNonTensorAttribute, "encoding"),
                 "")
          .value_or("") != "json")
    return Opaque{"pickle"};
  TDICT_ASSIGN_OR_RETURN(const Tensor bytes,
                         node.array->Read(node.array->Whole(), nullptr));
  TDICT_ASSIGN_OR_RETURN(Value value, ParseJson(TextOf(BytesOf(bytes))));
  if (const Value* stack = node.attributes.Find(kStackAttribute)) {
    TDICT_ASSIGN_OR_RETURN(const Shape shape,
                           ReadShape(stack, kStackAttribute));
    // Empty lists do not show the sizes after them.
    return AsDataLoss(
        Product(shape) == 0
            ? NonTensor::PerElement({}, shape)
            : NonTensor::FromLists(value, static_cast<int>(shape.size())));
  }
  return NonTensorAccess::Uniform(
      std::move(value),
      ReadShape(FindWithin(node.attributes, kOurAttribute, "shape"), "shape")
          .value_or(Shape()));
}

void KeepCommonFront(Dims sizes, std::optional<Shape>& common) {
  if (!common) common.emplace(sizes.begin(), sizes.end());
  common->erase(std::ranges::mismatch(*common, sizes).in1, common->end());
}

class Builder {
 public:
  // Reads the non-tensor values at and below `node`. Returns the sizes that its
  // parent's batch size must be a prefix of, if there are any.
  absl::StatusOr<std::optional<Shape>> Measure(StoredNode& node) {
    if (node.array != nullptr &&
        node.attributes.Find(kNonTensorAttribute) != nullptr) {
      TDICT_ASSIGN_OR_RETURN(node.leaf, ReadNonTensor(node));
      node.array = nullptr;
    }
    if (node.array != nullptr) return node.array->format().shape;
    if (node.leaf) {
      const auto* values = node.leaf->As<NonTensor>();
      return values != nullptr && !values->is_uniform()
                 ? std::optional(values->shape())
                 : std::nullopt;
    }
    std::optional<Shape> common;
    for (StoredNode& child : node.children) {
      TDICT_ASSIGN_OR_RETURN(const std::optional<Shape> sizes,
                             Annotate(Measure(child), Quote(child.name)));
      if (sizes) KeepCommonFront(*sizes, common);
    }
    if (const Value* json =
            FindWithin(node.attributes, kBatchAttribute, "batch_size");
        json != nullptr && !json->is_null()) {
      TDICT_ASSIGN_OR_RETURN(const Shape stored, ReadShape(json, "batch_size"));
      // Another program may have resized the arrays, so only the rank is sure.
      if (!common) common = stored;
      common->resize(std::min(common->size(), stored.size()));
    }
    return extents_[&node] = common;
  }

  absl::StatusOr<TensorDict> Build(const StoredNode& group,
                                   const Shape& parent_batch_size,
                                   std::optional<Boundaries> boundaries) {
    const Shape batch_size = extents_[&group].value_or(parent_batch_size);
    TDICT_ASSIGN_OR_RETURN(
        DimNames names,
        ReadNames(FindWithin(group.attributes, kBatchAttribute, "names")));
    if (!names.empty()) names.resize(batch_size.size());
    if (const Value* stored =
            FindWithin(group.attributes, kOurAttribute, "episode_starts");
        stored != nullptr && !batch_size.empty()) {
      TDICT_ASSIGN_OR_RETURN(std::vector<int64_t> starts,
                             ReadIntegers(stored, "episode_starts"));
      // Another program may have dropped rows.
      std::erase_if(starts,
                    [&](int64_t start) { return start >= batch_size[0]; });
      TDICT_RETURN_IF_ERROR(AsDataLoss(CheckEpisodeStarts(starts, batch_size)));
      boundaries = Boundaries(std::move(starts));
    }
    AttributeTable table;
    TDICT_RETURN_IF_ERROR(AddAttributes(group, kDictItself, table));
    std::vector<ZarrBackend::Member> members;
    for (const StoredNode& child : group.children) {
      ZarrBackend::Member& member =
          members.emplace_back(ZarrBackend::Member{child.name, child.array});
      if (IsGroup(child)) {
        TDICT_ASSIGN_OR_RETURN(
            member.entry,
            Annotate(Build(child, batch_size, boundaries), Quote(child.name)));
        continue;
      }
      TDICT_RETURN_IF_ERROR(
          Annotate(AddAttributes(child, child.name, table), Quote(child.name)));
      if (child.array != nullptr) {
        member.window = child.array->Whole();
      } else if (const auto* values = child.leaf->As<NonTensor>();
                 values != nullptr &&
                 !StartsWith(values->shape(), batch_size)) {
        member.entry =
            NonTensorAccess::Uniform(values->at(0), batch_size).AsReadOnly();
      } else {
        member.entry = ReadOnlyEntry(*child.leaf);
      }
    }
    auto backend = std::make_shared<ZarrBackend>(
        batch_size, std::move(names), std::move(members),
        IsTrue(FindWithin(group.attributes, kOurAttribute, "locked")));
    backend->SetAttributes(std::move(table));
    backend->SetBoundaries(std::move(boundaries));
    return TensorDict(std::move(backend));
  }

 private:
  static absl::Status AddAttributes(const StoredNode& node, Owner owner,
                                    AttributeTable& table) {
    TDICT_ASSIGN_OR_RETURN(Attributes list,
                           ReadUserAttributes(node.attributes));
    if (!list.empty()) table.Set(owner, std::move(list));
    return absl::OkStatus();
  }

  absl::flat_hash_map<const StoredNode*, std::optional<Shape>> extents_;
};

absl::StatusOr<uint32_t> ChecksumOf(
    const std::shared_ptr<const StoredArray>& array) {
  const ArrayFormat& format = array->format();
  const TensorDict alone(std::make_shared<ZarrBackend>(
      format.shape, DimNames(),
      std::vector<ZarrBackend::Member>{{"", array, array->Whole()}}));
  Blob blob(Array(alone, "", format.dtype));
  Meter meter(nullptr, 0);
  TDICT_RETURN_IF_ERROR(StreamBlobs(
      {&blob, 1}, /*checksums=*/true, meter,
      [](absl::Span<const Chunk>) { return absl::OkStatus(); },
      Delivery::kInOrder));
  return blob.crc32c;
}

absl::Status VerifyAt(const StoredNode& node, const Key& key,
                      Verification& result) {
  bool differs = node.is_intact == false;
  const Value* stored = FindWithin(node.attributes, kOurAttribute, "crc32c");
  if (node.array != nullptr) {
    const absl::StatusOr<uint32_t> found = ChecksumOf(node.array);
    if (!absl::IsDataLoss(found.status()))
      TDICT_RETURN_IF_ERROR(found.status());
    // tdict writes every chunk, also one that has only the fill value.
    differs |= !found.ok() || (stored != nullptr && *stored != *found) ||
               (node.attributes.Find(kOurAttribute) != nullptr &&
                node.array->has_filled());
  }
  if (differs) {
    result.differing.push_back(key);
  } else if (node.children.empty() && !node.is_intact) {
    result.unchecked.push_back(key);
  }

  for (const StoredNode& child : node.children)
    TDICT_RETURN_IF_ERROR(VerifyAt(child, key.Child(child.name), result));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Entry> ToEntry(StoredNode root, bool stand_ins) {
  Builder builder;
  TDICT_RETURN_IF_ERROR(builder.Measure(root).status());
  if (IsGroup(root)) return builder.Build(root, {}, std::nullopt);
  if (root.leaf) return ReadOnlyEntry(*root.leaf);
  const StoredArray& array = *root.array;
  TDICT_ASSIGN_OR_RETURN(
      const Tensor tensor,
      stand_ins ? StandIn(array.format().dtype, array.format().shape)
                : array.Read(array.Whole(), nullptr));
  return tensor.AsReadOnly();
}

absl::StatusOr<Verification> VerifyNodes(const StoredNode& root) {
  Verification result;
  TDICT_RETURN_IF_ERROR(VerifyAt(root, {}, result));
  return result;
}

}  // namespace tdict::internal::zarr
