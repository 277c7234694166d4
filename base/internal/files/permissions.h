#ifndef TDICT_BASE_INTERNAL_FILES_PERMISSIONS_H_
#define TDICT_BASE_INTERNAL_FILES_PERMISSIONS_H_

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/base/internal/files/file.h"

namespace tdict::internal {

// Who may use a file: its owner, group, mode and extended attributes, access
// control lists among them.
class Permissions {
 public:
  // NotFound for a symbolic link, whose permissions mean nothing.
  static absl::StatusOr<Permissions> Of(const std::string& path);

  // Adds and removes bits of the mode.
  Permissions With(mode_t added, mode_t removed = 0) const;

  // Gives them to `file`, as far as this process and the file system are able.
  void ApplyTo(const File& file) const;

 private:
  FileInfo info_;
  std::vector<std::pair<std::string, std::string>> attributes_;
};

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_FILES_PERMISSIONS_H_
