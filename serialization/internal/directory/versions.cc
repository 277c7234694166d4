#include "tdict/serialization/internal/directory/versions.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/directory/disk_tree.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

// The directory at `path`, or the old one that a save has set aside and not yet
// replaced.
absl::StatusOr<File> OpenRoot(const std::string& path) {
  absl::StatusOr<File> root = File::Open(path, O_RDONLY | O_DIRECTORY);
  if (!absl::IsNotFound(root.status())) return root;
  if (absl::StatusOr<File> old =
          File::Open(PathLock::DisplacedPath(path), O_RDONLY | O_DIRECTORY);
      old.ok())
    return old;
  return File::Open(path, O_RDONLY | O_DIRECTORY);
}

}  // namespace

absl::Status ReadOneVersion(
    const std::filesystem::path& path, const MapOptions& options,
    absl::FunctionRef<absl::Status(std::unique_ptr<Folder>)> read) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(path));
  constexpr int kAttempts = 100;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    TDICT_ASSIGN_OR_RETURN(const File root, OpenRoot(absolute));
    TDICT_ASSIGN_OR_RETURN(const FileInfo before, root.Stat());
    // `root` stays open, so that its inode cannot pass to a later version.
    TDICT_ASSIGN_OR_RETURN(File copy, File::Duplicate(root.fd(), root.path()));
    absl::Status status =
        read(std::make_unique<DiskFolder>(std::move(copy), options));
    if (const absl::StatusOr<FileInfo> after = Stat(root.path());
        after.ok() && after->id == before.id)
      return status;
  }
  return absl::AbortedError(absl::StrCat(Printable(absolute), " was replaced ",
                                         kAttempts,
                                         " times while it was being opened"));
}

absl::StatusOr<PathLock> TakeTurn(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(path));
  absl::StatusOr<PathLock> turn = PathLock::Take(absolute, {});
  // That the directory is missing says more than that its lock is.
  if (!turn.ok()) TDICT_RETURN_IF_ERROR(OpenRoot(absolute).status());
  return turn;
}

}  // namespace tdict::internal
