#include "tdict/parallel/internal/replay/replay_sampler.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/parallel/internal/replay/replay_reader.h"
#include "tdict/parallel/internal/sampling.h"
#include "tdict/parallel/internal/windows.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

using Ticket = ReplayControl::Ticket;

// Some keys of a sample, which take the same steps of each window.
struct Part {
  const RowLayout* layout;
  TensorDict out;
  int64_t first_step;
  int64_t steps;
};

// The windows of a sample, one after another, and their drawn steps'
// priorities.
struct Drawn {
  std::vector<Ticket> tickets;
  std::vector<float> priorities;
};

// Copies `windows`, which are those of the sample from number `first` on.
void CopyWindows(absl::Span<const Part> parts, absl::Span<const Ticket> windows,
                 int64_t steps, int64_t first) {
  std::vector<int64_t> slots;
  for (const Part& part : parts) {
    slots.resize(windows.size() / steps * part.steps);
    auto slot = slots.begin();
    for (size_t i = part.first_step; i < windows.size(); i += steps) {
      for (const Ticket& step : windows.subspan(i, part.steps))
        *slot++ = step.slot;
    }
    part.layout->RequestIfCold(slots);
    part.layout->Read(slots, part.out, first * part.steps);
  }
}

// Draws `count` windows and copies them. One that is overwritten meanwhile is
// drawn again.
absl::StatusOr<Drawn> DrawAndCopy(const ReplayControl& control,
                                  const EpisodeLinks& links,
                                  const WindowRules& rules, int64_t count,
                                  uint64_t seed, absl::Span<const Part> parts) {
  const int64_t steps = rules.steps();
  Drawn drawn{std::vector<Ticket>(count * steps),
              std::vector<float>(rules.priorities != nullptr ? count : 0)};
  if (count == 0) return drawn;
  const absl::Span<Ticket> tickets = absl::MakeSpan(drawn.tickets);
  const absl::Span<float> priorities = absl::MakeSpan(drawn.priorities);
  WindowPicker picker(control, links, rules, seed);
  TDICT_RETURN_IF_ERROR(picker.Pick(tickets, priorities));
  CopyWindows(parts, tickets, steps, 0);

  const int64_t intact = control.OldestIntact();
  for (int64_t i = 0; i < count; ++i) {
    const absl::Span<Ticket> window = tickets.subspan(i * steps, steps);
    // Its first step is its oldest.
    for (int64_t attempt = 0, oldest = intact; window[0].id < oldest;
         ++attempt, oldest = control.OldestIntact()) {
      constexpr int kAttempts = 10'000;
      if (attempt == kAttempts) return OvertakenError();
      TDICT_RETURN_IF_ERROR(picker.Pick(
          window, priorities.empty() ? priorities : priorities.subspan(i, 1)));
      CopyWindows(parts, window, steps, i);
    }
  }
  return drawn;
}

// A step of a window is padding if it repeats its neighbor on the side of the
// drawn step.
absl::StatusOr<Tensor> MaskOf(absl::Span<const Ticket> windows,
                              const WindowRules& rules,
                              const KeyWindow& window) {
  TDICT_ASSIGN_OR_RETURN(
      Tensor mask,
      Tensor::Empty(DType::kBool,
                    {std::ssize(windows) / rules.steps(), StepsOf(window)}));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<bool> real, mask.AsSpan<bool>());
  bool* out = real.data();
  for (int64_t drawn = rules.before; drawn < std::ssize(windows);
       drawn += rules.steps()) {
    for (int64_t i = drawn - window.before; i <= drawn + window.after; ++i)
      *out++ =
          i == drawn || windows[i].id != windows[i < drawn ? i + 1 : i - 1].id;
  }
  return mask;
}

