// Chooses the steps of a sample from a replay buffer.

#ifndef TDICT_PARALLEL_INTERNAL_REPLAY_WINDOW_PICKER_H_
#define TDICT_PARALLEL_INTERNAL_REPLAY_WINDOW_PICKER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/base/internal/random.h"
#include "tdict/parallel/internal/replay/episode_links.h"
#include "tdict/parallel/internal/replay/priority_tree.h"
#include "tdict/parallel/internal/replay/replay_control.h"

namespace tdict::internal {

// How to draw windows. A single row is a window with no step before or after.
struct WindowRules {
  int64_t before = 0;
  int64_t after = 0;
  // Whether a window may reach beyond its episode. It then repeats the step at
  // the edge.
  bool pads = false;
  // If null, draws are uniform.
  const PriorityTree* priorities = nullptr;

  int64_t steps() const { return before + 1 + after; }
};

// Draws a step, and follows the links from it. A draw whose window is not
// complete is rejected, which leaves the others in their proportions. Once the
// rejections have cost about as much as one pass over the buffer, that pass
// lists the steps with complete windows, and further draws are from the list.
class WindowPicker {
 public:
  using Ticket = ReplayControl::Ticket;

  WindowPicker(const ReplayControl& control, const EpisodeLinks& links,
               const WindowRules& rules, uint64_t seed)
      : control_(control), links_(links), rules_(rules), random_(seed) {}

  // Fills `windows`, one after another, with rows that are held now. With
  // priorities, sets that of each drawn step in `priorities`.
  absl::Status Pick(absl::Span<Ticket> windows, absl::Span<float> priorities);

 private:
  // Sets the drawn step of each window. A rejected draw gets the id kNoRow.
  void Draw(ReplayControl::Range ids, absl::Span<Ticket> windows);
  Ticket DrawFromList();
  // Fills in the steps around the drawn one, or returns false.
  bool Complete(absl::Span<Ticket> window);
  // Returns the step's priority, or 1 if draws are uniform.
  float PriorityOf(const Ticket& step) const;
  void ListCandidates();
  absl::Status NoWindow() const;

  const ReplayControl& control_;
  const EpisodeLinks& links_;
  const WindowRules rules_;
  Random random_;
  std::optional<PriorityTree::Drawer> drawer_;
  // The steps with complete windows, once they prove rare.
  std::vector<int64_t> candidates_;
  // With priorities, the sum of those of the candidates up to each.
  std::vector<double> cumulative_;
  // The rows that rejected draws have read since the last pass.
  int64_t wasted_reads_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_REPLAY_WINDOW_PICKER_H_
