// Works out from the shapes alone how many steps each episode has.

#ifndef TDICT_IO_INTERNAL_EPISODES_ROLES_H_
#define TDICT_IO_INTERNAL_EPISODES_ROLES_H_

#include "absl/status/status.h"
#include "tdict/io/internal/episodes/survey.h"
#include "tdict/tensordict/key.h"

namespace tdict::internal {

// Sets the lengths of `survey`, and the role of each field. `steps` is as in
// EpisodesOptions.
absl::Status AssignRoles(const Key& steps, Survey& survey);

}  // namespace tdict::internal

#endif  // TDICT_IO_INTERNAL_EPISODES_ROLES_H_
