#include "tdict/parallel/internal/map/worker_threads.h"

#include <mutex>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/threads.h"
#include "tdict/tensordict/internal/backend.h"

namespace tdict::internal {

WorkerThreads::WorkerThreads(const MapFunction& function, int count)
    : function_(function), slots_(count > 0 ? count : MaxThreads()) {}

WorkerThreads::~WorkerThreads() { Abandon(); }

bool WorkerThreads::Reaches(const TensorDict& dict) const {
  // HDF5 takes writes one at a time anyway, and takes them fastest in order.
  return !dict.backend().capabilities().in_one_file;
}

absl::Status WorkerThreads::Assign(Assignment assignment) {
  if (!function_) return Invalid("the function is empty");
  const int worker = assignment.task.worker;
  Slot& slot = slots_[worker];
  const std::scoped_lock lock(mutex_);
  if (size() > 1 && !slot.thread.joinable() &&
      !slot.thread.Start([this, worker] { Serve(worker); }).ok()) {
    return Exhausted("cannot start thread ", worker + 1, " of ", size(),
                     "; lower JobOptions::threads");
  }
  slot.next = std::move(assignment);
  slot.wake.notify_one();
  return absl::OkStatus();
}

Workers::Outcome WorkerThreads::Await() {
  if (size() == 1)
    return {.result = Execute(function_,
                              *std::exchange(slots_[0].next, std::nullopt))};
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return !outcomes_.empty(); });
  Outcome outcome = std::move(outcomes_.front());
  outcomes_.pop_front();
  return outcome;
}

void WorkerThreads::Abandon() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  for (Slot& slot : slots_) {
    slot.wake.notify_one();
    slot.thread.Join();
  }
}

void WorkerThreads::Serve(int worker) {
  Slot& slot = slots_[worker];
  std::unique_lock lock(mutex_);
  while (true) {
    slot.wake.wait(lock, [&] { return stopping_ || slot.next; });
    if (stopping_) return;
    std::optional<Assignment> assignment =
        std::exchange(slot.next, std::nullopt);
    lock.unlock();
    absl::StatusOr<TensorDict> result = Execute(function_, *assignment);
    assignment.reset();
    lock.lock();
    outcomes_.push_back({.worker = worker, .result = std::move(result)});
    finished_.notify_one();
  }
}

}  // namespace tdict::internal
