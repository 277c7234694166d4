// The system calls on files. They finish short and interrupted transfers, name
// the path in errors, and can be made to fail by a test.

#ifndef TDICT_MEMMAP_INTERNAL_FILE_H_
#define TDICT_MEMMAP_INTERNAL_FILE_H_

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/backing.h"

namespace tdict::internal {

// Called before each operation that changes a file system. A result other than
// zero is the errno with which that operation then fails.
using FaultHook = int (*)(std::string_view operation);
void SetFaultHook(FaultHook hook);

// Runs a system call that returns -1 on failure, again if it is interrupted.
// Returns zero or the errno.
int Attempt(std::string_view operation, absl::FunctionRef<int64_t()> call);

// Likewise, with an error that says "cannot OPERATION PATH".
absl::Status Perform(std::string_view operation, std::string_view path,
                     absl::FunctionRef<int64_t()> call);

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.Release()) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

struct FileInfo {
  FileId id;
  int64_t size = 0;
  mode_t mode = 0;
  // Nanoseconds, or zero where the file system does not record it. Tells a file
  // from a later one that was given its inode.
  int64_t birth_time = 0;

  bool is_directory() const { return S_ISDIR(mode); }
  bool is_regular() const { return S_ISREG(mode); }
};

// Follows symbolic links.
absl::StatusOr<FileInfo> Stat(const std::string& path);

// `path` from the root, without trailing slashes. Links are not resolved.
absl::StatusOr<std::string> AbsolutePath(const std::filesystem::path& path);

// An open file or directory, and the path that messages call it by.
class File {
 public:
  File() = default;
  File(Fd fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}

  // Never blocks on a FIFO, and is not inherited across exec.
  static absl::StatusOr<File> Open(const std::string& path, int flags);

  // These four take a name within this directory.
  absl::StatusOr<File> OpenAt(const std::string& name, int flags) const;
  absl::StatusOr<FileInfo> StatAt(const std::string& name) const;
  absl::Status MakeDirectoryAt(const std::string& name) const;
  absl::Status RemoveAt(const std::string& name) const;
  absl::StatusOr<std::vector<std::string>> List() const;

  int fd() const { return fd_.get(); }
  const std::string& path() const { return path_; }

  absl::StatusOr<FileInfo> Stat() const;

  // DataLoss if the file ends first.
  absl::Status ReadAt(int64_t offset, absl::Span<std::byte> bytes) const;
  absl::Status WriteAt(int64_t offset, absl::Span<const std::byte> bytes) const;
  // Consumes `pieces`.
  absl::Status WriteAt(int64_t offset, absl::Span<iovec> pieces) const;

  absl::Status Resize(int64_t size) const;

  // Gives a new file `size` zero bytes, with the space for them.
  absl::Status Reserve(int64_t size) const;

  absl::Status Sync() const;

  // Network file systems report failed writes only here.
  absl::Status Close();

 private:
  Fd fd_;
  std::string path_;
};

// DataLoss, with a message that says so, if `front` starts a Git LFS pointer.
absl::Status CheckNotLfsPointer(std::string_view front, std::string_view path);

}  // namespace tdict::internal

#endif  // TDICT_MEMMAP_INTERNAL_FILE_H_
