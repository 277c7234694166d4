// Starts the library's threads.

#ifndef TDICT_BASE_INTERNAL_THREADS_THREAD_H_
#define TDICT_BASE_INTERNAL_THREADS_THREAD_H_

#include <pthread.h>

#include <functional>
#include <optional>

#include "absl/status/status.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// Unlike std::thread, it reports a failure to start as a status. The thread
// blocks every signal except those of its own faults, so that the host's
// handlers run on the host's threads.
class Thread {
 public:
  Thread() = default;
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() { Join(); }

  // Runs `body` on a new thread, or returns ResourceExhausted. Requires that
  // joinable() is false.
  absl::Status Start(std::function<void()> body);

  // Runs `body` on a new thread that nobody waits for, or returns
  // ResourceExhausted.
  static absl::Status StartDetached(std::function<void()> body);

  // Whether a thread was started, and has not been joined.
  bool joinable() const { return handle_.has_value(); }

  // Waits for the thread to end, if there is one.
  void Join();

 private:
  std::optional<pthread_t> handle_;
};

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_THREADS_THREAD_H_
