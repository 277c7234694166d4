#include "tdict/parallel/internal/stream/slot_layout.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/memory_backend.h"

namespace tdict::internal {
namespace {

constexpr int64_t kMaxSlotBytes = int64_t{1} << 46;

bool IsLeaf(const EntryInfo& info) { return info.kind != EntryKind::kDict; }

// The batch sizes of dicts do not count, since a schema has none.
bool Alike(const EntryInfo& a, const EntryInfo& b) {
  return a.kind == b.kind &&
         (!IsLeaf(a) || (a.dtype == b.dtype && a.shape == b.shape));
}

std::string Summary(const EntryInfo& info) {
  return info.kind == EntryKind::kTensor ? TypeString(info.dtype, info.shape)
                                         : std::string(KindName(info.kind));
}

}  // namespace

bool SlotDict::WasUnlocked() const {
  return std::ranges::any_of(
      levels_, [](const auto& level) { return level->was_unlocked(); });
}

// Each level is owned by `levels_`, and by its parent or `view_`. Parents come
// first because a handle to one can be turned into a handle to its child at any
// moment, and not the other way round.
bool SlotDict::HasOtherOwners() const {
  return std::ranges::any_of(
      levels_, [](const auto& level) { return CountOwners(level) > 2; });
}

absl::StatusOr<SlotLayout> SlotLayout::Describe(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(std::vector<Key> keys, dict.Keys({.nested = true}));
  keys.insert(keys.begin(), Key());
  SlotLayout layout;
  for (Key& key : keys) {
    Item& item = layout.items_.emplace_back(Item{.key = std::move(key)});
    TDICT_ASSIGN_OR_RETURN(item.info, dict.Describe(item.key));
    if (!IsLeaf(item.info)) {
      TDICT_ASSIGN_OR_RETURN(const TensorDict level, dict.GetDict(item.key));
      item.names = level.backend().names();
    } else if (item.info.kind != EntryKind::kTensor) {
      return Invalid(item.key, " is ", KindName(item.info.kind),
                     ", but a stream holds only dense tensors");
    }
  }
  return layout;
}

absl::StatusOr<SlotLayout> SlotLayout::Packed(const TensorDict& example) {
  TDICT_ASSIGN_OR_RETURN(SlotLayout layout, Describe(example));
  for (Item& item : layout.items_) {
    if (!IsLeaf(item.info)) continue;
    TDICT_ASSIGN_OR_RETURN(
        const int64_t bytes,
        Annotate(CountBytes(item.info.dtype, item.info.shape), item.key));
    item.offset = RoundUp(layout.size_, ElementSize(item.info.dtype));
    layout.size_ = item.offset + bytes;
    if (layout.size_ > kMaxSlotBytes)
      return Exhausted("a message is limited to ", kMaxSlotBytes, " bytes");
  }
  return layout;
}

absl::StatusOr<SlotLayout> SlotLayout::AsPlaced(const TensorDict& dict,
                                                int64_t size, const char* tag) {
  TDICT_ASSIGN_OR_RETURN(SlotLayout layout, Describe(dict));
  layout.size_ = size;
  layout.tag_ = tag;
  for (Item& item : layout.items_) {
    if (!IsLeaf(item.info)) continue;
    TDICT_ASSIGN_OR_RETURN(const Tensor leaf, dict.GetTensor(item.key));
    item.offset = leaf.byte_offset();
  }
  return layout;
}

absl::StatusOr<SlotDict> SlotLayout::Over(const Storage& slot) const {
  SlotDict result;
  result.view_.data = const_cast<std::byte*>(slot.data());
  result.view_.tag = tag_;
  // The dicts from the root down to the present item.
  std::vector<MemoryBackend*> path;
  for (const auto& [key, info, names, offset] : items_) {
    path.resize(key.size());
    if (IsLeaf(info)) {
      TDICT_ASSIGN_OR_RETURN(
          Tensor leaf,
          Annotate(Tensor::FromStorage(slot, info.dtype, info.shape, offset),
                   key));
      path.back()->Put(key.names().back(), std::move(leaf));
      continue;
    }
    auto level =
        std::make_shared<MemoryBackend>(info.shape, names, /*locked=*/true);
    if (key.empty()) {
      result.view_.dict = TensorDict(level);
    } else {
      path.back()->Put(key.names().back(), TensorDict(level));
    }
    path.push_back(level.get());
    result.levels_.push_back(std::move(level));
  }
  return result;
}

absl::Status SlotLayout::Expect(const SlotLayout& expected) {
  const bool is_struct = expected.tag_ != nullptr;
  absl::flat_hash_map<Key, const Item*> unmatched;
  for (const Item& item : items_) unmatched[item.key] = &item;
  for (const Item& wanted : expected.items_) {
    const auto found = unmatched.extract(wanted.key);
    if (!found) return Invalid("the stream has no key ", wanted.key);
    const Item& item = *found.mapped();
    if (!Alike(item.info, wanted.info)) {
      return Invalid(item.key, " is ", Summary(item.info),
                     " in the stream, but should be ", Summary(wanted.info));
    }
    if (is_struct && item.offset != wanted.offset) {
      return Invalid(item.key, " is at byte ", item.offset,
                     " of a message, but at byte ", wanted.offset,
                     " of the struct; expect its schema() to read it by key");
    }
  }
  for (const Item& item : items_) {
    if (unmatched.contains(item.key))
      return Invalid("the stream has the unexpected key ", item.key);
  }
  if (is_struct && expected.size_ > size_) {
    return Invalid("the struct has ", expected.size_,
                   " bytes, but a slot only ", size_);
  }
  tag_ = expected.tag_;
  return absl::OkStatus();
}

absl::Status FillSlot(const TensorDict& slot, const TensorDict& data,
                      Phase phase) {
  const MemoryBackend& level = *MemoryBackend::Of(slot);
  size_t count = 0;
  TDICT_RETURN_IF_ERROR(
      ForEachEntry(data, [&](const std::string& name, const Entry& from) {
        const Entry* to = level.Find(name, count++);
        if (to == nullptr)
          return Invalid("the stream has no key ", Quote(name));
        if (!Alike(from.Describe(), to->Describe())) {
          return Invalid(Quote(name), " is ", Summary(from.Describe()),
                         ", but the stream needs ", Summary(to->Describe()));
        }
        if (const auto* child = to->As<TensorDict>()) {
          const absl::Status status =
              FillSlot(*child, *from.As<TensorDict>(), phase);
          return status.ok() ? status : Annotate(status, Quote(name));
        }
        return phase == Phase::kCheck
                   ? absl::OkStatus()
                   : WriteChecked(*to->As<Tensor>(), *from.As<Tensor>());
      }));
  for (size_t i = 0; count < level.size() && i < level.size(); ++i) {
    if (!data.Contains(level.name(i)))
      return Invalid("the stream's key ", Quote(level.name(i)), " is missing");
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal
