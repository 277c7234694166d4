#include "tdict/parallel/internal/loader/episode_weights.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"

namespace tdict::internal {

absl::StatusOr<EpisodeWeights> EpisodeWeights::Create(
    absl::Span<const double> weights, absl::Span<const int64_t> edges) {
  if (weights.size() + 1 != edges.size())
    return Invalid("there are ", weights.size(), " episode weights, but ",
                   edges.size() - 1, " episodes");
  const auto rows_of = [&](size_t i) {
    return static_cast<double>(edges[i + 1] - edges[i]);
  };
  double total = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!std::isfinite(weights[i]) || weights[i] < 0)
      return Invalid("the weight of episode ", i, " is ", weights[i],
                     ", but must be finite and not negative");
    total += weights[i] * rows_of(i);
  }
  if (total == 0 || !std::isfinite(total))
    return Invalid("the weights of all the rows add up to ", total);
  EpisodeWeights result;
  double mark = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (rows_of(i) == 0) continue;
    const double width =
        weights[i] / (total / static_cast<double>(edges.back()));
    if (width == 0) continue;
    result.episodes_.push_back({mark, width, edges[i], edges[i + 1] - 1});
    mark += width * rows_of(i);
  }
  return result;
}

int64_t EpisodeWeights::RowAt(int64_t mark, double phase) const {
  const double place = static_cast<double>(mark) + phase;
  const Episode& episode =
      std::ranges::upper_bound(episodes_, place, {}, &Episode::first_mark)[-1];
  // Rounding can push the last mark past the end.
  const double row =
      std::min((place - episode.first_mark) / episode.marks_per_row,
               static_cast<double>(episode.last_row - episode.first_row));
  return episode.first_row + static_cast<int64_t>(row);
}

}  // namespace tdict::internal
