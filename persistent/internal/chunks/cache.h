// The decoded chunks that were used last, for the whole process. Thread-safe.

#ifndef TDICT_PERSISTENT_INTERNAL_CHUNKS_CACHE_H_
#define TDICT_PERSISTENT_INTERNAL_CHUNKS_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "tdict/tensor/storage.h"

namespace tdict::internal {

// A number that stands for the content of one array. An array that changes
// takes a new one, and its old chunks then age out of the cache.
int64_t NewContentId();

// A decoded chunk of that content, if it is kept.
std::optional<Storage> FindChunk(int64_t content, int64_t number);

// Keeps a copy of a chunk, if it fits. A chunk that is `unlikely` to be wanted
// soon displaces others only now and then. So a sample of data that is larger
// than the cache does not pay for copies that are never read.
void KeepChunk(int64_t content, int64_t number,
               absl::Span<const std::byte> bytes, bool unlikely);

// See persistent/chunk_cache.h.
int64_t ChunkCacheLimit();
void SetChunkCacheLimit(int64_t bytes);

}  // namespace tdict::internal

#endif  // TDICT_PERSISTENT_INTERNAL_CHUNKS_CACHE_H_
