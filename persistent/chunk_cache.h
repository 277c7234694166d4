// Reading a row of a compressed dataset decodes its whole chunk. The chunks
// that were used last are kept in one cache for the whole process, so that
// windows and consecutive rows do not decode them again.

#ifndef TDICT_PERSISTENT_CHUNK_CACHE_H_
#define TDICT_PERSISTENT_CHUNK_CACHE_H_

#include <cstdint>

#include "tdict/base/internal/cxx20.h"

namespace tdict {

// The most memory that the cache takes, in bytes. The default is 64 MiB.
int64_t ChunkCacheBytes();

// Sets ChunkCacheBytes(), and frees what no longer fits. With 0 or less,
// nothing is kept. Thread-safe.
void SetChunkCacheBytes(int64_t bytes);

}  // namespace tdict

#endif  // TDICT_PERSISTENT_CHUNK_CACHE_H_
