#ifndef TDICT_BENCHMARKS_SAMPLING_H_
#define TDICT_BENCHMARKS_SAMPLING_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/benchmarks/workload.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::benchmarks {

// Random rows, drawn ahead, which keeps the generator out of the time. They
// cover more data than a cache holds.
class Draws {
 public:
  Draws(int64_t rows, int64_t batch);

  absl::Span<const int64_t> Next();
  absl::Span<const int64_t> last() const { return last_; }

 private:
  std::vector<int64_t> drawn_;
  size_t batch_;
  size_t next_ = 0;
  absl::Span<const int64_t> last_;
};

// Gathers fresh random rows of `data` into a new dict. `directory` holds the
// same transitions, for the check.
absl::StatusOr<Workload> Sampling(const TensorDict& data,
                                  const std::filesystem::path& directory,
                                  int64_t batch = 256);

// A copy of one row, built leaf by leaf as a simulator would, so that it shares
// nothing with `data`.
absl::StatusOr<TensorDict> OwnRow(const TensorDict& data, int64_t row);

// Reads every row once, so that no timed sample waits for a page to be mapped.
absl::Status TouchAllRows(const TensorDict& data);

}  // namespace tdict::benchmarks

#endif  // TDICT_BENCHMARKS_SAMPLING_H_
