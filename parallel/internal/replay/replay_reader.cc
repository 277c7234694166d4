#include "tdict/parallel/internal/replay/replay_reader.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

ReadyRows FindReadyRows(const ReplayControl& control, int64_t from,
                        int64_t max_rows) {
  using RowState = ReplayControl::RowState;
  const auto [begin, end] = control.Ids();
  ReadyRows ready{.next = std::max(from, begin)};
  ready.missed = ready.next - from;
  for (; ready.next < end && std::ssize(ready.ids) < max_rows; ++ready.next) {
    const RowState state = control.StateOf(control.TicketOf(ready.next));
    if (state == RowState::kPending) break;
    if (state == RowState::kHeld) ready.ids.push_back(ready.next);
    if (state == RowState::kOverwritten) ++ready.missed;
  }
  return ready;
}

absl::StatusOr<TensorDict> CopyReadyRows(const ReplayControl& control,
                                         const RowLayout& layout,
                                         ReadyRows& ready) {
  std::vector<int64_t> slots;
  slots.reserve(ready.ids.size());
  for (const int64_t id : ready.ids) slots.push_back(control.TicketOf(id).slot);
  TDICT_ASSIGN_OR_RETURN(TensorDict rows, layout.Allocate({std::ssize(slots)}));
  layout.RequestIfCold(slots);
  layout.Read(slots, rows, 0);

  const auto whole =
      std::ranges::lower_bound(ready.ids, control.OldestIntact());
  const int64_t torn = whole - ready.ids.begin();
  ready.ids.erase(ready.ids.begin(), whole);
  ready.missed += torn;
  return torn == 0 ? rows : rows.Index({Slice(torn, kEnd)});
}

absl::Status OvertakenError() {
  return absl::AbortedError(
      "the rows are overwritten faster than they can be copied; the buffer "
      "needs more capacity");
}

}  // namespace tdict::internal
