// Decodes the chunks of an array.

#ifndef TDICT_PERSISTENT_INTERNAL_CHUNKS_CODECS_H_
#define TDICT_PERSISTENT_INTERNAL_CHUNKS_CODECS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/types/span.h"
#include "libdeflate.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// One step of the encoding of a chunk.
enum class Codec : uint8_t {
  // Deflate, in zlib's framing.
  kZlib,
  kLzf,
  // The first bytes of all the items, then their second bytes, and so on.
  kShuffle,
};

// A chunk as it is in the file.
struct StoredChunk {
  size_t size = 0;
  // Bit i is set if the writer left out codec i for this chunk.
  uint32_t skipped = 0;
};

// Decodes chunks of one size, with buffers for one thread.
class ChunkDecoder {
 public:
  // `codecs` are in the order of writing, and must outlive the decoder.
  ChunkDecoder(absl::Span<const Codec> codecs, size_t chunk_bytes,
               size_t item_size);

  // Where the caller puts the stored bytes before each Decode(). Empty if there
  // was no memory.
  absl::Span<std::byte> room();

  // The elements, which last until room() is used again, or null if the chunk
  // is damaged.
  const std::byte* Decode(StoredChunk stored);

 private:
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would be zeroed.
  using Buffer = std::unique_ptr<std::byte[]>;

  // Decodes `size` bytes of `current_` into a whole chunk in `spare_`.
  bool Undo(Codec codec, size_t size);

  absl::Span<const Codec> codecs_;
  size_t chunk_bytes_;
  size_t item_size_;
  size_t capacity_;
  Buffer current_;
  Buffer spare_;
  std::unique_ptr<libdeflate_decompressor,
                  decltype(&libdeflate_free_decompressor)>
      inflater_;
};

// Decompresses LZF, and returns the size of the result. Zero if `from` is
// damaged, and -1 if `to` is too small.
int64_t DecompressLzf(absl::Span<const std::byte> from,
                      absl::Span<std::byte> to);

}  // namespace tdict::internal

#endif  // TDICT_PERSISTENT_INTERNAL_CHUNKS_CODECS_H_
