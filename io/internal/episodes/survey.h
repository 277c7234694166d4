// What the episodes hold, from one look at each of them.

#ifndef TDICT_IO_INTERNAL_EPISODES_SURVEY_H_
#define TDICT_IO_INTERNAL_EPISODES_SURVEY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/io/internal/episodes/sources.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// An attribute that differs between episodes, or belongs to a whole one.
struct AttributeColumn {
  // Set if every episode has a number of this dtype.
  std::optional<DType> dtype;
};

// A key that every episode has.
struct Field {
  // Where its rows go.
  enum class Role : uint8_t {
    kSteps,
    // It has one more row than there are steps.
    kStepsAndNext,
    kTable,
  };

  // What one episode has at the key.
  struct Item {
    Shape shape;
    std::optional<Tensor> view;  // As in Found.
  };

  // Whether the shapes of the episodes differ from dimension `dim` on.
  bool VariesFrom(size_t dim) const;

  Key key;
  EntryKind kind = EntryKind::kDict;
  DType dtype = DType::kFloat32;
  std::vector<Item> items;  // For each episode, unless this is a child.
  // The attributes that are the same in every episode, and the others by name.
  Attributes attributes;
  std::map<std::string, AttributeColumn> columns;
  Role role = Role::kSteps;
};

struct Survey {
  int64_t count() const { return std::ssize(sources.names); }

  EpisodeSources sources;
  // Parents come first. The first field, with the empty key, is the episode.
  std::vector<Field> fields;
  // The number of steps in each episode, from AssignRoles().
  std::vector<int64_t> lengths;
};

// Opens each episode once, and reads its attributes and none of its leaves.
// Refuses episodes that differ in their keys, dtypes or ranks. The last two
// arguments are as in EpisodesOptions.
absl::StatusOr<Survey> TakeSurvey(EpisodeSources sources,
                                  absl::Span<const Key> keys,
                                  absl::Span<const Key> exclude);

// One episode, whose file and children are opened when they are first needed.
class OpenedEpisode {
 public:
  OpenedEpisode(const EpisodeSources& sources, int64_t position)
      : sources_(sources), position_(position) {}

  // The episode, or its child at `key`.
  absl::StatusOr<TensorDict> Child(const Key& key);

  // The dict that holds the entry at `key`.
  absl::StatusOr<TensorDict> ParentOf(const Key& key) {
    return Child(Key(key.names().first(key.size() - 1)));
  }

 private:
  const EpisodeSources& sources_;
  int64_t position_;
  absl::flat_hash_map<Key, TensorDict> children_;
};

}  // namespace tdict::internal

#endif  // TDICT_IO_INTERNAL_EPISODES_SURVEY_H_
