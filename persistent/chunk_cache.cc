#include "tdict/persistent/chunk_cache.h"

#include <cstdint>

#include "tdict/persistent/internal/chunks/cache.h"

namespace tdict {

int64_t ChunkCacheBytes() { return internal::ChunkCacheLimit(); }

void SetChunkCacheBytes(int64_t bytes) { internal::SetChunkCacheLimit(bytes); }

}  // namespace tdict
