// The callbacks and options of the functions in map.h.

#ifndef TDICT_PARALLEL_MAP_TASK_H_
#define TDICT_PARALLEL_MAP_TASK_H_

#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// The argument of a MapFunction: one chunk of the input.
struct MapTask {
  // A view of the chunk. In a worker process, leaves that had to be copied
  // there are read-only.
  TensorDict input;
  // The dict given as JobOptions::arguments.
  TensorDict arguments;
  // The position of this chunk among the chunks, from 0.
  int64_t index = 0;
  // The first row of the input that this chunk covers.
  int64_t begin = 0;
  // One past the last row of the input that this chunk covers.
  int64_t end = 0;
  // The index of the worker that runs this chunk, from 0.
  int worker = 0;
  // JobOptions::seed + worker.
  uint64_t worker_seed = 0;
  // A seed that depends only on JobOptions::seed and `index`. Use it for random
  // results that do not depend on which worker runs the chunk.
  uint64_t chunk_seed = 0;
};

// Processes one chunk. If it has no result, it returns a dict with no keys,
// such as TensorDict().
using MapFunction = std::function<absl::StatusOr<TensorDict>(const MapTask&)>;

// Receives the result of each chunk, in order, on the calling thread. Returning
// an error stops the map.
using MapConsumer =
    absl::FunctionRef<absl::Status(int64_t index, TensorDict result)>;

// How a map splits its input and runs. Set at most one of `chunk_size`,
// `num_chunks` and `row_by_row`. With none, each worker gets one chunk.
struct JobOptions {
  // The batch dimension to split.
  int dim = 0;
  // If not 0, the number of rows in each chunk. The last may have fewer.
  int64_t chunk_size = 0;
  // If not 0, the most chunks to split into, as in TensorDict::Chunk().
  int64_t num_chunks = 0;
  // Whether each chunk is a single row, without the dimension `dim`. The
  // results are then stacked instead of concatenated.
  bool row_by_row = false;
  // Passed to every call of the function, as MapTask::arguments.
  TensorDict arguments;
  // The source of MapTask::worker_seed and MapTask::chunk_seed.
  uint64_t seed = 0;
  // If set, it is called on the calling thread after each chunk. Returning an
  // error stops the map, which then returns that error.
  std::function<absl::Status(int64_t done, int64_t total)> progress;
  // The most chunks that may be running or waiting for an earlier one to
  // finish, which bounds memory. With 0, twice the number of workers.
  int max_pending = 0;
  // The number of threads, or with 0, MaxThreads(). A WorkerPool does not use
  // it.
  int threads = 0;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_MAP_TASK_H_
