// Reads any part of an array that is stored in chunks, whatever stores them.

#ifndef TDICT_PERSISTENT_INTERNAL_CHUNKS_READER_H_
#define TDICT_PERSISTENT_INTERNAL_CHUNKS_READER_H_

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/persistent/internal/chunks/codecs.h"
#include "tdict/persistent/internal/chunks/grid.h"

namespace tdict::internal {

// Where the chunks of an array come from.
struct ChunkSource {
  // Gives the stored bytes of a part's chunk, which it may put in the decoder's
  // Room(). If there are none, it fills the part's target itself.
  absl::FunctionRef<absl::StatusOr<std::optional<StoredChunk>>(
      const ChunkPart& part, ChunkDecoder& decoder)>
      read;
  // Whether `read` may be called from other threads.
  bool threaded = false;
  // From NewContentId(). Without it, the cache is not used.
  std::optional<int64_t> content;
};

// Fills the target of `grid`, and decodes each chunk at most once. An error
// names the rows of its chunk.
absl::Status ReadChunks(const Chunking& chunking, const ChunkGrid& grid,
                        const ChunkSource& source);

}  // namespace tdict::internal

#endif  // TDICT_PERSISTENT_INTERNAL_CHUNKS_READER_H_
