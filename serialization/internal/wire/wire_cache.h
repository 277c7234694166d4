// Spares a receiver from mapping a region that it already has.

#ifndef TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_CACHE_H_
#define TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_CACHE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tdict/tensor/internal/backing.h"
#include "tdict/tensor/storage.h"

namespace tdict::internal {

// Refers weakly to every region that it has seen. It also keeps alive a few of
// those that came more than once, so a region that is used once is still freed
// with its last tensor. Thread-safe.
class RegionCache {
 public:
  // Each cached shared-memory region keeps one file descriptor open.
  static constexpr size_t kMaxRetained = 32;

  explicit RegionCache(int64_t retained_bytes)
      : retained_limit_(retained_bytes) {}

  // The mapping of the first `size` bytes of `file`. Calls `map` if none is
  // alive.
  absl::StatusOr<Storage> FindOrMap(
      FileId file, int64_t size, Access access,
      absl::FunctionRef<absl::StatusOr<Storage>()> map);

  // Notes a shared storage that was sent, and so may come back.
  void Remember(const Storage& storage);

  // Notes that a storage from FindOrMap() has come again.
  void Retain(const Storage& storage);
  // Whether this cache keeps `storage` alive.
  bool Retains(const Storage& storage);
  // How many storages it has stopped keeping alive.
  int64_t evictions() const { return evictions_; }

 private:
  // While a mapping is alive, no other file can have its inode.
  using Identity = std::tuple<uint64_t, uint64_t, int64_t, Access>;

  // Needs the mutex.
  WeakStorage& Slot(const Identity& identity);
  // Needs the mutex.
  void RetainLocked(const Storage& storage);

  const int64_t retained_limit_;
  std::mutex mutex_;
  absl::flat_hash_map<Identity, WeakStorage> seen_;
  size_t sweep_at_ = 0;
  std::deque<Storage> retained_;  // The most recently used is last.
  int64_t retained_bytes_ = 0;
  std::atomic<int64_t> evictions_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_CACHE_H_
