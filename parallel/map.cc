#include "tdict/parallel/map.h"

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/parallel/internal/map/job.h"
#include "tdict/parallel/internal/map/worker_processes.h"
#include "tdict/parallel/internal/map/worker_protocol.h"
#include "tdict/parallel/internal/map/worker_threads.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/threads.h"

namespace tdict {

using internal::WorkerThreads;

void ServeIfWorker(std::map<std::string, MapFunction> functions,
                   std::vector<WireCodec> codecs) {
  internal::Registry& registry = internal::ProgramRegistry().emplace();
  registry.functions.insert(functions.begin(), functions.end());
  registry.codecs = std::move(codecs);
  internal::ServeIfStartedAsWorker(registry);
}

WorkerPool::WorkerPool(std::unique_ptr<internal::WorkerProcesses> processes)
    : processes_(std::move(processes)) {}
WorkerPool::WorkerPool(WorkerPool&& other) noexcept = default;
WorkerPool& WorkerPool::operator=(WorkerPool&& other) & noexcept = default;
WorkerPool::~WorkerPool() = default;

absl::StatusOr<WorkerPool> WorkerPool::Start(int workers) {
  if (workers < 0)
    return internal::Invalid("a pool cannot have ", workers, " workers");
  // Each worker would otherwise run all of main(), and start a pool of its own.
  if (!internal::ProgramRegistry()) {
    return internal::Precondition(
        "call ServeIfWorker() at the top of main() before starting a "
        "WorkerPool");
  }
  auto processes = std::make_unique<internal::WorkerProcesses>(
      *internal::ProgramRegistry(), workers > 0 ? workers : MaxThreads());
  TDICT_RETURN_IF_ERROR(processes->Replenish());
  return WorkerPool(std::move(processes));
}

int WorkerPool::size() const { return processes_->size(); }

absl::StatusOr<TensorDict> WorkerPool::Map(std::string_view function,
                                           const TensorDict& input,
                                           const JobOptions& options) {
  TDICT_RETURN_IF_ERROR(processes_->Prepare(function));
  return internal::RunAndJoin(*processes_, input, options);
}

absl::Status WorkerPool::MapInto(std::string_view function,
                                 const TensorDict& input, const TensorDict& out,
                                 const JobOptions& options) {
  TDICT_RETURN_IF_ERROR(processes_->Prepare(function));
  return internal::RunInto(*processes_, input, out, options);
}

absl::Status WorkerPool::MapEach(std::string_view function,
                                 const TensorDict& input, MapConsumer consume,
                                 const JobOptions& options) {
  TDICT_RETURN_IF_ERROR(processes_->Prepare(function));
  return internal::RunEach(*processes_, input, consume, options);
}

absl::StatusOr<TensorDict> Map(const MapFunction& function,
                               const TensorDict& input,
                               const JobOptions& options) {
  WorkerThreads threads(function, options.threads);
  return internal::RunAndJoin(threads, input, options);
}

absl::Status MapInto(const MapFunction& function, const TensorDict& input,
                     const TensorDict& out, const JobOptions& options) {
  WorkerThreads threads(function, options.threads);
  return internal::RunInto(threads, input, out, options);
}

absl::Status MapEach(const MapFunction& function, const TensorDict& input,
                     MapConsumer consume, const JobOptions& options) {
  WorkerThreads threads(function, options.threads);
  return internal::RunEach(threads, input, consume, options);
}

}  // namespace tdict
