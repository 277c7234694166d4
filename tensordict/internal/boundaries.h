// Where the episodes of a dict start, along its first batch dimension.

#ifndef TDICT_TENSORDICT_INTERNAL_BOUNDARIES_H_
#define TDICT_TENSORDICT_INTERNAL_BOUNDARIES_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/window.h"

namespace tdict::internal {

// A recorded list of starts, as a view sees it. Copies and views share the
// list, and take constant time to make.
class Boundaries {
 public:
  // No episode starts anywhere.
  Boundaries() = default;
  // `starts` ascend strictly.
  explicit Boundaries(std::vector<int64_t> starts);

  // Whether there are certainly no starts.
  bool empty() const { return starts_ == nullptr; }

  // The boundaries of a view. It has none unless its first dimension runs along
  // the first of the base.
  Boundaries View(const Window& window) const;

  // Appends the starts among the first `rows` rows, each plus `offset`.
  void AppendTo(std::vector<int64_t>& starts, int64_t rows,
                int64_t offset = 0) const;

 private:
  std::shared_ptr<const std::vector<int64_t>> starts_;
  // Row i here is row `origin_ + i * step_` of the list.
  int64_t origin_ = 0;
  int64_t step_ = 1;
};

// Refuses starts that do not ascend strictly, or are not rows of `batch_size`.
absl::Status CheckEpisodeStarts(Dims starts, Dims batch_size);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_BOUNDARIES_H_