// Fills `batch` with a window for each of some keys.
absl::StatusOr<std::vector<float>> SampleKeyWindows(
    const ReplayControl& control, const RowLayout& layout,
    const EpisodeLinks& links, const WindowRules& rules, uint64_t seed,
    const SampleOptions& options, ReplayBatch& batch) {
  const int64_t count = std::ssize(batch.ids);
  TDICT_ASSIGN_OR_RETURN(const WindowedKeys keys,
                         WindowedKeys::Create(layout.rows(), options.windows));
  std::vector<RowLayout> layouts(keys.parts().size());
  std::vector<TensorDict> gathered(layouts.size());
  std::vector<Part> parts;
  for (size_t i = 0; i < layouts.size(); ++i) {
    const KeyWindow window =
        i < options.windows.size() ? options.windows[i] : KeyWindow();
    TDICT_ASSIGN_OR_RETURN(layouts[i], RowLayout::Of(keys.parts()[i]));
    TDICT_ASSIGN_OR_RETURN(gathered[i],
                           layouts[i].Allocate({count * StepsOf(window)}));
    parts.push_back({&layouts[i], gathered[i], rules.before - window.before,
                     StepsOf(window)});
  }
  TDICT_ASSIGN_OR_RETURN(
      Drawn drawn, DrawAndCopy(control, links, rules, count, seed, parts));
  for (int64_t i = 0; i < count; ++i)
    batch.ids[i] = drawn.tickets[i * rules.steps() + rules.before].id;

  TDICT_ASSIGN_OR_RETURN(batch.rows, keys.Merge(gathered, count));
  TDICT_ASSIGN_OR_RETURN(TensorDict masks, TensorDict::Create({count}));
  for (const KeyWindow& window : options.windows) {
    TDICT_ASSIGN_OR_RETURN(const Tensor mask,
                           MaskOf(drawn.tickets, rules, window));
    TDICT_RETURN_IF_ERROR(masks.Set(window.key, mask));
  }
  TDICT_RETURN_IF_ERROR(AddToBatch(batch.rows, options.mask_key, masks));
  return std::move(drawn.priorities);
}

// The importance weight of a row is (rows * probability)^-beta. Divided by the
// largest, that depends on nothing but the priorities of the sample.
absl::StatusOr<Tensor> WeightsOf(std::vector<float> priorities, double beta) {
  float lowest = PriorityTree::kMostPriority;
  for (const float priority : priorities) lowest = std::min(lowest, priority);
  for (float& priority : priorities)
    priority = std::pow(lowest / priority, static_cast<float>(beta));
  return Tensor::FromVector(std::move(priorities));
}

absl::StatusOr<WindowRules> RulesFor(const SampleOptions& options,
                                     const TensorDict& rows) {
  if (std::isnan(options.beta) || options.beta < 0 || options.beta > 1)
    return Invalid("beta is ", options.beta, ", but must be from 0 to 1");
  TDICT_RETURN_IF_ERROR(CheckWindows(options.windows, rows));
  WindowRules rules{.pads = true};
  for (const KeyWindow& window : options.windows) {
    rules.before = std::max(rules.before, window.before);
    rules.after = std::max(rules.after, window.after);
  }
  if (rules.after > 0 && options.done_key.empty())
    return Invalid(
        "a window with steps after the drawn one needs done_key, the leaf that "
        "marks the last step of each episode");
  return rules;
}

}  // namespace

absl::StatusOr<std::vector<float>> SampleRows(const ReplayControl& control,
                                              const RowLayout& layout,
                                              const WindowRules& rules,
                                              uint64_t seed,
                                              ReplayBatch& batch) {
  TDICT_ASSIGN_OR_RETURN(
      Drawn drawn, DrawAndCopy(control, EpisodeLinks(control), rules,
                               std::ssize(batch.ids) / rules.steps(), seed,
                               {Part{&layout, batch.rows, 0, rules.steps()}}));
  std::ranges::transform(drawn.tickets, batch.ids.begin(), &Ticket::id);
  return std::move(drawn.priorities);
}

absl::StatusOr<ReplayBatch> SampleSteps(const ReplayControl& control,
                                        const RowLayout& layout,
                                        Successors& successors, int64_t count,
                                        uint64_t seed,
                                        const SampleOptions& options) {
  TDICT_ASSIGN_OR_RETURN(WindowRules rules, RulesFor(options, layout.rows()));
  rules.priorities = control.priorities();
  if (count > kMaxSampledRows / rules.steps())
    return Exhausted("cannot sample ", count, " times ", rules.steps(),
                     " rows; the limit is ", kMaxSampledRows);
  EpisodeLinks links(control);
  if (!options.done_key.empty())
    TDICT_RETURN_IF_ERROR(links.UseDoneLeaf(layout.rows(), options.done_key));
  if (rules.after > 0) TDICT_RETURN_IF_ERROR(links.UseSuccessors(successors));

  ReplayBatch batch{.ids = std::vector<int64_t>(count)};
  std::vector<float> priorities;
  if (options.windows.empty()) {
    TDICT_ASSIGN_OR_RETURN(batch.rows, layout.Allocate({count}));
    TDICT_ASSIGN_OR_RETURN(priorities,
                           SampleRows(control, layout, rules, seed, batch));
  } else {
    TDICT_ASSIGN_OR_RETURN(
        priorities,
        SampleKeyWindows(control, layout, links, rules, seed, options, batch));
  }
  if (rules.priorities == nullptr || options.weight_key.empty()) return batch;
  TDICT_ASSIGN_OR_RETURN(const Tensor weights,
                         WeightsOf(std::move(priorities), options.beta));
  TDICT_RETURN_IF_ERROR(AddToBatch(batch.rows, options.weight_key, weights));
  return batch;
}

}  // namespace tdict::internal
