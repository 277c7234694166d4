// Decodes the chunks of an array.

#ifndef TDICT_PERSISTENT_INTERNAL_CHUNKS_CODECS_H_
#define TDICT_PERSISTENT_INTERNAL_CHUNKS_CODECS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/persistent/internal/chunks/compression.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensor/storage.h"

namespace tdict::internal {

// How an array is cut into chunks, and how each is encoded.
struct Chunking {
  int64_t bytes() const { return Product(shape) * item_size; }

  Shape shape;  // Of one chunk.
  int64_t item_size = 0;
  // In the order of writing. At most one of them compresses.
  std::vector<Codec> codecs;
  int64_t shuffled_size = 1;  // Of the items that Codec::kShuffle takes apart.
  int64_t word_size = 1;      // For Codec::kBigEndian.
};

// A chunk as it is in the file.
struct StoredChunk {
  absl::Span<const std::byte> bytes;
  // Bit i is set if the writer left out codec i for this chunk.
  uint32_t skipped = 0;
};

// Undoes Codec::kCrc32c. Returns DataLoss if the checksum differs.
absl::StatusOr<absl::Span<const std::byte>> WithoutCrc32c(
    absl::Span<const std::byte> bytes);

// Decodes the chunks of one array, with buffers for one thread.
class ChunkDecoder {
 public:
  // `chunking` must outlive the decoder.
  explicit ChunkDecoder(const Chunking& chunking) : chunking_(chunking) {}

  // Memory for the caller to read `size` stored bytes into. Returns DataLoss if
  // no chunk can be that long.
  absl::StatusOr<absl::Span<std::byte>> Room(uint64_t size);

  // The elements, which last until the next call. Returns DataLoss if the chunk
  // is damaged.
  absl::StatusOr<absl::Span<const std::byte>> Decode(StoredChunk stored);

 private:
  // Memory that does not hold what the previous call gave.
  absl::StatusOr<absl::Span<std::byte>> NextBuffer(int64_t size);
  absl::StatusOr<absl::Span<const std::byte>> Undo(
      Codec codec, absl::Span<const std::byte> bytes);

  const Chunking& chunking_;
  std::array<Storage, 2> buffers_;
  Decompressor decompressor_;
};

}  // namespace tdict::internal

#endif  // TDICT_PERSISTENT_INTERNAL_CHUNKS_CODECS_H_
