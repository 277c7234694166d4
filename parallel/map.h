// Runs a function over the chunks of a dict, in worker processes or threads.
//
//   int main() {
//     tdict::ServeIfWorker({{"normalize", Normalize}});
//     ...
//     TDICT_ASSIGN_OR_RETURN(WorkerPool pool, WorkerPool::Start());
//     TDICT_RETURN_IF_ERROR(pool.MapInto("normalize", in, out));
//
// There are three forms:
//
// - Map joins the results along the split dimension, in order.
// - MapInto writes each to its rows of `out`, which has the input's size along
//   that dimension. After an error, some rows may have been written.
// - MapEach hands each to `consume`, and keeps none.
//
// The first error ends a map, and its message names the chunk.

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

// Call this first in main(). In a worker it serves `functions` and never
// returns. Elsewhere it notes them for WorkerPool. `codecs` let further kinds
// of dict, such as HDF5 ones, reach the workers.
void ServeIfWorker(std::map<std::string, MapFunction> functions,
                   std::vector<WireCodec> codecs = {});

// Processes that execute this program anew, so it is safe to start them while
// threads run. Shared and mapped data reaches them without a copy, and they
// write straight into a shared or mapped `out`.
//
// A failed map kills the workers that are still busy, and the next map replaces
// them. Workers end with the pool, or with this process however it ends.
//
// Runs one map at a time: calls need sole access.
class WorkerPool {
 public:
  // By default, as many workers as MaxThreads().
  static absl::StatusOr<WorkerPool> Start(int workers = 0);

  WorkerPool(WorkerPool&& other) noexcept;
  WorkerPool& operator=(WorkerPool&& other) & noexcept;
  ~WorkerPool();

  int size() const;

  // `function` is a name given to ServeIfWorker(). The death of a worker is
  // reported as Aborted.
  absl::StatusOr<TensorDict> Map(std::string_view function,
                                 const TensorDict& input,
                                 const JobOptions& options = {});
  absl::Status MapInto(std::string_view function, const TensorDict& input,
                       const TensorDict& out, const JobOptions& options = {});
  absl::Status MapEach(std::string_view function, const TensorDict& input,
                       MapConsumer consume, const JobOptions& options = {});

 private:
  explicit WorkerPool(std::unique_ptr<internal::WorkerProcesses> processes);

  std::unique_ptr<internal::WorkerProcesses> processes_;
};

// The same on threads, which end with the call. `function` runs on several at
// once.
absl::StatusOr<TensorDict> Map(const MapFunction& function,
                               const TensorDict& input,
                               const JobOptions& options = {});
absl::Status MapInto(const MapFunction& function, const TensorDict& input,
                     const TensorDict& out, const JobOptions& options = {});
absl::Status MapEach(const MapFunction& function, const TensorDict& input,
                     MapConsumer consume, const JobOptions& options = {});

}  // namespace tdict

#endif  // TDICT_PARALLEL_MAP_H_
