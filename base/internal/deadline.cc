#include "tdict/base/internal/deadline.h"

#include <algorithm>
#include <chrono>

#include "absl/time/time.h"

namespace tdict::internal {
namespace {

absl::Duration Uptime() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

Deadline::Deadline(absl::Duration timeout) {
  if (timeout != absl::InfiniteDuration()) end_ = Uptime() + timeout;
}

absl::Duration Deadline::left() const {
  return end_ ? std::max(*end_ - Uptime(), absl::ZeroDuration())
              : absl::InfiniteDuration();
}

}  // namespace tdict::internal
