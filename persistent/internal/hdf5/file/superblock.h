// The little that tdict reads of an HDF5 file without the library.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_FILE_SUPERBLOCK_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_FILE_SUPERBLOCK_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "tdict/base/internal/files/file.h"

namespace tdict::internal::h5 {

// Where the superblock starts, which is at 0 or after a user block. Absent if
// the file is not HDF5.
absl::StatusOr<std::optional<int64_t>> FindSuperblock(const File& file);

// What another program that has a file open, or died so, has marked it with.
// Only files in the format of HDF5 1.10 or later have such a mark.
enum class WriterMark : uint8_t { kNone, kWriter, kSwmrWriter };

absl::StatusOr<WriterMark> ReadWriterMark(const File& file);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_FILE_SUPERBLOCK_H_
