#ifndef TDICT_BASE_INTERNAL_THREADS_THREAD_POOL_H_
#define TDICT_BASE_INTERNAL_THREADS_THREAD_POOL_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// The most threads that one operation uses, the caller's included.
int ThreadLimit();
void SetThreadLimit(int limit);

// Runs task(0) to task(count - 1), on the caller's thread and any of the
// pool's. While the pool serves another caller, the tasks run here in order.
void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> task);

// Like ParallelFor, but starts no task after one has failed. Returns the error
// of the lowest failed task.
absl::Status ParallelTry(int64_t count,
                         absl::FunctionRef<absl::Status(int64_t)> task);

// Moving fewer bytes than this is over before a sleeping thread would wake.
inline constexpr int64_t kParallelBytes = int64_t{512} << 10;

// Calls `task(begin, end)` over [0, count), in parallel if moving `bytes` in
// all is worth it.
void ParallelRanges(int64_t count, int64_t bytes,
                    absl::FunctionRef<void(int64_t, int64_t)> task);

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_THREADS_THREAD_POOL_H_
