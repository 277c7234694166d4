// The hook by which a test fails a system call, and the calls on a descriptor
// that need no path.

#ifndef TDICT_BASE_INTERNAL_FILES_DESCRIPTOR_H_
#define TDICT_BASE_INTERNAL_FILES_DESCRIPTOR_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// Called before each system call on a file, except the closing of a descriptor
// that is dropped. A result other than zero is the errno with which that call
// then fails.
using FaultHook = int (*)(std::string_view operation);
void SetFaultHook(FaultHook hook);

// Runs a system call that returns -1 on failure, again if it is interrupted.
// Returns zero or the errno.
int Attempt(std::string_view operation, absl::FunctionRef<int64_t()> call);

// Runs a call as Attempt() does. Its error says "cannot OPERATION PATH".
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

// Keeps `fd` from programs that this one starts. Returns zero or the errno.
int SetCloseOnExec(int fd);

// Whether `fd` is a file in memory that no process can make shorter.
bool CannotShrink(int fd);

// Opens the file of `fd` anew for reading and writing, whether or not it has a
// name. The result has locks of its own. Allocates only for an error.
absl::StatusOr<Fd> Reopen(int fd, std::string_view name);

// Takes a lock of `type`, F_RDLCK or F_WRLCK, on `count` bytes from `first`, or
// on all from there if `count` is 0. It lasts until every copy of `fd` is
// closed. Does not wait. Returns zero or the errno, which is EAGAIN if another
// lock is in the way.
int LockBytes(int fd, int16_t type, int64_t first, int64_t count);

// Whether the byte is locked through another opening of the file. True also if
// that cannot be told.
bool IsByteLocked(int fd, int64_t position);

// Writes all of `bytes` at the position of `fd`, which may be a pipe or socket.
absl::Status WriteStream(int fd, absl::Span<const std::byte> bytes);

// Fills `bytes` from the position of `fd`, which may be a pipe or socket.
// Returns DataLoss if the stream ends first.
absl::Status ReadStream(int fd, absl::Span<std::byte> bytes);

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_FILES_DESCRIPTOR_H_
