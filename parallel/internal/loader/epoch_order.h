// Which row stands at each position of an epoch.
#ifndef TDICT_PARALLEL_INTERNAL_LOADER_EPOCH_ORDER_H_
#define TDICT_PARALLEL_INTERNAL_LOADER_EPOCH_ORDER_H_

#include <cstdint>

#include "tdict/base/internal/random.h"
#include "tdict/parallel/loader_options.h"

namespace tdict::internal {

// Holds no table, so it costs the same for any number of rows.
class EpochOrder {
 public:
  // `rows` is positive, and the options have been checked.
  EpochOrder(int64_t rows, const LoaderOptions& options, int64_t epoch);

  int64_t RowAt(int64_t position) const;

  // A number from 0 up to 1, which differs from epoch to epoch.
  double phase() const {
    // Never so near either end that rounding could reach it.
    constexpr int64_t kSteps = int64_t{1} << 16;
    return (static_cast<double>(Mix(seed_) % kSteps) + 0.5) / kSteps;
  }

 private:
  int64_t rows_;
  Shuffle shuffle_;
  uint64_t seed_;
  int64_t block_rows_;
  int64_t group_rows_;  // Of the blocks whose rows are mixed.
  Permutation order_;   // Of the rows, or of the whole blocks.
  int64_t offset_;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_LOADER_EPOCH_ORDER_H_
