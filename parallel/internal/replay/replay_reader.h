// Copies rows, in order, out of a replay buffer that others are writing.

#ifndef TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_READER_H_
#define TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_READER_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/internal/replay/replay_control.h"
#include "tdict/parallel/internal/replay/row_layout.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Rows in the order of their ids, as far as the first that is still being
// written.
struct ReadyRows {
  std::vector<int64_t> ids;
  int64_t next;        // The id to go on from.
  int64_t missed = 0;  // Of those passed, the ones that were overwritten.
};
ReadyRows FindReadyRows(const ReplayControl& control, int64_t from,
                        int64_t max_rows);

// Rows that are overwritten meanwhile leave `ready`, and count as missed.
absl::StatusOr<TensorDict> CopyReadyRows(const ReplayControl& control,
                                         const RowLayout& layout,
                                         ReadyRows& ready);

// The error of a reader that has tried in vain to copy rows before the writers
// come round.
absl::Status OvertakenError();

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_READER_H_
