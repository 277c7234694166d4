#ifndef TDICT_PARALLEL_INTERNAL_STREAM_POLLING_H_
#define TDICT_PARALLEL_INTERNAL_STREAM_POLLING_H_

#include "absl/time/time.h"
#include "tdict/base/internal/deadline.h"

namespace tdict::internal {

// Tells the processor that this thread is in a loop that waits.
inline void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Calls `ready` for a microsecond or two, and returns whether it became true.
// Reading the clock takes as long as a message does to arrive, so this does
// not.
template <typename Ready>
bool PollBriefly(const Ready& ready) {
  constexpr int kLooks = 64;
  for (int look = 0; look < kLooks; ++look) {
    if (ready()) return true;
    Pause();
  }
  return false;
}

// Calls `ready` until it returns true or `duration` has passed, with no system
// call. Returns whether it did.
template <typename Ready>
bool PollFor(absl::Duration duration, const Ready& ready) {
  if (duration <= absl::ZeroDuration()) return ready();
  for (const Deadline end(duration); end.left() > absl::ZeroDuration();) {
    if (PollBriefly(ready)) return true;
  }
  return ready();
}

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_STREAM_POLLING_H_
