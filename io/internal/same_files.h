#ifndef TDICT_IO_INTERNAL_SAME_FILES_H_
#define TDICT_IO_INTERNAL_SAME_FILES_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/files/file.h"

namespace tdict::internal {

// Notices that one of the files of a concatenation, which are opened again and
// again, no longer holds what was joined. Thread-safe.
class SameFiles {
 public:
  // Notes what is at each path now. Unless `written`, which says that the
  // concatenation itself changes them, a change in place counts too.
  SameFiles(std::vector<std::filesystem::path> paths, bool written);

  // Call it after opening the file at `position`.
  absl::Status Check(int64_t position) const;

 private:
  struct Version {
    FileInfo file;
    FileInfo meta;  // Of a directory, which Python rewrites in place.
  };

  static absl::StatusOr<Version> VersionOf(const std::filesystem::path& path);

  std::vector<std::filesystem::path> paths_;
  bool written_;
  // Absent for a file that was not there yet.
  std::vector<std::optional<Version>> versions_;
};

}  // namespace tdict::internal

#endif  // TDICT_IO_INTERNAL_SAME_FILES_H_
