#include "tdict/parallel/internal/replay/window_picker.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"

namespace tdict::internal {
namespace {

using Link = EpisodeLinks::Link;

// The rows that a pass lists in the time of one read for a draw.
constexpr int64_t kRowsPerRead = 16;
// Too few reads to be worth a pass over even the smallest buffer.
constexpr int64_t kFreeReads = 1024;

}  // namespace

absl::Status WindowPicker::Pick(absl::Span<Ticket> windows,
                                absl::Span<float> priorities) {
  const int64_t steps = rules_.steps();
  const ReplayControl::Range ids = control_.Ids();
  if (ids.end - ids.begin < (rules_.pads ? 1 : steps)) return NoWindow();
  if (rules_.priorities != nullptr) drawer_.emplace(*rules_.priorities);
  // All are drawn before any is looked at, so that their cache misses overlap.
  Draw(ids, windows);
  control_.RequestIfCold(windows, steps, rules_.before);
  for (size_t i = 0; i * steps < windows.size(); ++i) {
    const absl::Span<Ticket> window = windows.subspan(i * steps, steps);
    for (bool listed_none = false;;) {
      if (Complete(window)) {
        if (!drawer_) break;
        priorities[i] = PriorityOf(window[rules_.before]);
        if (priorities[i] > 0) break;
        ++wasted_reads_;
      }
      const ReplayControl::Range now = control_.Ids();
      if (wasted_reads_ > kFreeReads + (now.end - now.begin) / kRowsPerRead) {
        ListCandidates();
        // Writers can overtake one pass over a small buffer, so it takes two,
        // and the draws between them, to show that there is no window.
        if (candidates_.empty() && std::exchange(listed_none, true))
          return NoWindow();
      }
      Draw(now, window);
    }
  }
  return absl::OkStatus();
}

void WindowPicker::Draw(ReplayControl::Range ids, absl::Span<Ticket> windows) {
  const auto for_each_window = [&](auto draw) {
    for (size_t i = rules_.before; i < windows.size(); i += rules_.steps()) {
      windows[i] = draw();
      control_.Prefetch(windows[i]);
    }
  };
  if (!candidates_.empty())
    return for_each_window([&] { return DrawFromList(); });
  const Ticket oldest = control_.TicketOf(ids.begin);
  if (!drawer_) {
    return for_each_window([&] {
      return control_.Advanced(oldest, random_.Below(ids.end - ids.begin));
    });
  }
  absl::InlinedVector<int64_t, 1> slots(windows.size() / rules_.steps());
  drawer_->Draw(random_, absl::MakeSpan(slots));
  for_each_window([&, next = slots.begin()]() mutable {
    const int64_t slot = *next++;
    return slot == PriorityTree::kNoSlot ? Ticket{.id = ReplayControl::kNoRow}
                                         : control_.InSlot(oldest, slot);
  });
}

WindowPicker::Ticket WindowPicker::DrawFromList() {
  if (!drawer_)
    return control_.TicketOf(
        candidates_[random_.Below(std::ssize(candidates_))]);
  const auto found =
      std::upper_bound(cumulative_.begin(), cumulative_.end() - 1,
                       random_.Fraction() * cumulative_.back());
  return control_.TicketOf(candidates_[found - cumulative_.begin()]);
}

bool WindowPicker::Complete(absl::Span<Ticket> window) {
  const Ticket& drawn = window[rules_.before];
  int64_t reads = 1;
  const auto follows = [&](Link link) {
    reads += int64_t{link != Link::kEdge};
    return link == Link::kFound || (link == Link::kEdge && rules_.pads);
  };
  bool complete = drawn.id != ReplayControl::kNoRow && control_.Holds(drawn);
  for (size_t i = rules_.before; complete && i > 0; --i)
    complete = follows(links_.Before(window[i], window[i - 1]));
  for (size_t i = rules_.before; complete && i + 1 < window.size(); ++i)
    complete = follows(links_.After(window[i], window[i + 1]));
  if (!complete) wasted_reads_ += reads;
  return complete;
}

float WindowPicker::PriorityOf(const Ticket& step) const {
  return drawer_ ? rules_.priorities->Get(step.slot, step.lap) : 1;
}

void WindowPicker::ListCandidates() {
  const auto [begin, end] = control_.Ids();
  const Ticket oldest = control_.TicketOf(begin);
  // For each row, how many steps a window of it lacks on one side.
  std::vector<int32_t> lacking(end - begin);
  std::vector<bool> complete(end - begin, true);
  // The rows are visited so that each comes after its neighbor on that side.
  const auto check_side = [&, begin = begin, end = end](bool ahead) {
    const auto wanted =
        static_cast<int32_t>(ahead ? rules_.after : rules_.before);
    for (int64_t n = 0; n < end - begin; ++n) {
      const int64_t i = ahead ? end - begin - 1 - n : n;
      const Ticket step = control_.Advanced(oldest, i);
      const bool held = control_.Holds(step);
      lacking[i] = wanted;
      if (held && wanted > 0) {
        Ticket other{};
        const Link link =
            ahead ? links_.After(step, other) : links_.Before(step, other);
        if (link == Link::kEdge && rules_.pads) lacking[i] = 0;
        if (link == Link::kFound && other.id >= begin && other.id < end)
          lacking[i] = std::max(lacking[other.id - begin] - 1, 0);
      }
      if (!held || lacking[i] > 0) complete[i] = false;
    }
  };
  check_side(/*ahead=*/false);
  if (rules_.after > 0) check_side(/*ahead=*/true);

  candidates_.clear();
  cumulative_.clear();
  wasted_reads_ = 0;
  double total = 0;
  for (int64_t i = 0; i < end - begin; ++i) {
    const float priority =
        complete[i] ? PriorityOf(control_.Advanced(oldest, i)) : 0;
    if (priority == 0) continue;
    candidates_.push_back(begin + i);
    if (drawer_) cumulative_.push_back(total += priority);
  }
}

absl::Status WindowPicker::NoWindow() const {
  const char* priority =
      rules_.priorities != nullptr ? " with a priority above 0" : "";
  if (rules_.steps() == 1)
    return Precondition("the replay buffer holds no row", priority);
  if (!rules_.pads)
    return Precondition("the replay buffer holds no ", rules_.steps(),
                        " consecutive steps of one trajectory");
  return Precondition(
      "the replay buffer holds no step", priority,
      " whose window is complete; that takes the ", rules_.before,
      " steps before it and the ", rules_.after,
      " after it, in one trajectory, or the ends of its episode");
}

}  // namespace tdict::internal
