// Makes any batch of any epoch, in any order.

#ifndef TDICT_PARALLEL_INTERNAL_LOADER_BATCH_MAKER_H_
#define TDICT_PARALLEL_INTERNAL_LOADER_BATCH_MAKER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/internal/loader/batch_pool.h"
#include "tdict/parallel/internal/loader/episode_weights.h"
#include "tdict/parallel/internal/windows.h"
#include "tdict/parallel/key_window.h"
#include "tdict/parallel/loader_options.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Make() may be called from several threads at once.
class BatchMaker {
 public:
  // Checks the options.
  static absl::StatusOr<BatchMaker> Create(const TensorDict& data,
                                           LoaderOptions options);

  int64_t batches_per_epoch() const { return batches_; }

  absl::StatusOr<LoaderBatch> Make(LoaderPosition position) const;

 private:
  // Some keys of the data, which are gathered together.
  struct Part {
    BatchPool pool;
    std::optional<KeyWindow> window;
  };

  // The rows to gather for one part of a batch, and which of them are real.
  struct Plan {
    std::vector<int64_t> rows;
    std::optional<Tensor> mask;
  };

  BatchMaker(LoaderOptions options, int64_t rows);

  absl::Status FindEpisodes(const TensorDict& data);
  absl::Status AddParts(const TensorDict& data);
  absl::Status AddPart(const TensorDict& data, std::optional<KeyWindow> window);

  std::vector<int64_t> Draw(LoaderPosition position) const;
  absl::StatusOr<Plan> PlanFor(const Part& part,
                               const std::vector<int64_t>& drawn) const;
  absl::Status Fill(LoaderBatch& batch) const;
  absl::Status RequestIfCold(LoaderPosition position) const;

  LoaderOptions options_;
  int64_t rows_;
  // This rank's positions in the order of an epoch.
  int64_t begin_;
  int64_t end_;
  int64_t batches_;
  // The first row of each episode from 0 on, and then the number of rows.
  std::vector<int64_t> edges_;
  std::optional<EpisodeWeights> weights_;
  std::optional<WindowedKeys> keys_;  // Set with LoaderOptions::windows.
  std::vector<Part> parts_;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_LOADER_BATCH_MAKER_H_
