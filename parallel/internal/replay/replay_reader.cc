#include "tdict/parallel/internal/replay/replay_reader.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/random.h"
#include "tdict/parallel/internal/sampling.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

using Ticket = ReplayControl::Ticket;

// Draws the last step of a window, and follows the links back from it. A draw
// that ends no window is rejected, so every window is equally likely. Once the
// rejections have cost about as much as one pass over the buffer, that pass
// lists the last step of every window, and further draws are from the list.
class WindowPicker {
 public:
  WindowPicker(const ReplayControl& control, uint64_t seed)
      : control_(control), random_(seed) {}

  // Fills each `length` tickets of `windows` with rows that are held now.
  absl::Status Pick(absl::Span<Ticket> windows, int64_t length) {
    const ReplayControl::Range ids = control_.Ids();
    if (ids.end - ids.begin < length) return NoWindow(length);
    // All are drawn before any is looked at, so that their cache misses
    // overlap.
    const Ticket oldest = control_.TicketOf(ids.begin);
    for (size_t last = length - 1; last < windows.size(); last += length) {
      windows[last] =
          ends_.empty()
              ? control_.Advanced(oldest, random_.Below(ids.end - ids.begin))
              : Draw(ids);
      control_.Prefetch(windows[last]);
    }
    control_.RequestIfCold(windows, length);
    for (size_t first = 0; first < windows.size(); first += length) {
      const absl::Span<Ticket> window = windows.subspan(first, length);
      for (bool listed_none = false; !FollowBack(window);) {
        const ReplayControl::Range now = control_.Ids();
        if (wasted_reads_ > kFreeReads + (now.end - now.begin) / kRowsPerRead) {
          FindEnds(length);
          // Writers can overtake one pass over a small buffer, so it takes two,
          // and the draws between them, to show that there is no window.
          if (ends_.empty() && std::exchange(listed_none, true))
            return NoWindow(length);
        }
        window.back() = Draw(now);
      }
    }
    return absl::OkStatus();
  }

 private:
  // The rows that a pass lists in the time of one read for a draw.
  static constexpr int64_t kRowsPerRead = 16;
  // Too few reads to be worth a pass over even the smallest buffer.
  static constexpr int64_t kFreeReads = 1024;

  static absl::Status NoWindow(int64_t length) {
    if (length == 1) return Precondition("the replay buffer holds no row");
    return Precondition("the replay buffer holds no ", length,
                        " consecutive steps of one trajectory");
  }

  Ticket Draw(ReplayControl::Range ids) {
    if (!ends_.empty())
      return control_.TicketOf(ends_[random_.Below(std::ssize(ends_))]);
    return control_.TicketOf(ids.begin + random_.Below(ids.end - ids.begin));
  }

  bool FollowBack(absl::Span<Ticket> window) {
    size_t step = window.size() - 1;
    for (; control_.Holds(window[step]); --step) {
      if (step == 0) return true;
      const int64_t previous = control_.Previous(window[step]);
      if (previous == ReplayControl::kNoRow) break;
      window[step - 1] = control_.TicketOf(previous);
    }
    wasted_reads_ += static_cast<int64_t>(window.size() - step);
    return false;
  }

  void FindEnds(int64_t length) {
    const auto [begin, end] = control_.Ids();
    const Ticket oldest = control_.TicketOf(begin);
    // Counted no further than `length`, which is at most kMaxSampledRows.
    std::vector<int32_t> steps_held(end - begin);
    ends_.clear();
    wasted_reads_ = 0;
    for (int64_t i = 0; i < end - begin; ++i) {
      const Ticket ticket = control_.Advanced(oldest, i);
      if (!control_.Holds(ticket)) continue;
      const int64_t previous = control_.Previous(ticket);
      const int32_t before =
          previous >= begin ? steps_held[previous - begin] : 0;
      steps_held[i] = before + int32_t{before < length};
      if (steps_held[i] == length) ends_.push_back(ticket.id);
    }
  }

  const ReplayControl& control_;
  Random random_;
  // The last step of every window, once they prove rare.
  std::vector<int64_t> ends_;
  // The rows that rejected draws have read since the last pass.
  int64_t wasted_reads_ = 0;
};

void Copy(const RowLayout& layout, absl::Span<const Ticket> tickets,
          const TensorDict& out, int64_t first) {
  std::vector<int64_t> slots(tickets.size());
  std::ranges::transform(tickets, slots.begin(), &Ticket::slot);
  layout.RequestIfCold(slots);
  layout.Read(slots, out, first);
}

}  // namespace

absl::Status SampleWindows(const ReplayControl& control,
                           const RowLayout& layout, int64_t length,
                           uint64_t seed, const TensorDict& out,
                           absl::Span<int64_t> ids) {
  if (ids.empty()) return absl::OkStatus();
  WindowPicker picker(control, seed);
  std::vector<Ticket> tickets(ids.size());
  TDICT_RETURN_IF_ERROR(picker.Pick(absl::MakeSpan(tickets), length));
  Copy(layout, tickets, out, 0);

  const int64_t intact = control.OldestIntact();
  for (int64_t first = 0; first < std::ssize(ids); first += length) {
    const absl::Span<Ticket> window =
        absl::MakeSpan(tickets).subspan(first, length);
    // Its first step is its oldest.
    for (int64_t attempt = 0, oldest = intact; window[0].id < oldest;
         ++attempt, oldest = control.OldestIntact()) {
      constexpr int kAttempts = 10'000;
      if (attempt == kAttempts)
        return absl::AbortedError(
            "the rows are overwritten faster than they can be copied; the "
            "buffer needs more capacity");
      TDICT_RETURN_IF_ERROR(picker.Pick(window, length));
      Copy(layout, window, out, first);
    }
  }
  std::ranges::transform(tickets, ids.begin(), &Ticket::id);
  return absl::OkStatus();
}

Stretch FindStretch(const ReplayControl& control, int64_t from,
                    int64_t max_rows) {
  using Fate = ReplayControl::Fate;
  const auto [begin, end] = control.Ids();
  Stretch stretch{.next = std::max(from, begin)};
  stretch.missed = stretch.next - from;
  for (; stretch.next < end && std::ssize(stretch.ids) < max_rows;
       ++stretch.next) {
    const Fate fate = control.FateOf(control.TicketOf(stretch.next));
    if (fate == Fate::kPending) break;
    if (fate == Fate::kHeld) stretch.ids.push_back(stretch.next);
    if (fate == Fate::kOverwritten) ++stretch.missed;
  }
  return stretch;
}

absl::StatusOr<TensorDict> CopyStretch(const ReplayControl& control,
                                       const RowLayout& layout,
                                       Stretch& stretch) {
  std::vector<Ticket> tickets;
  tickets.reserve(stretch.ids.size());
  for (const int64_t id : stretch.ids) tickets.push_back(control.TicketOf(id));
  TDICT_ASSIGN_OR_RETURN(TensorDict rows,
                         layout.Allocate({std::ssize(tickets)}));
  Copy(layout, tickets, rows, 0);

  const auto whole =
      std::ranges::lower_bound(stretch.ids, control.OldestIntact());
  const int64_t torn = whole - stretch.ids.begin();
  stretch.ids.erase(stretch.ids.begin(), whole);
  stretch.missed += torn;
  return torn == 0 ? rows : rows.Index({Slice(torn, kEnd)});
}

}  // namespace tdict::internal
