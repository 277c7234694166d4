#include "tdict/parallel/internal/replay/snapshot.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "tdict/parallel/internal/replay/replay_reader.h"

namespace tdict::internal {
namespace {

using Ticket = ReplayControl::Ticket;

// The writers overwrite the oldest rows while those are copied. So each pass
// copies the rows that came during the one before, which replace them in the
// copy too. After a pass that has lost no row, the copy is whole.
class Copier {
 public:
  Copier(const ReplayControl& from, const RowLayout& from_rows,
         ReplayControl& to, const RowLayout& to_rows)
      : from_(from), from_rows_(from_rows), to_(to), to_rows_(to_rows) {}

  absl::Status Run() {
    // Enough for a small buffer whose writers happen to interrupt every pass.
    int64_t rows_left = 8 * from_.capacity() + (int64_t{1} << 20);
    int64_t next = 0;
    do {
      const auto [begin, end] = from_.Ids();
      next = std::max(next, begin);
      rows_left -= end - next;
      if (rows_left < 0) return OvertakenError();
      lost_a_row_ = false;
      while (next < end) next += CopyRun(next, end - next);
      // A later step of the same trajectory may have been copied by now.
      for (const int64_t id : std::exchange(unfinished_, {})) {
        if (id >= begin) CopyRun(id, 1);
      }
    } while (lost_a_row_);
    if (PriorityTree* priorities = to_.priorities())
      priorities->RaiseHighest(from_.priorities()->highest());
    return absl::OkStatus();
  }

 private:
  // Copies up to `most` rows from the id `first` on, and returns how many.
  int64_t CopyRun(int64_t first, int64_t most) {
    constexpr int64_t kRunBytes = int64_t{256} << 10;
    const Ticket start = from_.TicketOf(first);
    const int64_t count =
        std::min({most, from_.capacity() - start.slot,
                  1 + kRunBytes / (from_rows_.row_bytes() + 16)});
    for (int64_t i = 0; i < count; ++i) CopyControl(from_.Advanced(start, i));
    to_rows_.CopySlots(from_rows_, start.slot, count);
    if (first < from_.OldestIntact()) lost_a_row_ = true;
    return count;
  }

  void CopyControl(const Ticket& ticket) {
    const bool held = from_.Holds(ticket);
    to_.Restore(ticket,
                held ? std::optional(from_.Previous(ticket)) : std::nullopt);
    if (PriorityTree* priorities = to_.priorities())
      priorities->Set(
          ticket.slot, ticket.lap,
          held ? from_.priorities()->Get(ticket.slot, ticket.lap) : 0,
          /*is_new=*/true);
    if (!held) unfinished_.push_back(ticket.id);
  }

  const ReplayControl& from_;
  const RowLayout& from_rows_;
  ReplayControl& to_;
  const RowLayout& to_rows_;
  // The ids that had no complete row at their turn.
  std::vector<int64_t> unfinished_;
  bool lost_a_row_ = false;
};

}  // namespace

absl::Status CopyBuffer(const ReplayControl& from, const RowLayout& from_rows,
                        ReplayControl& to, const RowLayout& to_rows) {
  return Copier(from, from_rows, to, to_rows).Run();
}

}  // namespace tdict::internal
