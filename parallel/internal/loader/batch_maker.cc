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

namespace tdict::internal {
namespace {

absl::Status CheckRange(std::string_view name, int64_t value, int64_t least,
                        int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(name, " is ", value, ", but must be from ", least, " to ",
                 most);
}

absl::Status CheckOptions(const LoaderOptions& options, int64_t rows) {
  constexpr int64_t kAny = std::numeric_limits<int64_t>::max();
  const LoaderWindow window = options.window.value_or(LoaderWindow());
  TDICT_RETURN_IF_ERROR(
      CheckRange("window.before", window.before, 0, kMaxSampledRows / 4));
  TDICT_RETURN_IF_ERROR(
      CheckRange("window.after", window.after, 0, kMaxSampledRows / 4));
  int64_t steps = window.before + 1 + window.after;
  for (const KeyWindow& own : options.windows)
    steps = std::max(steps, StepsOf(own));
  TDICT_RETURN_IF_ERROR(
      CheckRange("batch_size", options.batch_size, 1, kMaxSampledRows / steps));
  if (options.window && !options.windows.empty())
    return Invalid(
        "give one window for all keys, or windows for some, not both");
  TDICT_RETURN_IF_ERROR(CheckRange("block_rows", options.block_rows, 1, kAny));
  TDICT_RETURN_IF_ERROR(
      CheckRange("mixed_blocks", options.mixed_blocks, 1, kAny));
  TDICT_RETURN_IF_ERROR(CheckRange("world_size", options.world_size, 1, kAny));
  TDICT_RETURN_IF_ERROR(
      CheckRange("rank", options.rank, 0, options.world_size - 1));
  TDICT_RETURN_IF_ERROR(CheckRange("prefetch", options.prefetch, 0, 1024));
  TDICT_RETURN_IF_ERROR(CheckRange("threads", options.threads, 1, 1024));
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
    return Invalid("the data has no batch dimension to take rows from",
                   data.Contains("steps") ? "; its child \"steps\" may" : "");
  TDICT_RETURN_IF_ERROR(CheckWindows(options.windows, data));
  TDICT_RETURN_IF_ERROR(CheckOptions(options, data.size(0)));
  BatchMaker maker(std::move(options), data.size(0));
  TDICT_RETURN_IF_ERROR(maker.FindEpisodes(data));
  TDICT_RETURN_IF_ERROR(maker.AddParts(data));
  TDICT_RETURN_IF_ERROR(
      CheckRange("start.batch", maker.options_.start.batch, 0, maker.batches_));
  return maker;
}

BatchMaker::BatchMaker(LoaderOptions options, int64_t rows)
    : options_(std::move(options)), rows_(rows) {
  const int64_t share = rows / options_.world_size;
  const int64_t left_over = rows % options_.world_size;
  begin_ = options_.rank * share + std::min<int64_t>(options_.rank, left_over);
  end_ = begin_ + share + int64_t{options_.rank < left_over};
  batches_ = options_.drop_last ? share / options_.batch_size
                                : CeilDiv(end_ - begin_, options_.batch_size);
}

absl::Status BatchMaker::FindEpisodes(const TensorDict& data) {
  const bool weighted = !options_.episode_weights.empty();
  if (!options_.window && options_.windows.empty() && !weighted)
    return absl::OkStatus();
  if (options_.window) edges_ = options_.window->episode_starts;
  if (edges_.empty()) {
    TDICT_ASSIGN_OR_RETURN(edges_, data.GetEpisodeStarts());
  }
  if (edges_.empty() || edges_[0] > 0) edges_.insert(edges_.begin(), 0);
  edges_.push_back(rows_);
  if (!weighted) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(
      weights_, EpisodeWeights::Create(options_.episode_weights, edges_));
  return absl::OkStatus();
}

absl::Status BatchMaker::AddParts(const TensorDict& data) {
  if (const std::optional<LoaderWindow>& window = options_.window)
    return AddPart(data, KeyWindow{{}, window->before, window->after});
  if (options_.windows.empty()) return AddPart(data, std::nullopt);
  TDICT_ASSIGN_OR_RETURN(keys_, WindowedKeys::Create(data, options_.windows));
  for (size_t i = 0; i < options_.windows.size(); ++i)
    TDICT_RETURN_IF_ERROR(AddPart(keys_->parts()[i], options_.windows[i]));
  return AddPart(keys_->parts().back(), std::nullopt);
}

absl::Status BatchMaker::AddPart(const TensorDict& data,
                                 std::optional<KeyWindow> window) {
  TDICT_ASSIGN_OR_RETURN(
      BatchPool pool,
      BatchPool::Create(data,
                        std::min(options_.batch_size, rows_) *
                            (window ? StepsOf(*window) : 1),
                        std::max(options_.prefetch, options_.threads) + 2,
                        options_.allocate));
  parts_.push_back({std::move(pool), std::move(window)});
  return absl::OkStatus();
}

absl::StatusOr<LoaderBatch> BatchMaker::Make(LoaderPosition position) const {
  LoaderBatch batch{.positions = Draw(position)};
  {
    std::optional<KeepReadAhead> in_stretches;
    if (options_.shuffle != Shuffle::kRows) in_stretches.emplace();
    TDICT_RETURN_IF_ERROR(Fill(batch));
    // The next batch is asked for only now. When memory is short, the kernel
    // first evicts the pages that nobody has touched, which could be this
    // batch's.
    if (++position.batch < batches_)
      TDICT_RETURN_IF_ERROR(RequestIfCold(position));
  }
  if (options_.transform) TDICT_RETURN_IF_ERROR(options_.transform(batch));
  return batch;
}

std::vector<int64_t> BatchMaker::Draw(LoaderPosition position) const {
  const EpochOrder order(rows_, options_, position.epoch);
  const int64_t start = begin_ + position.batch * options_.batch_size;
  std::vector<int64_t> drawn(std::min(options_.batch_size, end_ - start));
  for (int64_t i = 0; i < std::ssize(drawn); ++i)
    drawn[i] = order.RowAt(start + i);
  if (weights_) {
    for (int64_t& row : drawn) row = weights_->RowAt(row, order.phase());
  }
  return drawn;
}

absl::StatusOr<BatchMaker::Plan> BatchMaker::PlanFor(
    const Part& part, const std::vector<int64_t>& drawn) const {
  if (!part.window) return Plan{drawn};
  const KeyWindow& window = *part.window;
  Plan plan;
  TDICT_ASSIGN_OR_RETURN(
      plan.mask,
      Tensor::Empty(DType::kBool, {std::ssize(drawn), StepsOf(window)}));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<bool> real,
                         plan.mask->AsSpan<bool>());
  plan.rows.reserve(real.size());
  for (const int64_t center : drawn) {
    const auto next = std::ranges::upper_bound(edges_, center);
    const int64_t first = next[-1];
    const int64_t last = *next - 1;
    for (int64_t row = center - window.before; row <= center + window.after;
         ++row) {
      real[plan.rows.size()] = row >= first && row <= last;
      plan.rows.push_back(std::clamp(row, first, last));
    }
  }
  return plan;
}

absl::Status BatchMaker::Fill(LoaderBatch& batch) const {
  const int64_t count = std::ssize(batch.positions);
  if (!keys_) {
    const Part& all = parts_[0];
    TDICT_ASSIGN_OR_RETURN(Plan plan, PlanFor(all, batch.positions));
    TDICT_ASSIGN_OR_RETURN(batch.rows, all.pool.Gather(plan.rows));
    if (!all.window) return absl::OkStatus();
    batch.mask = std::move(plan.mask);
    TDICT_ASSIGN_OR_RETURN(batch.rows,
                           CutIntoWindows(batch.rows, StepsOf(*all.window)));
    return absl::OkStatus();
  }
  TDICT_ASSIGN_OR_RETURN(TensorDict masks, TensorDict::Create({count}));
  std::vector<TensorDict> gathered;
  for (const Part& part : parts_) {
    TDICT_ASSIGN_OR_RETURN(const Plan plan, PlanFor(part, batch.positions));
    TDICT_ASSIGN_OR_RETURN(gathered.emplace_back(),
                           part.pool.Gather(plan.rows));
    if (part.window)
      TDICT_RETURN_IF_ERROR(masks.Set(part.window->key, *plan.mask));
  }
  TDICT_ASSIGN_OR_RETURN(batch.rows, keys_->Merge(gathered, count));
  return AddToBatch(batch.rows, options_.mask_key, masks);
}

absl::Status BatchMaker::RequestIfCold(LoaderPosition position) const {
  for (const Part& part : parts_) {
    const Backend& data = part.pool.data().backend();
    if (!data.is_cold()) continue;
    TDICT_ASSIGN_OR_RETURN(const Plan plan, PlanFor(part, Draw(position)));
    const absl::StatusOr<Rows> rows =
        Rows::Resolve(data.batch_size(), 0, plan.rows);
    if (rows.ok()) data.RequestIfCold(*rows);
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal
