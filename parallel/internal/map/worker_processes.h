#ifndef TDICT_PARALLEL_INTERNAL_MAP_WORKER_PROCESSES_H_
#define TDICT_PARALLEL_INTERNAL_MAP_WORKER_PROCESSES_H_

#include <sys/types.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/internal/map/job.h"
#include "tdict/parallel/internal/map/worker_protocol.h"

namespace tdict::internal {

// A child that executes this program, and is killed and reaped with its owner.
class WorkerProcess {
 public:
  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Spawn(
      const Registry& registry);

  WorkerProcess(pid_t pid, Channel channel);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  const Channel& channel() const { return channel_; }
  bool HasEnded() const;

  // Kills and reaps it. Returns an error that says how it ended.
  absl::Status End();

 private:
  const pid_t parent_;
  const pid_t pid_;
  const Channel channel_;
  bool reaped_ = false;
};

class WorkerProcesses final : public Workers {
 public:
  WorkerProcesses(const Registry& registry, int count)
      : registry_(registry), slots_(count) {}

  // Starts the workers that are missing or dead.
  absl::Status Replenish();

  // Readies them for a map of `function`.
  absl::Status Prepare(std::string_view function);

  int size() const override { return static_cast<int>(slots_.size()); }
  bool Reaches(const TensorDict& dict) const override;
  absl::Status Assign(Assignment assignment) override;
  Outcome Await() override;
  void Abandon() override;

 private:
  struct Slot {
    std::unique_ptr<WorkerProcess> process;
    bool busy = false;
    // Whether it has been told the function and arguments of this map.
    bool briefed = false;
  };

  // From a worker that has replied or ended.
  static absl::StatusOr<TensorDict> Collect(Slot& slot);

  const Registry& registry_;
  std::vector<Slot> slots_;
  std::string function_;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_MAP_WORKER_PROCESSES_H_
