#include "tdict/memmap/internal/file.h"

#include <dirent.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

std::atomic<FaultHook> fault_hook = nullptr;

absl::StatusOr<FileInfo> PlainStatOf(int directory, const char* name, int flags,
                                     std::string_view path) {
  struct stat found{};
  if (TEMP_FAILURE_RETRY(fstatat(directory, name, &found, flags)) != 0)
    return ErrnoError(errno, "find", path);
  return FileInfo{.id = {.device = found.st_dev, .inode = found.st_ino},
                  .size = found.st_size,
                  .mode = found.st_mode};
}

absl::StatusOr<FileInfo> StatOf(int directory, const char* name, int flags,
                                std::string_view path) {
  struct statx found{};
  if (TEMP_FAILURE_RETRY(statx(directory, name, flags,
                               STATX_BASIC_STATS | STATX_BTIME, &found)) != 0) {
    // A sandbox that does not know statx() may say EPERM.
    if (errno == ENOSYS || errno == EPERM)
      return PlainStatOf(directory, name, flags, path);
    return ErrnoError(errno, "find", path);
  }
  const bool has_birth = (found.stx_mask & STATX_BTIME) != 0;
  const uint64_t birth =
      static_cast<uint64_t>(found.stx_btime.tv_sec) * 1'000'000'000 +
      found.stx_btime.tv_nsec;
  return FileInfo{
      .id = {.device = makedev(found.stx_dev_major, found.stx_dev_minor),
             .inode = found.stx_ino},
      .size = static_cast<int64_t>(found.stx_size),
      .mode = found.stx_mode,
      .birth_time = has_birth ? static_cast<int64_t>(birth) : 0};
}

// A system call would stop there, and act on another path.
absl::Status CheckNoNul(std::string_view path) {
  if (!absl::StrContains(path, '\0')) return absl::OkStatus();
  return Invalid("the path ", Quote(path), " has a NUL character");
}

absl::StatusOr<File> OpenFrom(int directory, const std::string& name, int flags,
                              std::string path) {
  TDICT_RETURN_IF_ERROR(CheckNoNul(path));
  int fd = -1;
  TDICT_RETURN_IF_ERROR(
      Perform((flags & O_CREAT) != 0 ? "create" : "open", path, [&] {
        fd = openat(directory, name.c_str(), flags | O_CLOEXEC | O_NONBLOCK,
                    0666);
        // A FIFO never says this. It means that a file server has a lease on
        // the file, and has now been told to give it up.
        if (fd < 0 && errno == EWOULDBLOCK)
          fd = openat(directory, name.c_str(), flags | O_CLOEXEC, 0666);
        return fd;
      }));
  return File(Fd(fd), std::move(path));
}

}  // namespace

void SetFaultHook(FaultHook hook) { fault_hook = hook; }

int Attempt(std::string_view operation, absl::FunctionRef<int64_t()> call) {
  if (const FaultHook hook = fault_hook) {
    if (const int injected = hook(operation)) return injected;
  }
  while (call() < 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

absl::Status Perform(std::string_view operation, std::string_view path,
                     absl::FunctionRef<int64_t()> call) {
  const int error = Attempt(operation, call);
  return error == 0 ? absl::OkStatus() : ErrnoError(error, operation, path);
}

Fd::~Fd() {
  if (fd_ >= 0) close(fd_);
}

absl::StatusOr<FileInfo> Stat(const std::string& path) {
  return StatOf(AT_FDCWD, path.c_str(), 0, path);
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

absl::StatusOr<File> File::Open(const std::string& path, int flags) {
  return OpenFrom(AT_FDCWD, path, flags, path);
}

absl::StatusOr<File> File::OpenAt(const std::string& name, int flags) const {
  return OpenFrom(fd(), name, flags, absl::StrCat(path_, "/", name));
}

absl::StatusOr<FileInfo> File::StatAt(const std::string& name) const {
  return StatOf(fd(), name.c_str(), 0, absl::StrCat(path_, "/", name));
}

absl::Status File::MakeDirectoryAt(const std::string& name) const {
  return Perform("make directory", absl::StrCat(path_, "/", name),
                 [&] { return mkdirat(fd(), name.c_str(), 0777); });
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
  while (true) {
    errno = 0;
    const dirent* entry = readdir(directory);
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) return ErrnoError(errno, "list", path_);
  return names;
}

absl::StatusOr<FileInfo> File::Stat() const {
  return StatOf(fd(), "", AT_EMPTY_PATH, path_);
}

absl::Status File::ReadAt(int64_t offset, absl::Span<std::byte> bytes) const {
  while (!bytes.empty()) {
    ssize_t done = 0;
    TDICT_RETURN_IF_ERROR(Perform("read", path_, [&] {
      return done = pread(fd(), bytes.data(), bytes.size(), offset);
    }));
    if (done == 0)
      return DataLoss(Printable(path_), " ends at byte ", offset,
                      "; the file was cut short");
    bytes.remove_prefix(done);
    offset += done;
  }
  return absl::OkStatus();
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

absl::Status File::Reserve(int64_t size) const {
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

absl::Status CheckNotLfsPointer(std::string_view front, std::string_view path) {
  if (!front.starts_with("version https://git-lfs.")) return absl::OkStatus();
  return DataLoss(Printable(path),
                  " is a Git LFS pointer, not the data; run `git lfs pull`");
}

}  // namespace tdict::internal
