#include "tdict/base/internal/files/file.h"

#include <dirent.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/status_macros.h"
#include "tdict/base/internal/text.h"

namespace tdict::internal {
namespace {

int64_t Nanoseconds(int64_t seconds, int64_t nanoseconds) {
  return static_cast<int64_t>(static_cast<uint64_t>(seconds) * 1'000'000'000 +
                              nanoseconds);
}

constexpr int64_t kBlockSize = 512;

absl::StatusOr<FileInfo> PlainStatOf(int directory, const char* name, int flags,
                                     std::string_view path) {
  struct stat found{};
  TDICT_RETURN_IF_ERROR(Perform(
      "find", path, [&] { return fstatat(directory, name, &found, flags); }));
  return FileInfo{.id = {.device = found.st_dev, .inode = found.st_ino},
                  .size = found.st_size,
                  .mode = found.st_mode,
                  .modification_time =
                      Nanoseconds(found.st_mtim.tv_sec, found.st_mtim.tv_nsec),
                  .allocated_size = found.st_blocks * kBlockSize,
                  .links = static_cast<int64_t>(found.st_nlink),
                  .owner = found.st_uid,
                  .group = found.st_gid};
}

absl::StatusOr<FileInfo> StatOf(int directory, const char* name, int flags,
                                std::string_view path) {
  // STATX_ATTR_MOUNT_ROOT, which older headers lack.
  constexpr uint64_t kMountRoot = 0x2000;
  struct statx found{};
  const int error = Attempt("find", [&] {
    return statx(directory, name, flags, STATX_BASIC_STATS | STATX_BTIME,
                 &found);
  });
  // A sandbox that does not know statx() may say EPERM.
  if (error == ENOSYS || error == EPERM)
    return PlainStatOf(directory, name, flags, path);
  if (error != 0) return ErrnoError(error, "find", path);
  const bool has_birth = (found.stx_mask & STATX_BTIME) != 0;
  return FileInfo{
      .id = {.device = makedev(found.stx_dev_major, found.stx_dev_minor),
             .inode = found.stx_ino},
      .size = static_cast<int64_t>(found.stx_size),
      .mode = found.stx_mode,
      .birth_time = has_birth ? Nanoseconds(found.stx_btime.tv_sec,
                                            found.stx_btime.tv_nsec)
                              : 0,
      .modification_time =
          Nanoseconds(found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec),
      .allocated_size = static_cast<int64_t>(found.stx_blocks) * kBlockSize,
      .links = found.stx_nlink,
      .owner = found.stx_uid,
      .group = found.stx_gid,
      .is_mount_point = (found.stx_attributes & kMountRoot) != 0};
}

// Whether it is where NFS, FUSE or a save keeps a file on its way out.
bool IsDiscarded(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name.starts_with(".nfs") || name.starts_with(".fuse_hidden") ||
         absl::StrContains(path, ".tdict-save/");
}

// A system call would stop there, and act on another path.
absl::Status CheckNoNul(std::string_view path) {
  if (!absl::StrContains(path, '\0')) return absl::OkStatus();
  return Invalid("the path ", Quote(path), " has a NUL character");
}

absl::StatusOr<File> OpenFrom(int directory, const std::string& name, int flags,
                              mode_t mode, std::string path) {
  TDICT_RETURN_IF_ERROR(CheckNoNul(path));
  int fd = -1;
  TDICT_RETURN_IF_ERROR(
      Perform((flags & O_CREAT) != 0 ? "create" : "open", path, [&] {
        fd = openat(directory, name.c_str(), flags | O_CLOEXEC | O_NONBLOCK,
                    mode);
        // A FIFO never says this. It means that a file server has a lease on
        // the file, and has now been told to give it up.
        if (fd < 0 && errno == EWOULDBLOCK)
          fd = openat(directory, name.c_str(), flags | O_CLOEXEC, mode);
        return fd;
      }));
  return File(Fd(fd), std::move(path));
}

}  // namespace

absl::StatusOr<FileInfo> Stat(const std::string& path) {
  return StatOf(AT_FDCWD, path.c_str(), 0, path);
}

absl::StatusOr<FileInfo> StatLink(const std::string& path) {
  return StatOf(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, path);
}

absl::StatusOr<FileInfo> Stat(int fd, std::string_view name) {
  return StatOf(fd, "", AT_EMPTY_PATH, name);
}

absl::StatusOr<bool> Exists(const std::string& path) {
  absl::Status status = StatLink(path).status();
  if (status.ok() || absl::IsNotFound(status)) return status.ok();
  return status;
}

absl::Status MakeDirectory(const std::string& path) {
  return Perform("make directory", path,
                 [&] { return mkdir(path.c_str(), 0777); });
}

absl::Status Rename(const std::string& from, const std::string& to) {
  return Perform("rename", to,
                 [&] { return rename(from.c_str(), to.c_str()); });
}

absl::Status ChangeMode(const std::string& path, mode_t mode) {
  return Perform("change the mode of", path,
                 [&] { return chmod(path.c_str(), mode); });
}

absl::Status RemoveFile(const std::string& path) {
  return Perform("remove", path, [&] { return unlink(path.c_str()); });
}

absl::Status RemoveEmptyDirectory(const std::string& path) {
  return Perform("remove", path, [&] { return rmdir(path.c_str()); });
}

absl::Status RemoveTree(const std::string& path) {
  const int error = Attempt("remove", [&] { return unlink(path.c_str()); });
  if (error == 0 || error == ENOENT) return absl::OkStatus();
  if (error != EISDIR) return ErrnoError(error, "remove", path);
  Attempt("change mode", [&] { return chmod(path.c_str(), S_IRWXU); });
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         ListDirectory(path));
  absl::Status status;
  for (const std::string& name : names)
    status.Update(RemoveTree(absl::StrCat(path, "/", name)));
  return status.ok() ? RemoveEmptyDirectory(path) : status;
}

absl::Status SyncDirectory(const std::string& path) {
  TDICT_ASSIGN_OR_RETURN(const File directory,
                         File::Open(path, O_RDONLY | O_DIRECTORY));
  return directory.Sync();
}

absl::StatusOr<std::vector<std::string>> ListDirectory(
    const std::string& path) {
  TDICT_ASSIGN_OR_RETURN(const File directory,
                         File::Open(path, O_RDONLY | O_DIRECTORY));
  return directory.List();
}

absl::StatusOr<std::string> CurrentPath(const std::string& path, FileId id,
                                        const std::string& proc_link) {
  const absl::StatusOr<FileInfo> named = Stat(path);
  // A process that has given up its rights cannot tell.
  if (named.ok() ? named->id == id : absl::IsPermissionDenied(named.status()))
    return path;
  if (!named.ok() && !absl::IsNotFound(named.status())) return named.status();
  std::string now(PATH_MAX, '\0');
  ssize_t size = 0;
  const int error = Attempt("find", [&] {
    return size = readlink(proc_link.c_str(), now.data(), now.size());
  });
  if (error != 0 && !named.ok()) return path;
  now.resize(error == 0 ? size : 0);
  if (!IsDiscarded(now) && Stat(now).value_or(FileInfo()).id == id) return now;
  return Precondition(Printable(path), " was ",
                      named.ok() ? "replaced" : "deleted",
                      " after it was opened, so what is written to it is lost; "
                      "open it again");
}

absl::StatusOr<std::string> AbsolutePath(const std::filesystem::path& path) {
  if (path.empty()) return Invalid("the path is empty");
  TDICT_RETURN_IF_ERROR(CheckNoNul(path.native()));
  std::error_code error;
  std::string absolute = std::filesystem::absolute(path, error).string();
  if (error) return ErrnoError(error.value(), "find", path.native());
  while (absolute.size() > 1 && absolute.back() == '/') absolute.pop_back();
  return absolute;
}

absl::StatusOr<std::string> ResolvedPath(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(path));
  std::filesystem::path resolved;
  TDICT_RETURN_IF_ERROR(Perform("find", absolute, [&] {
    std::error_code error;
    resolved = std::filesystem::weakly_canonical(absolute, error);
    errno = error.value();
    return error ? -1 : 0;
  }));
  return AbsolutePath(resolved);
}

absl::StatusOr<File> File::Open(const std::string& path, int flags,
                                mode_t mode) {
  return OpenFrom(AT_FDCWD, path, flags, mode, path);
}

