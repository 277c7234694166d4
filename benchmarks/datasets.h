// The data of the workloads. datasets.py makes the same for the comparison.

#ifndef TDICT_BENCHMARKS_DATASETS_H_
#define TDICT_BENCHMARKS_DATASETS_H_

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::benchmarks {

// A directory for this process's files, which is removed when it exits.
const std::filesystem::path& ScratchDirectory();

// Where the dataset `name` is, or is to be made: in $TDICT_BENCHMARK_DATA, so
// that a comparison gives every library the same files, or else in the scratch
// directory.
std::filesystem::path DatasetPath(std::string_view name);

// Random float32 leaves, in a dict without batch dimensions.
absl::StatusOr<TensorDict> RandomLeaves(int count, int64_t bytes_each);

enum class Observations : uint8_t { kVector, kPixels };

// The memmap directory of 1,000,000 vector or 20,000 pixel transitions. It is
// made if it is not there.
absl::StatusOr<std::filesystem::path> Transitions(Observations observations);

// An error unless `found` holds `rows` of the transitions in `directory`, whose
// files are read without tdict.
absl::Status CheckRows(const TensorDict& found,
                       const std::filesystem::path& directory,
                       absl::Span<const int64_t> rows);

// An error unless both hold the same leaves.
absl::Status CheckIdentical(const absl::StatusOr<TensorDict>& found,
                            const TensorDict& expected);

}  // namespace tdict::benchmarks

#endif  // TDICT_BENCHMARKS_DATASETS_H_
