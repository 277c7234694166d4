#include "tdict/parallel/internal/replay/writer_lease.h"

#include <fcntl.h>
#include <pthread.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <mutex>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

flock LockOn(uint32_t writer) {
  flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = writer;
  lock.l_len = 1;
  return lock;
}

}  // namespace

// A lock belongs to an open file, which a fork shares. Each process would then
// seem alive for as long as the other is, so the child closes them all.
struct WriterLease::Registry {
  static Registry& Get() {
    static absl::NoDestructor<Registry> registry;
    [[maybe_unused]] static const int registered = pthread_atfork(
        [] { registry->mutex.lock(); }, [] { registry->mutex.unlock(); },
        [] {
          for (WriterLease* lease : registry->leases) {
            lease->lock_ = Fd();
            lease->number_ = 0;
          }
          registry->mutex.unlock();
        });
    return *registry;
  }

  std::mutex mutex;
  absl::flat_hash_set<WriterLease*> leases;
};

WriterLease::WriterLease(File file) : file_(std::move(file)) {
  const std::scoped_lock lock(Registry::Get().mutex);
  Registry::Get().leases.insert(this);
}

WriterLease::~WriterLease() {
  const std::scoped_lock lock(Registry::Get().mutex);
  Registry::Get().leases.erase(this);
  lock_ = Fd();
}

absl::Status WriterLease::Acquire(absl::FunctionRef<uint32_t()> propose) {
  const std::scoped_lock guard(Registry::Get().mutex);
  if (number() != 0) return absl::OkStatus();
  // This opens the same file anew, whether or not it has a name.
  std::array<char, 32> path{};
  absl::SNPrintF(path.data(), path.size(), "/proc/self/fd/%d", file_.fd());
  int fd = -1;
  TDICT_RETURN_IF_ERROR(Perform("reopen through /proc", file_.path(), [&] {
    return fd = open(path.data(), O_RDWR | O_CLOEXEC);
  }));
  Fd own(fd);
  constexpr int kAttempts = 1 << 16;
  int error = EAGAIN;
  for (int attempt = 0;
       attempt < kAttempts && (error == EAGAIN || error == EACCES); ++attempt) {
    const uint32_t proposed = propose();
    flock lock = LockOn(proposed);
    error = Attempt("lock", [&] { return fcntl(fd, F_OFD_SETLK, &lock); });
    if (error == 0) {
      lock_ = std::move(own);
      number_.store(proposed, std::memory_order_release);
      return absl::OkStatus();
    }
  }
  return ErrnoError(error, "lock", file_.path());
}

bool WriterLease::IsAlive(uint32_t writer) const {
  flock lock = LockOn(writer);
  return Attempt("find lock",
                 [&] { return fcntl(file_.fd(), F_OFD_GETLK, &lock); }) != 0 ||
         lock.l_type != F_UNLCK;
}

}  // namespace tdict::internal
