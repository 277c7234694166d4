#include "tdict/base/internal/files/descriptor.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/status_macros.h"

namespace tdict::internal {
namespace {

std::atomic<FaultHook> fault_hook = nullptr;

// Runs one read() or write(). If `fd` does not block, waits for the poll()
// `event`, since giving up would leave the stream in the middle of a storage.
ssize_t WhenReady(int fd, int16_t event, absl::FunctionRef<ssize_t()> call) {
  while (true) {
    const ssize_t done = call();
    if (done >= 0 || errno != EAGAIN) return done;
    // On a socket that does block, EAGAIN is the caller's own timeout.
    if ((fcntl(fd, F_GETFL) & O_NONBLOCK) == 0) return done;
    pollfd watched{.fd = fd, .events = event};
    if (poll(&watched, 1, -1) < 0) return -1;
  }
}

flock LockOn(int16_t type, int64_t first, int64_t count) {
  flock lock{};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = first;
  lock.l_len = count;
  return lock;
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

int SetCloseOnExec(int fd) {
  return Attempt("set flags", [&] { return fcntl(fd, F_SETFD, FD_CLOEXEC); });
}

bool CannotShrink(int fd) {
  int seals = 0;
  return Attempt("find seals",
                 [&] { return seals = fcntl(fd, F_GET_SEALS); }) == 0 &&
         (seals & F_SEAL_SHRINK) != 0;
}

absl::StatusOr<Fd> Reopen(int fd, std::string_view name) {
  std::array<char, 32> path{};
  absl::SNPrintF(path.data(), path.size(), "/proc/self/fd/%d", fd);
  int copy = -1;
  TDICT_RETURN_IF_ERROR(Perform("reopen through /proc", name, [&] {
    return copy = open(path.data(), O_RDWR | O_CLOEXEC);
  }));
  return Fd(copy);
}

int LockBytes(int fd, int16_t type, int64_t first, int64_t count) {
  flock lock = LockOn(type, first, count);
  const int error =
      Attempt("lock", [&] { return fcntl(fd, F_OFD_SETLK, &lock); });
  return error == EACCES ? EAGAIN : error;
}

bool IsByteLocked(int fd, int64_t position) {
  flock lock = LockOn(F_WRLCK, position, 1);
  return Attempt("find lock", [&] { return fcntl(fd, F_OFD_GETLK, &lock); }) !=
             0 ||
         lock.l_type != F_UNLCK;
}

absl::Status WriteStream(int fd, absl::Span<const std::byte> bytes) {
  while (!bytes.empty()) {
    ssize_t done = 0;
    TDICT_RETURN_IF_ERROR(Perform("write", "the descriptor", [&] {
      return done = WhenReady(fd, POLLOUT, [&] {
               return write(fd, bytes.data(), bytes.size());
             });
    }));
    bytes.remove_prefix(done);
  }
  return absl::OkStatus();
}

absl::Status ReadStream(int fd, absl::Span<std::byte> bytes) {
  for (absl::Span<std::byte> rest = bytes; !rest.empty();) {
    ssize_t done = 0;
    TDICT_RETURN_IF_ERROR(Perform("read", "the descriptor", [&] {
      return done = WhenReady(fd, POLLIN, [&] {
               return read(fd, rest.data(), rest.size());
             });
    }));
    if (done == 0)
      return DataLoss("the file ended with ", rest.size(), " of ", bytes.size(),
                      " bytes still to read");
    rest.remove_prefix(done);
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal
