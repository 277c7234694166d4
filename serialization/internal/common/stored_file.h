// What the readers of the single-file formats share.

#ifndef TDICT_SERIALIZATION_INTERNAL_COMMON_STORED_FILE_H_
#define TDICT_SERIALIZATION_INTERNAL_COMMON_STORED_FILE_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {

// The version of everything that tdict adds to other people's formats.
inline constexpr int64_t kExtensionVersion = 1;

// Refuses a version that a later release wrote.
absl::Status CheckExtensionVersion(const Value* version);

struct StoredFile {
  // Explains files that are commonly taken for data: empty ones, Git LFS
  // pointers, and the pickles of torch.save.
  static absl::StatusOr<StoredFile> Open(const std::filesystem::path& path,
                                         const OpenOptions& options);

  File file;
  Storage storage;
};

absl::Status IsTorchSave();

// A row-major view of `storage`. At an address that is not aligned it is a
// copy, which is refused if writes to it are meant to reach the file.
absl::StatusOr<Tensor> TensorAt(const Storage& storage, DType dtype,
                                const Shape& shape, int64_t offset);

// Makes `node` a leaf that is listed and not decoded.
void MakeOpaque(Node& node, std::string description,
                const std::optional<Tensor>& bytes = std::nullopt);

// Zeros that take no memory, in place of a tensor whose elements are not
// needed.
absl::StatusOr<Tensor> StandIn(DType dtype, const Shape& shape);

// A range of a file that belongs to one leaf.
struct Region {
  std::string_view name;
  int64_t begin;
  int64_t end;
};
absl::Status CheckDisjoint(std::vector<Region> regions);

// Rebuilds what a reader found, and returns the child at `options.subtree`.
absl::StatusOr<TensorDict> FinishOpening(Node root, const OpenOptions& options);

// Returns `result`, unless it has found no damage in data that would not open.
// `root` is what the reader found at `path`.
absl::StatusOr<Verification> Conclude(Verification result,
                                      absl::StatusOr<Node> root,
                                      std::string_view path);

template <typename T>
T LoadLittleEndian(std::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(value));
  return value;
}

template <typename T>
void AppendLittleEndian(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

// The checksums of a file that can be written in place. They are text of a
// fixed length, so they can be too: '+' if they hold or '-' if not, and then
// eight hex digits for each item.
class Ledger {
 public:
  static int64_t SizeFor(size_t items) {
    return 1 + 8 * static_cast<int64_t>(items);
  }
  static std::string Text(bool holds, absl::Span<const uint32_t> checksums);

  void Add(Key key, absl::Span<const std::byte> bytes) {
    items_.emplace_back(std::move(key), bytes);
  }

  // Where the text is in the file. Without this call, there is none.
  void Locate(const Storage& storage, int64_t offset, int64_t size);

  Verification Verify() const;
  absl::Status MarkStale(const File& file) const;
  absl::Status Seal(const File& file) const;

 private:
  bool IsComplete() const {
    return std::ssize(text_) == SizeFor(items_.size());
  }

  std::vector<std::pair<Key, absl::Span<const std::byte>>> items_;
  std::string_view text_;
  int64_t offset_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_COMMON_STORED_FILE_H_
