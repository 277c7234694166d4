// Copies a whole replay buffer while others write it.

#ifndef TDICT_PARALLEL_INTERNAL_REPLAY_SNAPSHOT_H_
#define TDICT_PARALLEL_INTERNAL_REPLAY_SNAPSHOT_H_

#include "absl/status/status.h"
#include "tdict/parallel/internal/replay/replay_control.h"
#include "tdict/parallel/internal/replay/row_layout.h"

namespace tdict::internal {

// Fills a new buffer, which nobody else has open, with the rows that a buffer
// of the same kind held at one moment during the call. They keep their ids,
// their trajectories and their priorities.
absl::Status CopyBuffer(const ReplayControl& from, const RowLayout& from_rows,
                        ReplayControl& to, const RowLayout& to_rows);

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_REPLAY_SNAPSHOT_H_
