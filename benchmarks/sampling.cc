#include "tdict/benchmarks/sampling.h"

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/benchmarks/datasets.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::benchmarks {
namespace {

constexpr size_t kBatch = 256;

// Drawn ahead, which keeps the generator out of the time. They cover more data
// than a cache holds.
constexpr size_t kBatches = 8192;

}  // namespace

absl::StatusOr<Workload> Sampling(const TensorDict& data,
                                  const std::filesystem::path& directory) {
  struct State {
    std::vector<int64_t> drawn = std::vector<int64_t>(kBatch * kBatches);
    size_t samples = 0;
    absl::Span<const int64_t> rows;
    TensorDict batch;
  };
  const auto state = std::make_shared<State>();
  std::mt19937_64 random(data.batch_size()[0]);
  for (int64_t& row : state->drawn)
    row = static_cast<int64_t>(random() % data.batch_size()[0]);
  return Workload{
      .run =
          [state, data] {
            state->rows =
                absl::MakeConstSpan(state->drawn)
                    .subspan(state->samples++ % kBatches * kBatch, kBatch);
            TDICT_ASSIGN_OR_RETURN(state->batch, data.Gather(state->rows));
            return absl::OkStatus();
          },
      .check =
          [state, directory] {
            return CheckRows(state->batch, directory, state->rows);
          },
  };
}

absl::Status TouchAllRows(const TensorDict& data) {
  std::vector<int64_t> rows(data.batch_size()[0]);
  std::iota(rows.begin(), rows.end(), 0);
  for (size_t at = 0; at < rows.size(); at += kBatch) {
    TDICT_RETURN_IF_ERROR(
        data.Gather(absl::MakeConstSpan(rows).subspan(at, kBatch)).status());
  }
  return absl::OkStatus();
}

}  // namespace tdict::benchmarks
