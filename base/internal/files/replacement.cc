#include "tdict/base/internal/files/replacement.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/status_macros.h"
#include "tdict/base/internal/text.h"

namespace tdict::internal {
namespace {

namespace fs = std::filesystem;

int RenameWith(unsigned flag, const std::string& from, const std::string& to) {
  return Attempt("renameat2", [&] {
    return renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flag);
  });
}

bool IsUnsupported(int error) {
  // EPERM comes from sandboxes, and from link() where there are no hard links.
  // If it is a true refusal, the fallback meets it too.
  return error == EINVAL || error == ENOSYS || error == EOPNOTSUPP ||
         error == EPERM;
}

absl::Status Taken(const std::string& path) {
  return AlreadyExists(Printable(path),
                       " exists; to overwrite it, use IfExists::kReplace");
}

}  // namespace

absl::StatusOr<Replacement> Replacement::Begin(const fs::path& target,
                                               const Options& options) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(target));
  TDICT_ASSIGN_OR_RETURN(
      PathLock lock,
      Annotate(PathLock::Take(absolute, {.make_parents = true,
                                         .sync = options.sync,
                                         .nested = options.nested}),
               "saving ", Printable(absolute)));
  Replacement replacement(std::move(lock), options);
  TDICT_RETURN_IF_ERROR(replacement.Inspect(absolute));
  return replacement;
}

absl::Status Replacement::Inspect(const std::string& name) {
  const absl::StatusOr<FileInfo> old = Stat(target());
  if (absl::IsNotFound(old.status())) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(old.status());
  const bool directory = options_.kind == Kind::kDirectory;
  if (directory ? !old->is_directory() : !old->is_regular()) {
    return AlreadyExists(Printable(name), " exists and is not a ",
                         directory ? "directory" : "regular file",
                         ", so it is never replaced");
  }
  TDICT_ASSIGN_OR_RETURN(const bool empty, directory ? IsEmpty() : false);
  replaces_ = !empty;
  if (replaces_ && !options_.replace) return Taken(name);
  if (replaces_ && (old->is_mount_point || lock_.is_inside())) {
    return Precondition(
        "cannot replace ", Printable(name), " in one step, because ",
        old->is_mount_point ? "it is a mount point" : "its parent is read-only",
        directory ? "; save to a path inside it, or empty it first"
                  : "; mount its directory instead");
  }
  TDICT_ASSIGN_OR_RETURN(permissions_, Permissions::Of(target()));
  return absl::OkStatus();
}

absl::StatusOr<bool> Replacement::IsEmpty() const {
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         ListDirectory(target()));
  return std::ranges::all_of(names, [&](const std::string& name) {
    return lock_.is_inside() && (name == ".tdict-save" || name == "lost+found");
  });
}

absl::StatusOr<File> Replacement::CreateStaged() const {
  const std::string path = staged_path();
  const bool directory = options_.kind == Kind::kDirectory;
  if (directory)
    TDICT_RETURN_IF_ERROR(Perform("make directory", target(),
                                  [&] { return mkdir(path.c_str(), 0777); }));
  const int flags = O_CLOEXEC | (directory ? O_RDONLY | O_DIRECTORY
                                           : O_RDWR | O_CREAT | O_EXCL);
  int fd = -1;
  TDICT_RETURN_IF_ERROR(Perform("create", target(), [&] {
    return fd = open(path.c_str(), flags, 0666);
  }));
  File staged(Fd(fd), target());
  // The files in a directory may be private, so it is closed until they are.
  if (permissions_)
    (directory ? permissions_->With(S_IRWXU, S_IRWXG | S_IRWXO) : *permissions_)
        .ApplyTo(staged);
  return staged;
}

absl::Status Replacement::MoveEntries(std::string_view last_entry) const {
  TDICT_ASSIGN_OR_RETURN(const bool empty, IsEmpty());
  if (!empty) return Taken(target());
  TDICT_ASSIGN_OR_RETURN(std::vector<std::string> names,
                         ListDirectory(staged_path()));
  std::partition(names.begin(), names.end(),
                 [&](const std::string& name) { return name != last_entry; });
  // With this list, a later turn can take back what was moved.
  TDICT_ASSIGN_OR_RETURN(const File list,
                         File::Open(lock_.names_path(), O_WRONLY | O_CREAT));
  TDICT_RETURN_IF_ERROR(list.WriteAt(0, BytesOf(absl::StrJoin(names, "/"))));
  if (options_.sync) TDICT_RETURN_IF_ERROR(list.Sync());
  for (const std::string& name : names) {
    if (options_.sync && name == names.back())
      TDICT_RETURN_IF_ERROR(SyncDirectory(target()));
    TDICT_RETURN_IF_ERROR(Rename(absl::StrCat(staged_path(), "/", name),
                                 absl::StrCat(target(), "/", name)));
  }
  return options_.sync ? SyncDirectory(target()) : absl::OkStatus();
}

absl::Status Replacement::MoveToFreeName() const {
  // rename() itself refuses to put a directory over anything but an empty one.
  if (options_.kind == Kind::kDirectory) return Rename(staged_path(), target());
  int error = RenameWith(RENAME_NOREPLACE, staged_path(), target());
  if (IsUnsupported(error))
    error = Attempt(
        "link", [&] { return link(staged_path().c_str(), target().c_str()); });
  if (IsUnsupported(error))
    return Stat(target()).ok() ? Taken(target())
                               : Rename(staged_path(), target());
  if (error == EEXIST) return Taken(target());
  return error == 0 ? absl::OkStatus() : ErrnoError(error, "rename", target());
}

absl::Status Replacement::ExchangeDirectories() const {
  const int error = RenameWith(RENAME_EXCHANGE, staged_path(), target());
  if (error == 0) return absl::OkStatus();
  if (!IsUnsupported(error)) return ErrnoError(error, "replace", target());
  TDICT_RETURN_IF_ERROR(Rename(target(), lock_.displaced_path()));
  return Rename(staged_path(), target());
}

absl::Status Replacement::Commit(std::string_view last_entry) {
  if (lock_.is_inside()) return MoveEntries(last_entry);
  if (permissions_ && options_.kind == Kind::kDirectory) {
    TDICT_ASSIGN_OR_RETURN(const File staged,
                           File::Open(staged_path(), O_RDONLY | O_DIRECTORY));
    // Moving a directory to another parent takes the right to write to it.
    permissions_->With(S_IRWXU).ApplyTo(staged);
  }
  if (!replaces_) {
    TDICT_RETURN_IF_ERROR(MoveToFreeName());
  } else {
    TDICT_RETURN_IF_ERROR(options_.kind == Kind::kDirectory
                              ? ExchangeDirectories()
                              : Rename(staged_path(), target()));
  }
  return options_.sync ? SyncDirectory(fs::path(target()).parent_path())
                       : absl::OkStatus();
}

}  // namespace tdict::internal
