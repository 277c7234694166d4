// Opens recorded demonstrations as one dataset. See docs/episodes.md.

#ifndef TDICT_IO_EPISODES_H_
#define TDICT_IO_EPISODES_H_

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// What OpenEpisodes() takes from its source.
struct EpisodesOptions {
  // The key of a list of names in the file, such as {"mask", "train"}. If set,
  // only the episodes with those names are taken.
  Key only;
  // The keys to take from each episode. If empty, all are taken.
  std::vector<Key> keys;
  // The keys to leave out of each episode.
  std::vector<Key> exclude;
  // The key of a leaf that has one row for each step, such as "actions". It is
  // needed only where the shapes leave the number of steps in doubt.
  Key steps;
};

// Opens the episodes at `path` as one lazy, read-only dataset. They are the
// groups of a file or saved dict that `pattern` matches, such as "data/*", or
// the files of a folder, such as "episode_*.hdf5". The pattern is as in a
// shell, and their order is natural: 2 comes before 10. If the file has the
// leaf meta/episode_ends, the pattern may instead name a group, such as "data",
// in which the episodes are already joined.
//
// The result has no batch dimensions, and these children:
//
// - "steps": the steps of all the episodes, with their boundaries. A leaf with
//   one row more than there are steps gives both KEY and {"next", KEY}. Encoded
//   images become jagged uint8 rows.
// - "episodes": a row for each episode, with its "name" and "length", its
//   "attributes", and under "data" the leaves that have no row for each step.
// - "other", if the file has entries outside the episodes.
//
// Every episode must have the same keys and dtypes. Returns NotFound if the
// pattern matches none, and InvalidArgument if the number of steps is in doubt.
// The files must not change while the result is in use.
absl::StatusOr<TensorDict> OpenEpisodes(const std::filesystem::path& path,
                                        std::string_view pattern,
                                        const EpisodesOptions& options = {});

}  // namespace tdict

#endif  // TDICT_IO_EPISODES_H_
