#include "tdict/memmap/internal/replacement.h"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

namespace fs = std::filesystem;

std::string WorkPath(const fs::path& target) {
  std::string name = target.filename().string();
  constexpr size_t kLongest = NAME_MAX - 32;
  if (name.size() > kLongest) {
    name = absl::StrCat(
        name.substr(0, kLongest),
        absl::Hex(static_cast<uint32_t>(absl::ComputeCrc32c(name))));
  }
  return (target.parent_path() / absl::StrCat(".", name, ".tdict-save"))
      .string();
}

absl::Status RemoveTree(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  return error ? ErrnoError(error.value(), "remove", path) : absl::OkStatus();
}

absl::Status Rename(const std::string& from, const std::string& to) {
  return Perform("rename", to,
                 [&] { return rename(from.c_str(), to.c_str()); });
}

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

absl::Status SyncDirectory(const fs::path& path) {
  TDICT_ASSIGN_OR_RETURN(const File directory,
                         File::Open(path.string(), O_RDONLY | O_DIRECTORY));
  return directory.Sync();
}

absl::Status MakeDirectories(const fs::path& path, bool sync) {
  if (!absl::IsNotFound(Stat(path.string()).status())) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(MakeDirectories(path.parent_path(), sync));
  const int error =
      Attempt("make directory", [&] { return mkdir(path.c_str(), 0777); });
  if (error != 0 && error != EEXIST)
    return ErrnoError(error, "make directory", path.native());
  return sync ? SyncDirectory(path.parent_path()) : absl::OkStatus();
}

absl::Status Taken(const std::string& path) {
  return AlreadyExists(Printable(path),
                       " exists; to overwrite it, use IfExists::kReplace");
}

}  // namespace

Replacement::Replacement(std::string target, const Options& options)
    : target_(std::move(target)), work_(WorkPath(target_)), options_(options) {}

std::string Replacement::DisplacedPath(const std::string& target) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(target, error);
  return WorkPath(error ? fs::path(target) : resolved) + "/old";
}

absl::StatusOr<Replacement> Replacement::Begin(const fs::path& target,
                                               const Options& options) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(target));
  std::error_code error;
  fs::path resolved = fs::weakly_canonical(absolute, error);
  if (error) return ErrnoError(error.value(), "find", absolute);
  if (!resolved.has_filename()) resolved = resolved.parent_path();
  TDICT_RETURN_IF_ERROR(MakeDirectories(resolved.parent_path(), options.sync));

  Replacement replacement(resolved.string(), options);
  TDICT_RETURN_IF_ERROR(
      Annotate(replacement.Lock(), "saving ", Printable(absolute)));
  TDICT_RETURN_IF_ERROR(replacement.ClearLeftovers());
  const absl::StatusOr<FileInfo> old = Stat(replacement.target_);
  if (absl::IsNotFound(old.status())) return replacement;
  TDICT_RETURN_IF_ERROR(old.status());
  const bool directory = options.kind == Kind::kDirectory;
  if (directory ? !old->is_directory() : !old->is_regular()) {
    return AlreadyExists(Printable(absolute), " exists and is not a ",
                         directory ? "directory" : "regular file",
                         ", so it is never replaced");
  }
  replacement.replaces_ = !directory || !fs::is_empty(resolved, error);
  if (replacement.replaces_ && options.if_exists == IfExists::kFail)
    return Taken(absolute);
  return replacement;
}

absl::Status Replacement::Lock() {
  const std::string path = work_ + "/lock";
  while (true) {
    const int made =
        Attempt("make directory", [&] { return mkdir(work_.c_str(), 0777); });
    if (made != 0 && made != EEXIST)
      return ErrnoError(made, "make directory", work_);
    struct stat work{};
    if (made == EEXIST && lstat(work_.c_str(), &work) == 0 &&
        !S_ISDIR(work.st_mode))
      return ErrnoError(ENOTDIR, "use", work_);
    int fd = -1;
    const int opened = Attempt("create", [&] {
      return fd = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW,
                       0666);
    });
    // Another save has just finished, and removed the directory.
    if (opened == ENOENT && !Stat(work_).ok() &&
        Stat(fs::path(work_).parent_path().string()).ok())
      continue;
    if (opened == ENOENT && Stat(work_).ok()) continue;
    if (opened != 0) {
      rmdir(work_.c_str());
      return ErrnoError(opened, "create", path);
    }
    Fd lock(fd);
    // Where the file system has no locks, saves of one path must not overlap.
    while (flock(fd, LOCK_EX) != 0 && errno == EINTR) {
    }
    struct stat held{};
    struct stat named{};
    if (fstat(fd, &held) != 0) return ErrnoError(errno, "find", path);
    if (stat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino) {
      lock_ = std::move(lock);
      return absl::OkStatus();
    }
  }
}

