// Zip framing. It is our own because leaves must be aligned, and mapped in
// place.

#ifndef TDICT_SERIALIZATION_INTERNAL_ZIP_ZIP_H_
#define TDICT_SERIALIZATION_INTERNAL_ZIP_ZIP_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/meter.h"
#include "tdict/serialization/verification.h"

namespace tdict::internal {

bool LooksLikeZip(std::string_view bytes);

class ZipReader {
 public:
  struct Member {
    std::string_view name;
    uint16_t flags = 0;
    uint16_t method = 0;
    uint32_t crc32 = 0;
    int64_t size = 0;
    int64_t stored_size = 0;
    int64_t offset = 0;  // Of the stored bytes.
  };

  // What becomes of a name that several members have.
  enum class Repeats : uint8_t { kRefuse, kTakeLast };

  // Refuses read-write access, and the zip files of torch.save.
  static absl::StatusOr<ZipReader> Open(const std::filesystem::path& path,
                                        const OpenOptions& options);
  static absl::StatusOr<ZipReader> Parse(Storage storage,
                                         const OpenOptions& options,
                                         Repeats repeats = Repeats::kRefuse);

  // The files, without the litter of macOS.
  const std::vector<Member>& members() const { return members_; }
  const Member* Find(std::string_view name) const;
  Access access() const { return access_; }

  // As uint8: a view if the member is stored, and otherwise inflated and
  // checked.
  absl::StatusOr<Tensor> Read(const Member& member);

  // Read(), for bytes that are dropped soon and so do not add up to the limit
  // on inflating. Thread-safe.
  absl::StatusOr<Tensor> ReadBriefly(const Member& member) const;

  // Whether Read() knows the member's method.
  static bool IsReadable(const Member& member);

  // The first `size` bytes of a readable member, or all of a shorter one. They
  // are not checked, and those of a damaged member are arbitrary.
  std::string Front(const Member& member, int64_t size) const;

  // Whether the member's bytes have its CRC-32.
  absl::StatusOr<bool> IsIntact(const Member& member) const;

  // What ZipWriter::Finish was given. Empty in another writer's file.
  absl::StatusOr<std::string_view> Note() const;
  // Whether there is a note, but the comment no longer points to it.
  bool HasLostNote() const;

 private:
  absl::Status ReadDirectory(int64_t offset, int64_t size, Repeats repeats);

  Storage storage_;
  Access access_ = Access::kReadOnly;
  int64_t inflation_limit_ = 0;
  int64_t inflated_ = 0;
  std::string_view comment_;
  bool has_gap_with_note_ = false;
  std::vector<Member> members_;
  absl::flat_hash_map<std::string_view, size_t> positions_;
};

class ZipWriter {
 public:
  // `file` is new and empty. It, `options` and `meter` must outlive the writer.
  ZipWriter(const File& file, const SaveOptions& options, Meter& meter)
      : file_(file), options_(options), meter_(meter) {}

  // Sets the CRC-32C of each blob. Stored members start at multiples of 64.
  absl::Status Add(absl::Span<const std::string> names, absl::Span<Blob> blobs,
                   Compression compression);

  // `note` goes between the members and the directory, where zip readers do not
  // look, and the file's comment points to it.
  absl::Status Finish(std::string_view note = "");

 private:
  absl::Status AddStored(absl::Span<const std::string> names,
                         absl::Span<Blob> blobs);
  absl::Status AddDeflated(absl::Span<const std::string> names,
                           absl::Span<Blob> blobs);
  absl::Status WriteHeader(const ZipReader::Member& member,
                           int64_t header_offset);

  const File& file_;
  const SaveOptions& options_;
  Meter& meter_;
  int64_t end_ = 0;
  int64_t count_ = 0;
  std::string directory_;
};

// The fixed parts of the format, for the reader and the writer.
namespace zip {
inline constexpr std::string_view kLocalHeader = "PK\3\4";
inline constexpr std::string_view kDirectoryHeader = "PK\1\2";
inline constexpr std::string_view kEnd = "PK\5\6";
inline constexpr std::string_view kEnd64 = "PK\6\6";
inline constexpr std::string_view kEnd64Locator = "PK\6\7";
inline constexpr int64_t kLocalHeaderSize = 30;
inline constexpr uint16_t kStored = 0;
inline constexpr uint16_t kDeflated = 8;
inline constexpr uint16_t kZip64Field = 1;
inline constexpr uint32_t kInZip64 = 0xffffffff;
inline constexpr std::string_view kNotePrefix = "tdict ";
}  // namespace zip

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_ZIP_ZIP_H_
