#ifndef TDICT_SERIALIZATION_INTERNAL_COMMON_METER_H_
#define TDICT_SERIALIZATION_INTERNAL_COMMON_METER_H_

#include <algorithm>
#include <cstdint>
#include <mutex>

#include "absl/status/status.h"
#include "tdict/serialization/options.h"

namespace tdict::internal {

// Counts the bytes of a whole save, and reports them. Thread-safe.
class Meter {
 public:
  // `progress` may be null or empty, and otherwise must outlive the meter.
  Meter(const Progress* progress, int64_t total)
      : progress_(progress), total_(total) {}

  // Returns the error with which the caller cancels the save, if any.
  absl::Status Advance(int64_t bytes) {
    if (progress_ == nullptr || !*progress_) return absl::OkStatus();
    const std::lock_guard lock(mutex_);
    done_ = std::min(done_ + bytes, total_);
    return (*progress_)(done_, total_);
  }

  // Repeats the last report, so that the caller can cancel a long step that
  // writes nothing.
  absl::Status Repeat() { return Advance(0); }

 private:
  const Progress* const progress_;
  const int64_t total_;
  std::mutex mutex_;
  int64_t done_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_COMMON_METER_H_