absl::StatusOr<File> File::CreateUnnamed(const std::string& directory) {
  int fd = -1;
  const int error = Attempt("create a file in", [&] {
    return fd = open(directory.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
  });
  if (error == 0) return File(Fd(fd), directory);
  if (error == ENOSPC) return ErrnoError(error, "create a file in", directory);
  // NFS, for one, lacks O_TMPFILE.
  std::string path = directory + "/.tdict-XXXXXX";
  TDICT_RETURN_IF_ERROR(Perform("create a file in", directory, [&] {
    return fd = mkostemp(path.data(), O_CLOEXEC);
  }));
  RemoveFile(path).IgnoreError();
  return File(Fd(fd), path);
}

absl::StatusOr<File> File::CreateInMemory(std::string name) {
  int fd = -1;
  const int error = Attempt("memfd_create", [&] {
    return fd = memfd_create("tdict", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  });
  if (error == ENOSYS || error == EPERM || error == EINVAL)
    return Unimplemented("memfd_create() is not available");
  if (error != 0) return ErrnoError(error, "create", name);
  return File(Fd(fd), std::move(name));
}

absl::StatusOr<File> File::Duplicate(int fd, std::string path) {
  int copy = -1;
  TDICT_RETURN_IF_ERROR(Perform("duplicate the descriptor of", path, [&] {
    return copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  }));
  return File(Fd(copy), std::move(path));
}

absl::StatusOr<File> File::OpenAt(const std::string& name, int flags) const {
  return OpenFrom(fd(), name, flags, 0666, absl::StrCat(path_, "/", name));
}

bool File::Has(const std::string& name) const {
  return Attempt("find",
                 [&] { return faccessat(fd(), name.c_str(), F_OK, 0); }) == 0;
}

absl::StatusOr<FileInfo> File::StatAt(const std::string& name) const {
  return StatOf(fd(), name.c_str(), 0, absl::StrCat(path_, "/", name));
}

absl::Status File::MakeDirectoryAt(const std::string& name) const {
  return Perform("make directory", absl::StrCat(path_, "/", name),
                 [&] { return mkdirat(fd(), name.c_str(), 0777); });
}

absl::Status File::MakeLinkAt(const std::string& name,
                              const std::string& target) const {
  return Perform("link", absl::StrCat(path_, "/", name),
                 [&] { return symlinkat(target.c_str(), fd(), name.c_str()); });
}

absl::Status File::RemoveAt(const std::string& name) const {
  return Perform("remove", absl::StrCat(path_, "/", name),
                 [&] { return unlinkat(fd(), name.c_str(), 0); });
}

absl::StatusOr<std::vector<std::string>> File::List() const {
  // A descriptor of its own, because reading a directory moves its position.
  TDICT_ASSIGN_OR_RETURN(File copy, OpenAt(".", O_RDONLY | O_DIRECTORY));
  DIR* const directory = fdopendir(copy.fd());
  if (directory == nullptr) return ErrnoError(errno, "list", path_);
  copy.fd_.Release();
  const absl::Cleanup closer = [&] { closedir(directory); };
  std::vector<std::string> names;
  TDICT_RETURN_IF_ERROR(Perform("list", path_, [&] {
    while (true) {
      errno = 0;
      const dirent* entry = readdir(directory);
      if (entry == nullptr) return errno == 0 ? 0 : -1;
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
    }
  }));
  return names;
}

absl::StatusOr<FileInfo> File::Stat() const {
  return internal::Stat(fd(), path_);
}

absl::StatusOr<std::string> File::CurrentPath(FileId id) const {
  return internal::CurrentPath(path_, id, absl::StrCat("/proc/self/fd/", fd()));
}

int File::Lock(int operation) const {
  return Attempt(operation == LOCK_UN ? "unlock" : "lock",
                 [&] { return flock(fd(), operation); });
}

absl::StatusOr<size_t> File::ReadUpTo(int64_t offset,
                                      absl::Span<std::byte> bytes) const {
  size_t count = 0;
  for (ssize_t done = 1; done > 0 && count < bytes.size(); count += done) {
    TDICT_RETURN_IF_ERROR(Perform("read", path_, [&] {
      return done = pread(fd(), &bytes[count], bytes.size() - count,
                          offset + static_cast<int64_t>(count));
    }));
  }
  return count;
}

absl::Status File::ReadAt(int64_t offset, absl::Span<std::byte> bytes) const {
  TDICT_ASSIGN_OR_RETURN(const size_t count, ReadUpTo(offset, bytes));
  if (count == bytes.size()) return absl::OkStatus();
  return DataLoss(Printable(path_), " ends at byte ", offset + count,
                  "; the file was cut short");
}

absl::Status File::ReadPadded(int64_t offset,
                              absl::Span<std::byte> bytes) const {
  TDICT_ASSIGN_OR_RETURN(const size_t count, ReadUpTo(offset, bytes));
  std::ranges::fill(bytes.subspan(count), std::byte{0});
  return absl::OkStatus();
}

absl::StatusOr<std::string> File::ReadAll(int64_t max_size) const {
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, Stat());
  if (info.size > max_size)
    return Exhausted(Printable(path_), " has ", info.size,
                     " bytes; the limit is ", max_size);
  std::string text(info.size, '\0');
  TDICT_RETURN_IF_ERROR(
      ReadAt(0, {reinterpret_cast<std::byte*>(text.data()), text.size()}));
  return text;
}

absl::Status File::WriteAt(int64_t offset,
                           absl::Span<const std::byte> bytes) const {
  iovec piece{.iov_base = const_cast<std::byte*>(bytes.data()),
              .iov_len = bytes.size()};
  return WriteAt(offset, absl::MakeSpan(&piece, 1));
}

absl::Status File::WriteAt(int64_t offset, absl::Span<iovec> pieces) const {
  while (true) {
    while (!pieces.empty() && pieces[0].iov_len == 0) pieces.remove_prefix(1);
    if (pieces.empty()) return absl::OkStatus();
    const int count =
        static_cast<int>(std::min<size_t>(pieces.size(), IOV_MAX));
    ssize_t done = 0;
    const int error = Attempt("write", [&] {
      return done = pwritev(fd(), pieces.data(), count, offset);
    });
    if (error != 0 || done == 0) {
      size_t left = 0;
      for (const iovec& piece : pieces) left += piece.iov_len;
      return ErrnoError(error != 0 ? error : EIO,
                        absl::StrCat("write ", left, " bytes to"), path_);
    }
    offset += done;
    for (iovec* piece = pieces.data(); done > 0; ++piece) {
      const size_t used = std::min<size_t>(done, piece->iov_len);
      piece->iov_base = static_cast<std::byte*>(piece->iov_base) + used;
      piece->iov_len -= used;
      done -= static_cast<ssize_t>(used);
    }
  }
}

absl::Status File::Resize(int64_t size) const {
  return Perform("resize", path_, [&] { return ftruncate(fd(), size); });
}

int File::Allocate(int64_t size) const {
  // Some kernels undo an interrupted fallocate() of shared memory. Under a
  // profiler's timer a large one would never finish, so the step shrinks.
  constexpr int64_t kSmallestStep = 4096;
  int error = 0;
  for (int64_t at = 0, step = size; at < size && error == 0; at += step) {
    step = std::min(step, size - at);
    error = Attempt("reserve", [&] {
      const int result = fallocate(fd(), 0, at, step);
      if (result != 0 && errno == EINTR && step > kSmallestStep) step /= 2;
      return result;
    });
  }
  return error;
}

absl::Status File::FillHoles() const {
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, Stat());
  const int error = info.allocated_size < info.size ? Allocate(info.size) : 0;
  if (error == 0 || error == EOPNOTSUPP || error == ENOSYS)
    return absl::OkStatus();
  return ErrnoError(error, absl::StrCat("reserve ", info.size, " bytes for"),
                    path_);
}

