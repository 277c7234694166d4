#include "tdict/parallel/internal/loader/batch_maker.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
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
#include "tdict/tensor/internal/prefetch.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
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
  TDICT_ASSIGN_OR_RETURN(Plan plan, PlanFor(position));
  std::optional<KeepReadAhead> in_stretches;
  if (options_.shuffle != Shuffle::kRows) in_stretches.emplace();
  TDICT_ASSIGN_OR_RETURN(plan.batch.rows, pool_.Gather(plan.rows()));
  // The next batch is asked for only now. When memory is short, the kernel
  // first evicts the pages that nobody has touched, which could be this
  // batch's.
  if (const Backend& data = pool_.data().backend();
      data.is_cold() && ++position.batch < batches_) {
    TDICT_ASSIGN_OR_RETURN(const Plan next, PlanFor(position));
    const absl::StatusOr<Rows> rows =
        Rows::Resolve(data.batch_size(), 0, next.rows());
    if (rows.ok()) data.RequestIfCold(*rows);
  }
  if (options_.window) {
    TDICT_ASSIGN_OR_RETURN(plan.batch.rows, AsWindows(plan.batch.rows));
  }
  return std::move(plan.batch);
}

absl::StatusOr<BatchMaker::Plan> BatchMaker::PlanFor(
    LoaderPosition position) const {
  const EpochOrder order(rows_, options_, position.epoch);
  const int64_t start = begin_ + position.batch * options_.batch_size;
  Plan plan;
  auto& [batch, rows] = plan;
  batch.positions.resize(std::min(options_.batch_size, end_ - start));
  for (int64_t i = 0; i < std::ssize(batch.positions); ++i)
    batch.positions[i] = order.RowAt(start + i);
  if (!options_.window) return plan;

  const auto& [before, after, starts] = *options_.window;
  TDICT_ASSIGN_OR_RETURN(
      batch.mask, Tensor::Empty(DType::kBool, {std::ssize(batch.positions),
                                               StepsOf(options_)}));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<bool> real,
                         batch.mask->AsSpan<bool>());
  rows.reserve(real.size());
  for (const int64_t drawn : batch.positions) {
    const auto next = std::ranges::upper_bound(starts, drawn);
    const int64_t first = next == starts.begin() ? 0 : next[-1];
    const int64_t last = (next == starts.end() ? rows_ : *next) - 1;
    for (int64_t row = drawn - before; row <= drawn + after; ++row) {
      real[rows.size()] = row >= first && row <= last;
      rows.push_back(std::clamp(row, first, last));
    }
  }
  return plan;
}

absl::StatusOr<TensorDict> BatchMaker::AsWindows(const TensorDict& flat) const {
  const int64_t steps = StepsOf(options_);
  if (!pool_.has_nested_leaves() && !StackDim(flat))
    return flat.Reshape(Concat({flat.batch_size()[0] / steps, steps},
                               Dims(flat.batch_size()).subspan(1)));
  // A nested leaf has one dimension of components, so each window keeps its
  // own.
  TDICT_ASSIGN_OR_RETURN(std::vector<TensorDict> windows, flat.Split(steps));
  return LazyStack(std::move(windows));
}

}  // namespace tdict::internal
