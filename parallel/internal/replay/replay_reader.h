// Copies rows out of a replay buffer that others are writing.
#ifndef TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_READER_H_
#define TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_READER_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/parallel/internal/replay/replay_control.h"
#include "tdict/parallel/internal/replay/row_layout.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Fills `out`, which `layout` has checked, with windows of `length` steps, and
// `ids` with the id of each step. Every window is equally likely.
absl::Status SampleWindows(const ReplayControl& control,
                           const RowLayout& layout, int64_t length,
                           uint64_t seed, const TensorDict& out,
                           absl::Span<int64_t> ids);

// Rows in the order of their ids, as far as the first that is still being
// written.
struct Stretch {
  std::vector<int64_t> ids;
  int64_t next;        // The id to go on from.
  int64_t missed = 0;  // Of those passed, the ones that were overwritten.
};
Stretch FindStretch(const ReplayControl& control, int64_t from,
                    int64_t max_rows);

// Rows that are overwritten meanwhile leave the stretch, and count as missed.
absl::StatusOr<TensorDict> CopyStretch(const ReplayControl& control,
                                       const RowLayout& layout,
                                       Stretch& stretch);

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_READER_H_
