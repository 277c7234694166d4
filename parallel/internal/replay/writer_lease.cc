#include "tdict/parallel/internal/replay/writer_lease.h"

#include <fcntl.h>
#include <pthread.h>

#include <cerrno>
#include <cstdint>
#include <mutex>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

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
  TDICT_ASSIGN_OR_RETURN(Fd own, Reopen(file_.fd(), file_.path()));
  constexpr int kAttempts = 1 << 16;
  int error = EAGAIN;
  for (int attempt = 0; attempt < kAttempts && error == EAGAIN; ++attempt) {
    const uint32_t proposed = propose();
    error = LockBytes(own.get(), F_WRLCK, proposed, 1);
    if (error == 0) {
      lock_ = std::move(own);
      number_.store(proposed, std::memory_order_release);
      return absl::OkStatus();
    }
  }
  return ErrnoError(error, "lock", file_.path());
}

absl::Status WriterLease::LockShared(int64_t byte) const {
  const int error = LockBytes(lock_.get(), F_RDLCK, byte, 1);
  return error == 0 ? absl::OkStatus()
                    : ErrnoError(error, "lock", file_.path());
}

bool WriterLease::IsAlive(uint32_t writer) const {
  return IsByteLocked(file_.fd(), writer);
}

}  // namespace tdict::internal
