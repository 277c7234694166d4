// What a map splits its input into, and how.

#ifndef TDICT_PARALLEL_MAP_TASK_H_
#define TDICT_PARALLEL_MAP_TASK_H_

#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// One chunk of a map, as its function sees it.
struct MapTask {
  // A view of the input. In a worker process, leaves that had to be copied are
  // read-only.
  TensorDict input;
  // JobOptions::arguments.
  TensorDict arguments;
  // The number of the chunk, and the rows that it covers.
  int64_t index = 0;
  int64_t begin = 0;
  int64_t end = 0;
  // From 0 to one less than the number of workers.
  int worker = 0;
  // JobOptions::seed + worker.
  uint64_t worker_seed = 0;
  // Depends only on JobOptions::seed and `index`, so results that are drawn
  // from it do not depend on which worker got the chunk.
  uint64_t chunk_seed = 0;
};

// A result with no keys, such as TensorDict(), means that there is none.
using MapFunction = std::function<absl::StatusOr<TensorDict>(const MapTask&)>;

// Takes each result in order, on the caller's thread. An error ends the map.
using MapConsumer =
    absl::FunctionRef<absl::Status(int64_t index, TensorDict result)>;

struct JobOptions {
  // The batch dimension to split.
  int dim = 0;
  // Set at most one of these three. By default each worker gets one chunk.
  int64_t chunk_size = 0;
  int64_t num_chunks = 0;   // At most so many, as in TensorDict::Chunk().
  bool row_by_row = false;  // Chunks lack `dim`, and results are stacked.
  // Given to every call.
  TensorDict arguments;
  uint64_t seed = 0;
  // Called on the caller's thread after each chunk. An error ends the map, and
  // is its result.
  std::function<absl::Status(int64_t done, int64_t total)> progress;
  // The most chunks that are running or waiting for an earlier one, which
  // bounds memory. By default twice the workers.
  int max_pending = 0;
  // For the threaded forms. By default MaxThreads().
  int threads = 0;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_MAP_TASK_H_
