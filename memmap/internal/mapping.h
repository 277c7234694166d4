// The backing of a storage that is mapped from a file or a handler.

#ifndef TDICT_MEMMAP_INTERNAL_MAPPING_H_
#define TDICT_MEMMAP_INTERNAL_MAPPING_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/memmap/handler.h"
#include "tdict/memmap/map_options.h"

namespace tdict::internal {

// Always starts at byte 0 of what it maps. `data` is null if `size` is 0.
struct Mapping final : Backing {
  explicit Mapping(Access access);
  ~Mapping() override;

  // One of these two is set, unless the mapping is private.
  std::optional<Handler> handler;
  std::string path;  // Absolute.

  int64_t birth_time = 0;  // See FileInfo.
};

// Null unless the storage is mapped.
const Mapping* MappingOf(const Storage& storage);

// Refuses a mapping whose file has been replaced or deleted.
absl::Status CheckStillNamed(const Mapping& mapping);

// Waits until `pages`, which start on a page of `mapping`, are on disk. Refuses
// a mapping whose file has been replaced or deleted.
absl::Status FlushPages(const Mapping& mapping, absl::Span<std::byte> pages);

// Passes `advice`, such as MADV_RANDOM, to the kernel. `pages` start on a page.
absl::Status AdvisePages(absl::Span<std::byte> pages, int advice);

// Maps all of `file` for reading. Unlike LoadFile(), it never reads the file
// instead when the mapping is refused.
absl::StatusOr<Storage> MapWhole(const File& file);

// The first `size` bytes of a regular file that `info` describes, and that has
// at least as many. `file` must have been opened by its absolute path, with
// OpenFlags(options.access). The result holds no descriptor.
absl::StatusOr<Storage> LoadFile(const File& file, const FileInfo& info,
                                 int64_t size, const MapOptions& options);

// Opens `path` and loads all of it.
absl::StatusOr<Storage> LoadFile(const std::filesystem::path& path,
                                 const MapOptions& options);

// Maps the bytes of a shared mapping once more, copy-on-write. An error if its
// path no longer names its file.
absl::StatusOr<Storage> MapAgainPrivately(const Mapping& mapping);

// A copy-on-write result does not keep the descriptor.
absl::StatusOr<Storage> LoadHandler(const Handler& handler, Access access);

inline int OpenFlags(Access access) {
  return access == Access::kReadWrite ? O_RDWR : O_RDONLY;
}

// Refuses anything but a regular file.
absl::StatusOr<FileInfo> StatRegular(const File& file);

}  // namespace tdict::internal

#endif  // TDICT_MEMMAP_INTERNAL_MAPPING_H_
