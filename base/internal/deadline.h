#ifndef TDICT_BASE_INTERNAL_DEADLINE_H_
#define TDICT_BASE_INTERNAL_DEADLINE_H_

#include <optional>

#include "absl/time/time.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// A moment on a clock that is never set back.
class Deadline {
 public:
  explicit Deadline(absl::Duration timeout);

  bool is_infinite() const { return !end_; }
  // Never negative.
  absl::Duration left() const;

 private:
  std::optional<absl::Duration> end_;
};

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_DEADLINE_H_
