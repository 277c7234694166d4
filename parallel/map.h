// Splits a dict into chunks along a batch dimension, and runs a function on
// each chunk in worker processes or threads.
//
//   int main() {
//     tdict::ServeIfWorker({{"normalize", Normalize}});
//     ...
//     TDICT_ASSIGN_OR_RETURN(WorkerPool pool, WorkerPool::Start());
//     TDICT_RETURN_IF_ERROR(pool.MapInto("normalize", in, out));
//
// Map() concatenates the results, MapInto() writes them to an existing dict,
// and MapEach() passes them to a callback. The first error stops the whole
// call, and its message names the chunk.

#ifndef TDICT_PARALLEL_MAP_H_
#define TDICT_PARALLEL_MAP_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/map_task.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {
namespace internal {
class WorkerProcesses;
}  // namespace internal

// Registers the functions that a WorkerPool can run, by name. Call it first in
// main(). In a worker process it serves tasks and never returns; otherwise it
// returns at once. `codecs` let other kinds of dict, such as HDF5 ones, be sent
// to the workers by reference.
void ServeIfWorker(std::map<std::string, MapFunction> functions,
                   std::vector<WireCodec> codecs = {});

// A pool of worker processes. Each worker executes this program again from the
// start, so it is safe to start a pool while other threads run. Shared and
// mapped data reaches the workers without a copy, and they write directly into
// a shared or mapped `out`.
//
// A call that fails kills the workers that are still busy, and the next call
// replaces them. Workers exit when the pool is destroyed or this process ends,
// even if it is killed.
//
// Not thread-safe: a pool runs one call at a time.
class WorkerPool {
 public:
  // Starts `workers` processes, or with 0, MaxThreads() of them. Returns
  // FailedPrecondition unless ServeIfWorker() has been called.
  static absl::StatusOr<WorkerPool> Start(int workers = 0);

  WorkerPool(WorkerPool&& other) noexcept;
  WorkerPool& operator=(WorkerPool&& other) & noexcept;
  ~WorkerPool();

  // The number of workers.
  int size() const;

  // Runs the function that ServeIfWorker() registered as `function` on each
  // chunk of `input`, and joins the results in order along `options.dim`.
  // Returns Aborted if a worker dies.
  absl::StatusOr<TensorDict> Map(std::string_view function,
                                 const TensorDict& input,
                                 const JobOptions& options = {});

  // Runs the function that ServeIfWorker() registered as `function` on each
  // chunk of `input`, and writes each result to the same rows of `out`. `out`
  // must have the size of `input` along `options.dim`. Returns Aborted if a
  // worker dies. After an error, some rows may have been written.
  absl::Status MapInto(std::string_view function, const TensorDict& input,
                       const TensorDict& out, const JobOptions& options = {});

  // Runs the function that ServeIfWorker() registered as `function` on each
  // chunk of `input`, and passes each result to `consume`, in order, without
  // keeping it. Returns Aborted if a worker dies.
  absl::Status MapEach(std::string_view function, const TensorDict& input,
                       MapConsumer consume, const JobOptions& options = {});

 private:
  explicit WorkerPool(std::unique_ptr<internal::WorkerProcesses> processes);

  std::unique_ptr<internal::WorkerProcesses> processes_;
};

// Runs `function` on each chunk of `input`, on several threads at once, and
// joins the results in order along `options.dim`. The threads end before the
// call returns.
absl::StatusOr<TensorDict> Map(const MapFunction& function,
                               const TensorDict& input,
                               const JobOptions& options = {});

// Runs `function` on each chunk of `input`, on several threads at once, and
// writes each result to the same rows of `out`. `out` must have the size of
// `input` along `options.dim`. After an error, some rows may have been written.
// The threads end before the call returns.
absl::Status MapInto(const MapFunction& function, const TensorDict& input,
                     const TensorDict& out, const JobOptions& options = {});

// Runs `function` on each chunk of `input`, on several threads at once, and
// passes each result to `consume`, in order, without keeping it. The threads
// end before the call returns.
absl::Status MapEach(const MapFunction& function, const TensorDict& input,
                     MapConsumer consume, const JobOptions& options = {});

}  // namespace tdict

#endif  // TDICT_PARALLEL_MAP_H_