absl::Status Replacement::ClearLeftovers() const {
  const std::string old = work_ + "/old";
  if (Stat(old).ok()) {
    // It may be the only copy. It goes only once the target is known to exist.
    if (!Stat(target_).ok()) {
      TDICT_RETURN_IF_ERROR(Rename(old, target_));
    } else {
      // Under this name, a half-removed tree is never taken for the old data.
      TDICT_RETURN_IF_ERROR(RemoveTree(staged_path()));
      TDICT_RETURN_IF_ERROR(Rename(old, staged_path()));
    }
  }
  return RemoveTree(staged_path());
}

Replacement::~Replacement() {
  if (!lock_.valid()) return;
  ClearLeftovers().IgnoreError();
  unlink((work_ + "/lock").c_str());
  // A forked child may hold the descriptor too, so closing it is not enough.
  flock(lock_.get(), LOCK_UN);
  lock_ = Fd();
  rmdir(work_.c_str());
}

absl::StatusOr<File> Replacement::CreateStaged() const {
  const std::string path = staged_path();
  const bool directory = options_.kind == Kind::kDirectory;
  if (directory)
    TDICT_RETURN_IF_ERROR(Perform("make directory", target_,
                                  [&] { return mkdir(path.c_str(), 0777); }));
  const int flags = O_CLOEXEC | (directory ? O_RDONLY | O_DIRECTORY
                                           : O_RDWR | O_CREAT | O_EXCL);
  int fd = -1;
  TDICT_RETURN_IF_ERROR(Perform(
      "create", target_, [&] { return fd = open(path.c_str(), flags, 0666); }));
  File staged(Fd(fd), target_);
  // Private data stays private. File systems without modes refuse, harmlessly.
  if (const absl::StatusOr<FileInfo> old = Stat(target_); old.ok())
    fchmod(fd, (old->mode & 07777) | (directory ? S_IRWXU : 0));
  return staged;
}

absl::Status Replacement::MoveToFreeName() const {
  // rename() itself refuses to put a directory over anything but an empty one.
  if (options_.kind == Kind::kDirectory) return Rename(staged_path(), target_);
  int error = RenameWith(RENAME_NOREPLACE, staged_path(), target_);
  if (IsUnsupported(error))
    error = Attempt(
        "link", [&] { return link(staged_path().c_str(), target_.c_str()); });
  if (IsUnsupported(error))
    return Stat(target_).ok() ? Taken(target_) : Rename(staged_path(), target_);
  if (error == EEXIST) return Taken(target_);
  return error == 0 ? absl::OkStatus() : ErrnoError(error, "rename", target_);
}

absl::Status Replacement::ExchangeDirectories() const {
  const int error = RenameWith(RENAME_EXCHANGE, staged_path(), target_);
  if (error == 0) return absl::OkStatus();
  if (!IsUnsupported(error)) return ErrnoError(error, "replace", target_);
  TDICT_RETURN_IF_ERROR(Rename(target_, work_ + "/old"));
  return Rename(staged_path(), target_);
}

absl::Status Replacement::Commit() {
  if (!replaces_) {
    TDICT_RETURN_IF_ERROR(MoveToFreeName());
  } else {
    TDICT_RETURN_IF_ERROR(options_.kind == Kind::kDirectory
                              ? ExchangeDirectories()
                              : Rename(staged_path(), target_));
  }
  return options_.sync ? SyncDirectory(fs::path(target_).parent_path())
                       : absl::OkStatus();
}

}  // namespace tdict::internal
