// Finds the episodes that a pattern names.

#ifndef TDICT_IO_INTERNAL_EPISODES_SOURCES_H_
#define TDICT_IO_INTERNAL_EPISODES_SOURCES_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

struct EpisodeSources {
  // In natural order. There is at least one.
  std::vector<std::string> names;
  // Opens the episode at a position, from any thread.
  std::function<absl::StatusOr<TensorDict>(int64_t)> open;
  // Whether each is a file of its own.
  bool are_files = false;

  // The attributes of the file, and of the group that holds the episodes.
  Attributes root_attributes;
  Attributes parent_attributes;
  // The entries of the file that are in no episode, if there are any.
  std::optional<TensorDict> other;
};

// The file or saved dict at `path`, or nothing if that is a folder of files.
absl::StatusOr<std::optional<TensorDict>> OpenUnlessFolder(
    const std::filesystem::path& path);

// `root` is from OpenUnlessFolder(path). The rest are as for OpenEpisodes().
absl::StatusOr<EpisodeSources> FindEpisodes(
    const std::filesystem::path& path, const std::optional<TensorDict>& root,
    std::string_view pattern, const Key& only);

// An entry of an episode or of its file, found without reading it.
struct Found {
  // Of a child. In HDF5 it has no batch dimensions, which would take opening
  // all its leaves.
  std::optional<TensorDict> child;
  // Of a dense leaf that is in memory or mapped: the leaf, or if it is not
  // aligned, its bytes with one more dimension.
  std::optional<Tensor> view;
};

absl::StatusOr<Found> FindEntry(const TensorDict& parent,
                                const std::string& name);

// The child at `key`, as FindEntry() gives it.
absl::StatusOr<TensorDict> FindChild(TensorDict dict, const Key& key);

}  // namespace tdict::internal

#endif  // TDICT_IO_INTERNAL_EPISODES_SOURCES_H_
