#include "tdict/persistent/internal/chunks/cache.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/random.h"

namespace tdict::internal {
namespace {

using ChunkId = std::pair<int64_t, int64_t>;

std::atomic<int64_t> limit = int64_t{64} << 20;

// With the memory that keeps track of it.
int64_t CostOf(int64_t size) { return size + 256; }

struct Cache {
  using Recent = std::list<std::pair<ChunkId, Storage>>;

  void Trim() {
    for (; bytes > limit; recent.pop_back()) {
      bytes -= CostOf(recent.back().second.size());
      places.erase(recent.back().first);
    }
  }

  std::mutex mutex;
  Recent recent;  // The last used first.
  absl::flat_hash_map<ChunkId, Recent::iterator> places;
  int64_t bytes = 0;
  Random random{0};
};

Cache& TheCache() {
  static Cache* const cache = [] {
    // A forked child starts afresh if a thread that it lacks was in the cache.
    pthread_atfork(nullptr, nullptr, [] {
      if (!std::unique_lock(cache->mutex, std::try_to_lock))
        std::construct_at(cache);
    });
    return new Cache;
  }();
  return *cache;
}

// Made before main, so that no fork can find it half made.
[[maybe_unused]] const Cache& early_cache = TheCache();

}  // namespace

int64_t NewContentId() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

std::optional<Storage> FindChunk(int64_t content, int64_t number) {
  Cache& cache = TheCache();
  const std::scoped_lock lock(cache.mutex);
  const auto found = cache.places.find({content, number});
  if (found == cache.places.end()) return std::nullopt;
  cache.recent.splice(cache.recent.begin(), cache.recent, found->second);
  return found->second->second;
}

void KeepChunk(int64_t content, int64_t number,
               absl::Span<const std::byte> bytes, bool unlikely) {
  constexpr int64_t kOdds = 8;
  Cache& cache = TheCache();
  const int64_t cost = CostOf(std::ssize(bytes));
  std::unique_lock lock(cache.mutex);
  if (cost > limit ||
      (unlikely && cost > limit - cache.bytes && cache.random.Below(kOdds) > 0))
    return;
  lock.unlock();
  absl::StatusOr<Storage> copy = Storage::Empty(std::ssize(bytes));
  if (!copy.ok()) return;
  std::ranges::copy(bytes, copy->MutableBytes()->begin());
  lock.lock();
  const auto [place, is_new] = cache.places.try_emplace({content, number});
  if (!is_new) return;
  place->second = cache.recent.emplace(cache.recent.begin(), place->first,
                                       *std::move(copy));
  cache.bytes += cost;
  cache.Trim();
}

int64_t ChunkCacheLimit() { return limit; }

void SetChunkCacheLimit(int64_t bytes) {
  Cache& cache = TheCache();
  const std::scoped_lock lock(cache.mutex);
  limit = std::max<int64_t>(bytes, 0);
  cache.Trim();
}

}  // namespace tdict::internal
