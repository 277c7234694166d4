#include "tdict/tensordict/internal/boundaries.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "tdict/base/internal/errors.h"

namespace tdict::internal {

Boundaries::Boundaries(std::vector<int64_t> starts) {
  if (!starts.empty())
    starts_ = std::make_shared<std::vector<int64_t>>(std::move(starts));
}

Boundaries Boundaries::View(const Window& window) const {
  if (empty() || (window.axes.empty() && window.origin.empty())) return *this;
  if (window.AxisOf(0) != 0) return {};
  const auto [dim, size, step] = window.axes[0];
  if (size == 0 || (size > 1 && step == 0)) return {};
  Boundaries view = *this;
  view.origin_ += window.origin[0] * step_;
  view.step_ = size > 1 ? step_ * step : 1;
  return view;
}

void Boundaries::AppendTo(std::vector<int64_t>& starts, int64_t rows,
                          int64_t offset) const {
  if (empty() || rows == 0) return;
  const size_t before = starts.size();
  // A step can jump over whole episodes, whose starts then fall on one row.
  const auto add = [&](int64_t row) {
    if (starts.size() == before || starts.back() != row + offset)
      starts.push_back(row + offset);
  };
  const int64_t last = origin_ + (rows - 1) * step_;
  if (step_ > 0) {
    for (auto start = std::ranges::lower_bound(*starts_, origin_);
         start != starts_->end() && *start <= last; ++start)
      add(CeilDiv(*start - origin_, step_));
    return;
  }
  // Going backwards, the episode changes on the first row below each start.
  for (auto start = std::make_reverse_iterator(
           std::ranges::upper_bound(*starts_, origin_));
       start != starts_->rend() && *start > last; ++start)
    add((origin_ - *start) / -step_ + 1);
}

absl::Status CheckEpisodeStarts(Dims starts, Dims batch_size) {
  for (int64_t previous = -1; const int64_t start : starts) {
    if (start < 0 || batch_size.empty() || start >= batch_size[0])
      return Invalid("an episode cannot start at row ", start,
                     " of batch size ", ShapeToString(batch_size));
    if (start <= previous)
      return Invalid("the starts of episodes must ascend, but ", start,
                     " follows ", previous);
    previous = start;
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal
