// The system calls on files. They finish short and interrupted transfers, name
// the path in errors, and can be made to fail by a test.

#ifndef TDICT_BASE_INTERNAL_FILES_FILE_H_
#define TDICT_BASE_INTERNAL_FILES_FILE_H_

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

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file_id.h"

namespace tdict::internal {

struct FileInfo {
  FileId id;
  int64_t size = 0;
  mode_t mode = 0;
  // Nanoseconds, or zero where the file system does not record it. Tells a file
  // from a later one that was given its inode.
  int64_t birth_time = 0;
  int64_t modification_time = 0;  // Nanoseconds.
  int64_t allocated_size = 0;     // Less than `size` if the file has holes.
  int64_t links = 0;
  uid_t owner = 0;
  gid_t group = 0;
  // Known from Linux 5.8 on.
  bool is_mount_point = false;

  bool is_directory() const { return S_ISDIR(mode); }
  bool is_regular() const { return S_ISREG(mode); }
};

// Follows symbolic links.
absl::StatusOr<FileInfo> Stat(const std::string& path);
// Describes a symbolic link itself.
absl::StatusOr<FileInfo> StatLink(const std::string& path);
// Describes an open file, which messages call `name`.
absl::StatusOr<FileInfo> Stat(int fd, std::string_view name);

// Whether anything is at `path`. Not being able to tell is an error.
absl::StatusOr<bool> Exists(const std::string& path);

absl::Status MakeDirectory(const std::string& path);
absl::Status Rename(const std::string& from, const std::string& to);
absl::Status ChangeMode(const std::string& path, mode_t mode);
absl::Status RemoveFile(const std::string& path);
absl::Status RemoveEmptyDirectory(const std::string& path);
// Removes whatever is at `path`, read-only directories too. It is no error if
// nothing is there.
absl::Status RemoveTree(const std::string& path);
absl::Status SyncDirectory(const std::string& path);
absl::StatusOr<std::vector<std::string>> ListDirectory(const std::string& path);

// The present path of a file that was opened as `path`, and may have been
// renamed since. FailedPrecondition if it was replaced or deleted, so that what
// is written to it is lost. `proc_link` is its link under /proc/self.
absl::StatusOr<std::string> CurrentPath(const std::string& path, FileId id,
                                        const std::string& proc_link);

// `path` from the root, without trailing slashes. Links are not resolved.
absl::StatusOr<std::string> AbsolutePath(const std::filesystem::path& path);
// AbsolutePath(), with the links in the part that exists resolved.
absl::StatusOr<std::string> ResolvedPath(const std::filesystem::path& path);

// An open file or directory, and the path that messages call it by.
class File {
 public:
  File() = default;
  File(Fd fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}

  // Never blocks on a FIFO, and is not inherited across exec.
  static absl::StatusOr<File> Open(const std::string& path, int flags,
                                   mode_t mode = 0666);
  // A new file in `directory` that has no name.
  static absl::StatusOr<File> CreateUnnamed(const std::string& directory);
  // A new, empty file in memory, or Unimplemented where the kernel or a sandbox
  // allows none.
  static absl::StatusOr<File> CreateInMemory(std::string name);
  // A second descriptor for `fd`, which stays open.
  static absl::StatusOr<File> Duplicate(int fd, std::string path);

  // Methods with a `name` act within this directory.
  absl::StatusOr<File> OpenAt(const std::string& name, int flags) const;
  // False also if that cannot be told.
  bool Has(const std::string& name) const;
  absl::StatusOr<FileInfo> StatAt(const std::string& name) const;
  absl::Status MakeDirectoryAt(const std::string& name) const;
  absl::Status MakeLinkAt(const std::string& name,
                          const std::string& target) const;
  absl::Status RemoveAt(const std::string& name) const;
  absl::StatusOr<std::vector<std::string>> List() const;

  int fd() const { return fd_.get(); }
  const std::string& path() const { return path_; }

  absl::StatusOr<FileInfo> Stat() const;
  // See the function CurrentPath().
  absl::StatusOr<std::string> CurrentPath(FileId id) const;

  // flock(). Returns zero or the errno.
  int Lock(int operation) const;

  // DataLoss if the file ends first.
  absl::Status ReadAt(int64_t offset, absl::Span<std::byte> bytes) const;
  // Reads as if the file went on in zeros past its end.
  absl::Status ReadPadded(int64_t offset, absl::Span<std::byte> bytes) const;
  // All of the file. ResourceExhausted if it has more than `max_size` bytes.
  absl::StatusOr<std::string> ReadAll(int64_t max_size) const;
  absl::Status WriteAt(int64_t offset, absl::Span<const std::byte> bytes) const;
  // Consumes `pieces`.
  absl::Status WriteAt(int64_t offset, absl::Span<iovec> pieces) const;

  absl::Status Resize(int64_t size) const;

  // Fixes the size of a file from CreateInMemory(), for every process.
  absl::Status FixSize() const;
  // Gives a new file `size` zero bytes, with the space for them.
  absl::Status Reserve(int64_t size) const;

  // Takes the space for the holes of a sparse file, if the file system can.
  absl::Status FillHoles() const;

  // Starts writing to the disk, and does not wait.
  void StartSync() const;
  absl::Status Sync() const;

  // Network file systems report failed writes only here.
  absl::Status Close();

 private:
  // Returns how many bytes there were.
  absl::StatusOr<size_t> ReadUpTo(int64_t offset,
                                  absl::Span<std::byte> bytes) const;
  // fallocate(). Returns zero or the errno.
  int Allocate(int64_t size) const;

  Fd fd_;
  std::string path_;
};

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_FILES_FILE_H_
