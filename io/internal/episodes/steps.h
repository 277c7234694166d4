// The steps of all the episodes, as one lazy dict.

#ifndef TDICT_IO_INTERNAL_EPISODES_STEPS_H_
#define TDICT_IO_INTERNAL_EPISODES_STEPS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "tdict/io/internal/episodes/survey.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// The child "steps" of OpenEpisodes().
absl::StatusOr<TensorDict> OpenSteps(
    const std::shared_ptr<const Survey>& survey);

}  // namespace tdict::internal

#endif  // TDICT_IO_INTERNAL_EPISODES_STEPS_H_
