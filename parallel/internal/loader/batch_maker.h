// Makes any batch of any epoch, in any order.
#ifndef TDICT_PARALLEL_INTERNAL_LOADER_BATCH_MAKER_H_
#define TDICT_PARALLEL_INTERNAL_LOADER_BATCH_MAKER_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/parallel/internal/loader/batch_pool.h"
#include "tdict/parallel/loader_options.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Make() is for one thread at a time.
class BatchMaker {
 public:
  // Checks the options.
  static absl::StatusOr<BatchMaker> Create(const TensorDict& data,
                                           LoaderOptions options);

  int64_t batches_per_epoch() const { return batches_; }
  absl::StatusOr<LoaderBatch> Make(LoaderPosition position);

 private:
  BatchMaker(LoaderOptions options, int64_t rows, BatchPool pool);

  // A batch with its positions and mask, and the rows that it is to hold.
  struct Plan {
    LoaderBatch batch;
    std::vector<int64_t> window_rows;

    absl::Span<const int64_t> rows() const {
      return batch.mask ? window_rows : batch.positions;
    }
  };

  absl::StatusOr<Plan> PlanFor(LoaderPosition position) const;
  absl::StatusOr<TensorDict> AsWindows(const TensorDict& flat) const;

  LoaderOptions options_;
  int64_t rows_;
  // This rank's positions in the order of an epoch.
  int64_t begin_;
  int64_t end_;
  int64_t batches_;
  BatchPool pool_;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_LOADER_BATCH_MAKER_H_
