#ifndef TDICT_BENCHMARKS_SAMPLING_H_
#define TDICT_BENCHMARKS_SAMPLING_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/benchmarks/workload.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::benchmarks {

// Gathers 256 fresh random rows of `data` into a new dict. `directory` holds
// the same transitions, for the check.
absl::StatusOr<Workload> Sampling(const TensorDict& data,
                                  const std::filesystem::path& directory);

// Reads every row once, so that no timed sample waits for a page to be mapped.
absl::Status TouchAllRows(const TensorDict& data);

}  // namespace tdict::benchmarks

#endif  // TDICT_BENCHMARKS_SAMPLING_H_