absl::Status File::FixSize() const {
  return Perform("seal", path_, [&] {
    return fcntl(fd(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
  });
}

absl::Status File::Reserve(int64_t size) const {
  const int error = Allocate(size);
  if (error == 0) return absl::OkStatus();
  if (error != EOPNOTSUPP && error != ENOSYS)
    return ErrnoError(error, absl::StrCat("reserve ", size, " bytes for"),
                      path_);
  // Without fallocate, only writing takes the space.
  const std::vector<std::byte> zeros(size_t{1} << 20);
  for (int64_t at = 0; at < size; at += std::ssize(zeros)) {
    TDICT_RETURN_IF_ERROR(
        WriteAt(at, absl::MakeConstSpan(zeros).subspan(0, size - at)));
  }
  return absl::OkStatus();
}

void File::StartSync() const {
  Attempt("start sync",
          [&] { return sync_file_range(fd(), 0, 0, SYNC_FILE_RANGE_WRITE); });
}

absl::Status File::Sync() const {
  const int error = Attempt("sync", [&] { return fsync(fd()); });
  // Some file systems have nothing to sync for a directory, and say EINVAL.
  return error == 0 || error == EINVAL ? absl::OkStatus()
                                       : ErrnoError(error, "sync", path_);
}

absl::Status File::Close() {
  // Linux frees the descriptor even when interrupted, so it is never closed
  // twice.
  return Perform("close", path_,
                 [&] { return fd_.valid() ? close(fd_.Release()) : 0; });
}

}  // namespace tdict::internal
