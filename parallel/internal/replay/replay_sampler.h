// Copies random rows and windows out of a replay buffer that others are
// writing.

#ifndef TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_SAMPLER_H_
#define TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_SAMPLER_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/parallel/internal/replay/episode_links.h"
#include "tdict/parallel/internal/replay/replay_control.h"
#include "tdict/parallel/internal/replay/row_layout.h"
#include "tdict/parallel/internal/replay/window_picker.h"
#include "tdict/parallel/replay_options.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Fills `batch`, whose rows `layout` has checked and whose ids have their
// length, with windows of whole rows. Returns the priority of each drawn step,
// if the rules have priorities.
absl::StatusOr<std::vector<float>> SampleRows(const ReplayControl& control,
                                              const RowLayout& layout,
                                              const WindowRules& rules,
                                              uint64_t seed,
                                              ReplayBatch& batch);

// Does the work of ReplayBuffer::Sample() with options.
absl::StatusOr<ReplayBatch> SampleSteps(const ReplayControl& control,
                                        const RowLayout& layout,
                                        Successors& successors, int64_t count,
                                        uint64_t seed,
                                        const SampleOptions& options);

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_SAMPLER_H_
