// The one place that moves the bytes of a save, in parallel and in bounded
// memory.

#ifndef TDICT_SERIALIZATION_INTERNAL_COMMON_BLOB_H_
#define TDICT_SERIALIZATION_INTERNAL_COMMON_BLOB_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/serialization/internal/common/meter.h"
#include "tdict/tensordict/internal/tree/array.h"

namespace tdict::internal {

// A run of bytes to store: the row-major elements of some arrays, end to end.
struct Blob {
  Blob() = default;
  explicit Blob(Array array) { Add(std::move(array)); }
  static absl::StatusOr<Blob> OfText(std::string_view text);

  void Add(Array array);

  absl::InlinedVector<Array, 1> parts;
  int64_t size = 0;
  int64_t offset = 0;  // In its file.
  uint32_t crc32c = 0;
};

int64_t TotalSize(absl::Span<const Blob> blobs);

// Part of a blob, ready to write.
struct Chunk {
  size_t blob;
  int64_t offset;  // Within the blob.
  absl::Span<const std::byte> bytes;
};

// A blob that is one array in memory, of at most this size, arrives as one
// chunk.
inline constexpr int64_t kChunkBytes = int64_t{4} << 20;

enum class Delivery : uint8_t {
  // From several threads at once.
  kParallel,
  // From the caller's thread, with the chunks of each blob in order.
  kInOrder,
};

// Hands all the bytes to `sink`, a few consecutive chunks at a time. Sets each
// crc32c if `checksums`.
absl::Status StreamBlobs(
    absl::Span<Blob> blobs, bool checksums, Meter& meter,
    absl::FunctionRef<absl::Status(absl::Span<const Chunk>)> sink,
    Delivery delivery = Delivery::kParallel);

// Writes each blob at its offset. Offsets ascend. Short gaps may be zeroed.
absl::Status WriteBlobs(const File& file, absl::Span<Blob> blobs,
                        bool checksums, Meter& meter);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_COMMON_BLOB_H_
