#include "tdict/serialization/internal/wire/wire_cache.h"

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

absl::StatusOr<Storage> RegionCache::FindOrMap(
    FileId file, int64_t size, Access access,
    absl::FunctionRef<absl::StatusOr<Storage>()> map) {
  const Identity identity(file.device, file.inode, size, access);
  const std::scoped_lock lock(mutex_);
  const bool came_before = seen_.contains(identity);
  WeakStorage& slot = Slot(identity);
  std::optional<Storage> storage = slot.Lock();
  if (!storage) {
    TDICT_ASSIGN_OR_RETURN(storage, map());
    // A file that could only be read is a snapshot, and must be read again.
    if (!storage->is_shared()) return *std::move(storage);
    slot = WeakStorage(*storage);
  }
  if (came_before) RetainLocked(*storage);
  return *std::move(storage);
}

void RegionCache::Remember(const Storage& storage) {
  const FileId file = storage.backing()->file;
  const std::scoped_lock lock(mutex_);
  Slot({file.device, file.inode, storage.size(), storage.access()}) =
      WeakStorage(storage);
}

WeakStorage& RegionCache::Slot(const Identity& identity) {
  if (seen_.size() >= sweep_at_) {
    absl::erase_if(seen_,
                   [](const auto& item) { return item.second.expired(); });
    sweep_at_ = 2 * seen_.size() + 8 * kMaxRetained;
  }
  return seen_[identity];
}

void RegionCache::Retain(const Storage& storage) {
  const std::scoped_lock lock(mutex_);
  RetainLocked(storage);
}

bool RegionCache::Retains(const Storage& storage) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(
      retained_, [&](const Storage& other) { return other.Is(storage); });
}

void RegionCache::RetainLocked(const Storage& storage) {
  if (storage.size() == 0 || storage.size() > retained_limit_) return;
  const auto held =
      std::find_if(retained_.begin(), retained_.end(),
                   [&](const Storage& other) { return other.Is(storage); });
  if (held != retained_.end()) {
    std::rotate(held, held + 1, retained_.end());
    return;
  }
  retained_.push_back(storage);
  retained_bytes_ += storage.size();
  while (retained_.size() > kMaxRetained || retained_bytes_ > retained_limit_) {
    retained_bytes_ -= retained_.front().size();
    retained_.pop_front();
    ++evictions_;
  }
}

}  // namespace tdict::internal
