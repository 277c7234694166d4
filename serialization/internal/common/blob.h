// The one place that moves the bytes of a save, in parallel and in bounded
// memory.

#ifndef TDICT_SERIALIZATION_INTERNAL_COMMON_BLOB_H_
#define TDICT_SERIALIZATION_INTERNAL_COMMON_BLOB_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/serialization/options.h"
#include "tdict/tensordict/internal/tree/outline.h"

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

// Reports progress for a whole save. Thread-safe.
class Meter {
 public:
  Meter(const Progress& progress, int64_t total)
      : progress_(progress), total_(total) {}

  absl::Status Advance(int64_t bytes);

 private:
  const Progress& progress_;
  const int64_t total_;
  std::mutex mutex_;
  int64_t done_ = 0;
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

// Hands all the bytes to `sink`, from several threads, a few consecutive chunks
// at a time. Sets each crc32c if `checksums`.
absl::Status StreamBlobs(
    absl::Span<Blob> blobs, bool checksums, Meter& meter,
    absl::FunctionRef<absl::Status(absl::Span<const Chunk>)> sink);

// Writes each blob at its offset. Offsets ascend. Short gaps may be zeroed.
absl::Status WriteBlobs(const File& file, absl::Span<Blob> blobs,
                        bool checksums, Meter& meter);

// Builds a file with `write`, and gives it the name `path` atomically.
absl::Status SaveFile(const std::filesystem::path& path,
                      const SaveOptions& options,
                      absl::FunctionRef<absl::Status(const File&)> write);

// For the formats that cannot compress.
absl::Status CheckUncompressed(const SaveOptions& options,
                               std::string_view format);

// Outlines `dict`, and refuses what no format holds: text that is not UTF-8,
// quantized dtypes, and more than kMaxEntries.
absl::StatusOr<Node> OutlineToSave(const TensorDict& dict);

// "KEY cannot be saved in FORMAT: REASON".
absl::Status CannotHold(absl::Span<const std::string> key,
                        std::string_view format, std::string_view reason);

uint32_t Crc32c(absl::Span<const std::byte> bytes);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_COMMON_BLOB_H_
