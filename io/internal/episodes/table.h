// What belongs to whole episodes, as a dict with a row for each.

#ifndef TDICT_IO_INTERNAL_EPISODES_TABLE_H_
#define TDICT_IO_INTERNAL_EPISODES_TABLE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "tdict/io/internal/episodes/survey.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// The child "episodes" of OpenEpisodes().
absl::StatusOr<TensorDict> OpenTable(
    const std::shared_ptr<const Survey>& survey);

}  // namespace tdict::internal

#endif  // TDICT_IO_INTERNAL_EPISODES_TABLE_H_
