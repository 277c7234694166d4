#ifndef TDICT_PARALLEL_INTERNAL_MAP_WORKER_THREADS_H_
#define TDICT_PARALLEL_INTERNAL_MAP_WORKER_THREADS_H_

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "tdict/base/internal/threads/thread.h"
#include "tdict/parallel/internal/map/job.h"

namespace tdict::internal {

// Threads of their own, since a map's function may block or use the pool that
// copies share. A single worker runs on the caller's thread.
class WorkerThreads final : public Workers {
 public:
  // Without a positive `count`, as many as MaxThreads(). Each starts with its
  // first assignment.
  WorkerThreads(const MapFunction& function, int count);
  ~WorkerThreads() override;

  int size() const override { return static_cast<int>(slots_.size()); }
  bool Reaches(const TensorDict& dict) const override;
  absl::Status Assign(Assignment assignment) override;
  Outcome Await() override;
  void Abandon() override;

 private:
  struct Slot {
    std::optional<Assignment> next;
    std::condition_variable wake;
    Thread thread;
  };

  void Serve(int worker);

  const MapFunction& function_;
  std::mutex mutex_;
  std::vector<Slot> slots_;
  std::deque<Outcome> outcomes_;
  std::condition_variable finished_;
  bool stopping_ = false;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_MAP_WORKER_THREADS_H_
