// What maps on threads and on processes have in common: splitting, handing out
// chunks, and putting results in order.

#ifndef TDICT_PARALLEL_INTERNAL_MAP_JOB_H_
#define TDICT_PARALLEL_INTERNAL_MAP_JOB_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/map_task.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

struct Assignment {
  MapTask task;
  // Where the worker itself writes the result.
  std::optional<TensorDict> out;
};

// What a worker does with an assignment. A result that was written is dropped.
absl::StatusOr<TensorDict> Execute(const MapFunction& function,
                                   const Assignment& assignment);

// Each works on one assignment at a time.
class Workers {
 public:
  struct Outcome {
    int worker = 0;
    absl::StatusOr<TensorDict> result;
  };

  Workers() = default;
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  virtual ~Workers() = default;

  virtual int size() const = 0;

  // Whether the caller would see a worker's writes to the tensors of `dict`.
  virtual bool Reaches(const TensorDict& dict) const = 0;

  // The worker that the task names is idle.
  virtual absl::Status Assign(Assignment assignment) = 0;

  // Waits for any busy worker, of which there is at least one.
  virtual Outcome Await() = 0;

  // Returns when no worker is busy, and drops their results.
  virtual void Abandon() = 0;
};

absl::StatusOr<TensorDict> RunAndJoin(Workers& workers, const TensorDict& input,
                                      const JobOptions& options);
absl::Status RunInto(Workers& workers, const TensorDict& input,
                     const TensorDict& out, const JobOptions& options);
absl::Status RunEach(Workers& workers, const TensorDict& input,
                     MapConsumer consume, const JobOptions& options);

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_MAP_JOB_H_
