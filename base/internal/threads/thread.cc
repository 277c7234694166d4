#include "tdict/base/internal/threads/thread.h"

#include <pthread.h>

#include <csignal>
#include <functional>
#include <memory>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/status_macros.h"

namespace tdict::internal {
namespace {

using Body = std::function<void()>;

void* RunAndDelete(void* body) {
  const std::unique_ptr<Body> owned(static_cast<Body*>(body));
  (*owned)();
  return nullptr;
}

}  // namespace

absl::Status Thread::Start(Body body) {
  auto* const owned = new Body(std::move(body));
  // The thread inherits the mask. If it set its own, a signal could come first.
  sigset_t blocked;
  sigset_t saved;
  sigfillset(&blocked);
  for (const int fault : {SIGBUS, SIGSEGV, SIGFPE, SIGILL})
    sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &saved);
  pthread_t handle{};
  const int error = pthread_create(&handle, nullptr, RunAndDelete, owned);
  pthread_sigmask(SIG_SETMASK, &saved, nullptr);
  if (error != 0) {
    delete owned;
    return Exhausted("cannot start a thread: ",
                     std::generic_category().message(error));
  }
  handle_ = handle;
  return absl::OkStatus();
}

absl::Status Thread::StartDetached(Body body) {
  Thread thread;
  TDICT_RETURN_IF_ERROR(thread.Start(std::move(body)));
  pthread_detach(*std::exchange(thread.handle_, std::nullopt));
  return absl::OkStatus();
}

void Thread::Join() {
  if (handle_) pthread_join(*std::exchange(handle_, std::nullopt), nullptr);
}

}  // namespace tdict::internal
