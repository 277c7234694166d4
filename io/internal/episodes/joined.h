// Episodes that their writer has already joined, as Diffusion Policy does. The
// leaf meta/episode_ends has the row after each of them.

#ifndef TDICT_IO_INTERNAL_EPISODES_JOINED_H_
#define TDICT_IO_INTERNAL_EPISODES_JOINED_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// The group of `root` that holds such episodes, if `pattern` is "GROUP", or is
// "GROUP/*" and the group has leaves of its own.
std::optional<std::string> FindJoinedGroup(const TensorDict& root,
                                           std::string_view pattern);

// The result is as for OpenEpisodes(). Takes the `keys` of the group, or all if
// there are none, except `exclude`.
absl::StatusOr<TensorDict> OpenJoined(const TensorDict& root,
                                      const std::string& group,
                                      const std::vector<Key>& keys,
                                      const std::vector<Key>& exclude);

}  // namespace tdict::internal

#endif  // TDICT_IO_INTERNAL_EPISODES_JOINED_H_
