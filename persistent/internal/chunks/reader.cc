#include "tdict/persistent/internal/chunks/reader.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/persistent/internal/chunks/cache.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

int64_t ThreadsFor(const Chunking& chunking, int64_t chunks) {
  // Decoding a byte takes about as long as copying this many.
  const int64_t cost = chunking.codecs.empty() ? 1 : 16;
  // Each thread holds two chunks.
  constexpr int64_t kMostBytes = int64_t{128} << 20;
  if (chunks <= kParallelBytes / cost / chunking.bytes()) return 1;
  return std::clamp<int64_t>(kMostBytes / chunking.bytes(), 1,
                             std::min<int64_t>(ThreadLimit(), chunks));
}

void CopyOut(const Chunking& chunking, const ChunkPart& part,
             const std::byte* chunk) {
  part.box.Gather(part.target, chunk, chunking.shape, chunking.item_size);
}

absl::Status ReadPart(const Chunking& chunking, const ChunkPart& part,
                      const ChunkSource& source, bool scattered,
                      ChunkDecoder& decoder) {
  TDICT_ASSIGN_OR_RETURN(const std::optional<StoredChunk> stored,
                         source.read(part, decoder));
  if (!stored) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const absl::Span<const std::byte> chunk,
                         decoder.Decode(*stored));
  CopyOut(chunking, part, chunk.data());
  // Whoever took all of a chunk is not coming back for the rest.
  if (source.content && part.box.count != chunking.shape)
    KeepChunk(*source.content, part.number, chunk, scattered);
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadChunks(const Chunking& chunking, const ChunkGrid& grid,
                        const ChunkSource& source) {
  // The cached chunks go first, before new ones can displace them.
  std::vector<int64_t> missed;
  ChunkPart looked_up;
  for (int64_t i = 0; i < grid.size(); ++i) {
    std::optional<Storage> cached;
    if (source.content) {
      grid.Find(i, looked_up);
      cached = FindChunk(*source.content, looked_up.number);
    }
    cached ? CopyOut(chunking, looked_up, cached->data()) : missed.push_back(i);
  }
  if (missed.empty()) return absl::OkStatus();

  std::atomic<size_t> next = 0;
  const auto work = [&](int64_t /*thread*/) {
    ChunkDecoder decoder(chunking);
    ChunkPart part;
    for (size_t i = next++; i < missed.size(); i = next++) {
      grid.Find(missed[i], part);
      const absl::Status status =
          ReadPart(chunking, part, source, grid.is_scattered(), decoder);
      if (status.ok()) continue;
      next = missed.size();
      return grid.Blame(part, status);
    }
    return absl::OkStatus();
  };
  return ParallelTry(
      source.threaded ? ThreadsFor(chunking, std::ssize(missed)) : 1, work);
}

}  // namespace tdict::internal
