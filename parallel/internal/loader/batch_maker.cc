#include "tdict/parallel/internal/loader/batch_maker.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/parallel/internal/loader/epoch_order.h"
#include "tdict/parallel/internal/sampling.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"

namespace tdict::internal {
namespace {

absl::Status CheckRange(std::string_view name, int64_t value, int64_t least,
                        int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(name, " is ", value, ", but must be from ", least, " to ",
                 most);
}

int64_t StepsOf(const LoaderOptions& options) {
  return options.window ? options.window->before + 1 + options.window->after
                        : 1;
}

absl::Status CheckOptions(const LoaderOptions& options, int64_t rows) {
  constexpr int64_t kAny = std::numeric_limits<int64_t>::max();
  const LoaderWindow window = options.window.value_or(LoaderWindow());
  TDICT_RETURN_IF_ERROR(
      CheckRange("window.before", window.before, 0, kMaxSampledRows / 4));
  TDICT_RETURN_IF_ERROR(
      CheckRange("window.after", window.after, 0, kMaxSampledRows / 4));
  TDICT_RETURN_IF_ERROR(CheckRange("batch_size", options.batch_size, 1,
                                   kMaxSampledRows / StepsOf(options)));
  TDICT_RETURN_IF_ERROR(CheckRange("block_rows", options.block_rows, 1, kAny));
  TDICT_RETURN_IF_ERROR(
      CheckRange("mixed_blocks", options.mixed_blocks, 1, kAny));
  TDICT_RETURN_IF_ERROR(CheckRange("world_size", options.world_size, 1, kAny));
  TDICT_RETURN_IF_ERROR(
      CheckRange("rank", options.rank, 0, options.world_size - 1));
  TDICT_RETURN_IF_ERROR(CheckRange("prefetch", options.prefetch, 0, 1024));
  TDICT_RETURN_IF_ERROR(
      CheckRange("start.epoch", options.start.epoch, 0, kAny / 2));
  int64_t least = 0;
  for (const int64_t start : window.episode_starts) {
    TDICT_RETURN_IF_ERROR(
        CheckRange("the start of an episode", start, least, rows));
    least = start;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BatchMaker> BatchMaker::Create(const TensorDict& data,
                                              LoaderOptions options) {
  if (data.rank() == 0)
    return Invalid("the data has no batch dimension to take rows from");
  const int64_t rows = data.batch_size()[0];
  TDICT_RETURN_IF_ERROR(CheckOptions(options, rows));
  if (options.window && options.window->episode_starts.empty())
    options.window->episode_starts =
        ConcatStarts(data).value_or(std::vector<int64_t>());
  TDICT_ASSIGN_OR_RETURN(
      BatchPool pool,
      BatchPool::Create(data,
                        std::min(options.batch_size, rows) * StepsOf(options),
                        options.prefetch + 2));
  BatchMaker maker(std::move(options), rows, std::move(pool));
  TDICT_RETURN_IF_ERROR(
      CheckRange("start.batch", maker.options_.start.batch, 0, maker.batches_));
  return maker;
}

BatchMaker::BatchMaker(LoaderOptions options, int64_t rows, BatchPool pool)
    : options_(std::move(options)), rows_(rows), pool_(std::move(pool)) {
  const int64_t share = rows / options_.world_size;
  const int64_t left_over = rows % options_.world_size;
  begin_ = options_.rank * share + std::min<int64_t>(options_.rank, left_over);
  end_ = begin_ + share + int64_t{options_.rank < left_over};
  batches_ = options_.drop_last ? share / options_.batch_size
                                : CeilDiv(end_ - begin_, options_.batch_size);
}

absl::StatusOr<LoaderBatch> BatchMaker::Make(LoaderPosition position) {
  const EpochOrder order(rows_, options_, position.epoch);
  const int64_t first = begin_ + position.batch * options_.batch_size;
  LoaderBatch batch;
  batch.positions.resize(std::min(options_.batch_size, end_ - first));
  for (int64_t i = 0; i < std::ssize(batch.positions); ++i)
    batch.positions[i] = order.RowAt(first + i);
  if (options_.window) {
    TDICT_RETURN_IF_ERROR(FillWindows(batch));
  } else {
    TDICT_ASSIGN_OR_RETURN(batch.rows, pool_.Gather(batch.positions));
  }
  return batch;
}

absl::Status BatchMaker::FillWindows(LoaderBatch& batch) {
  const auto& [before, after, starts] = *options_.window;
  const Shape shape = {std::ssize(batch.positions), StepsOf(options_)};
  TDICT_ASSIGN_OR_RETURN(batch.mask, Tensor::Empty(DType::kBool, shape));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<bool> real,
                         batch.mask->AsSpan<bool>());
  std::vector<int64_t> rows;
  rows.reserve(real.size());
  for (const int64_t position : batch.positions) {
    const auto next = std::ranges::upper_bound(starts, position);
    const int64_t first = next == starts.begin() ? 0 : next[-1];
    const int64_t last = (next == starts.end() ? rows_ : *next) - 1;
    for (int64_t row = position - before; row <= position + after; ++row) {
      real[rows.size()] = row >= first && row <= last;
      rows.push_back(std::clamp(row, first, last));
    }
  }
  TDICT_ASSIGN_OR_RETURN(const TensorDict flat, pool_.Gather(rows));
  if (!pool_.has_nested_leaves() && !StackDim(flat)) {
    TDICT_ASSIGN_OR_RETURN(
        batch.rows,
        flat.Reshape(Concat(shape, Dims(flat.batch_size()).subspan(1))));
    return absl::OkStatus();
  }
  // A nested leaf has one dimension of components, so each window keeps its
  // own.
  TDICT_ASSIGN_OR_RETURN(std::vector<TensorDict> windows, flat.Split(shape[1]));
  TDICT_ASSIGN_OR_RETURN(batch.rows, LazyStack(std::move(windows)));
  return absl::OkStatus();
}

}  // namespace tdict::internal
