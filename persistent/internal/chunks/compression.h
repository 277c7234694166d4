// The compression libraries, behind one call. A host may build without zstd,
// LZ4 or Blosc.

#ifndef TDICT_PERSISTENT_INTERNAL_CHUNKS_COMPRESSION_H_
#define TDICT_PERSISTENT_INTERNAL_CHUNKS_COMPRESSION_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// One step of the encoding of a chunk.
enum class Codec : uint8_t {
  // Deflate, in zlib's framing.
  kZlib,
  // Deflate, in gzip's framing.
  kGzip,
  kLzf,
  kZstd,
  // LZ4 blocks, in the framing of HDF5's filter.
  kLz4,
  // A chunk of Blosc 1.
  kBlosc,
  // The rest do not compress, and Decompressor does not take them.

  // The first bytes of all the items, then their second bytes, and so on.
  kShuffle,
  // The bytes, and then their checksum as HDF5 computes it.
  kFletcher32,
  // The bytes, and then their CRC-32C.
  kCrc32c,
  // Each word with its highest byte first.
  kBigEndian,
};

// Whether this build has the library for `codec`.
bool IsBuiltIn(Codec codec);

// Keeps the libraries' working memory between calls. For one thread.
class Decompressor {
 public:
  // Returns the size of the result, DataLoss if `from` is damaged, and
  // OutOfRange if `to` is too short. Whatever size `from` claims, this takes no
  // more memory than a few times that of `to`.
  absl::StatusOr<size_t> Run(Codec codec, absl::Span<const std::byte> from,
                             absl::Span<std::byte> to);

 private:
  // One for each library, made when it is first needed.
  std::shared_ptr<void> zlib_;
  std::shared_ptr<void> zstd_;
  std::shared_ptr<void> blosc_;
};

// Each of these returns the size of the result, or 0 if it does not fit in
// `to`. A zstd frame gets a checksum.
size_t CompressLzf(absl::Span<const std::byte> from, absl::Span<std::byte> to);
size_t CompressZstd(absl::Span<const std::byte> from, absl::Span<std::byte> to,
                    int level);

}  // namespace tdict::internal

#endif  // TDICT_PERSISTENT_INTERNAL_CHUNKS_COMPRESSION_H_
