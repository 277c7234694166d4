// The messages between a pool and its worker processes, and the worker's side.

#ifndef TDICT_PARALLEL_INTERNAL_MAP_WORKER_PROTOCOL_H_
#define TDICT_PARALLEL_INTERNAL_MAP_WORKER_PROTOCOL_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/internal/map/job.h"
#include "tdict/serialization/wire.h"

namespace tdict::internal {

// The environment variable that gives a worker the descriptor of its channel.
inline constexpr std::string_view kWorkerVariable = "TDICT_WORKER_CHANNEL";

struct Registry {
  std::map<std::string, MapFunction, std::less<>> functions;
  std::vector<WireCodec> codecs;
};

// Empty until ServeIfWorker() has run.
std::optional<Registry>& ProgramRegistry();

// Returns only if this process is no worker.
void ServeIfStartedAsWorker(const Registry& registry);

// `function` is given in a worker's first assignment of each map. Only that one
// carries the arguments, which may be large.
absl::Status SendAssignment(const Channel& channel,
                            const Assignment& assignment,
                            std::optional<std::string_view> function);

// The result in a worker's reply, or the error that it reports.
absl::StatusOr<TensorDict> OpenReply(const TensorDict& reply);

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_MAP_WORKER_PROTOCOL_H_
