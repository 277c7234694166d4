#include "tdict/parallel/internal/loader/epoch_order.h"

#include <algorithm>
#include <cstdint>

#include "tdict/base/internal/random.h"

namespace tdict::internal {

EpochOrder::EpochOrder(int64_t rows, const LoaderOptions& options,
                       int64_t epoch)
    : rows_(rows),
      shuffle_(options.shuffle),
      seed_(Random(Mix(options.seed) + epoch).Next()),
      block_rows_(shuffle_ == Shuffle::kBlocks
                      ? std::min(options.block_rows, rows)
                      : 1),
      group_rows_(block_rows_ *
                  std::min(options.mixed_blocks, rows / block_rows_ + 1)),
      order_(rows / block_rows_, seed_),
      offset_(Random(~seed_).Below(rows)) {}

int64_t EpochOrder::RowAt(int64_t position) const {
  if (shuffle_ == Shuffle::kNone) return position;
  if (shuffle_ == Shuffle::kRows) return order_(position);

  const int64_t group_start = position - position % group_rows_;
  const Permutation within(std::min(group_rows_, rows_ - group_start),
                           seed_ + 1 + group_start);
  const int64_t place = group_start + within(position - group_start);
  const int64_t block = place / block_rows_;
  const int64_t row = block < rows_ / block_rows_
                          ? order_(block) * block_rows_ + place % block_rows_
                          : place;
  // The offset moves the edges of the blocks, and so the short one that comes
  // last.
  return (row + offset_) % rows_;
}

}  // namespace tdict::internal
