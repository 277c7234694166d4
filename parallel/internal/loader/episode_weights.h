// Draws the rows of some episodes more often than those of others.

#ifndef TDICT_PARALLEL_INTERNAL_LOADER_EPISODE_WEIGHTS_H_
#define TDICT_PARALLEL_INTERNAL_LOADER_EPISODE_WEIGHTS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace tdict::internal {

// Lays the rows end to end, each as wide as its weight, and puts as many evenly
// spaced marks on them as there are rows. An epoch shuffles the marks instead
// of the rows. So it needs no table of rows, and neighboring marks still give
// neighboring rows.
class EpisodeWeights {
 public:
  // `edges` has the first row of each episode, and then the number of rows.
  static absl::StatusOr<EpisodeWeights> Create(absl::Span<const double> weights,
                                               absl::Span<const int64_t> edges);

  // The row under a mark. `phase`, from 0 up to 1, shifts all the marks.
  int64_t RowAt(int64_t mark, double phase) const;

 private:
  // An episode that can be drawn.
  struct Episode {
    double first_mark;
    double marks_per_row;
    int64_t first_row;
    int64_t last_row;
  };

  std::vector<Episode> episodes_;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_LOADER_EPISODE_WEIGHTS_H_
