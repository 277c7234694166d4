// What the loader and the replay buffer share to sample a window for each key.

#ifndef TDICT_PARALLEL_INTERNAL_WINDOWS_H_
#define TDICT_PARALLEL_INTERNAL_WINDOWS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/parallel/key_window.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

inline int64_t StepsOf(const KeyWindow& window) {
  return window.before + 1 + window.after;
}

// Refuses windows that are out of range, overlap, or name no entry of `data`.
absl::Status CheckWindows(absl::Span<const KeyWindow> windows,
                          const TensorDict& data);

// `flat` with its first dimension cut into windows of `steps` rows. A nested
// leaf has one dimension of components, so a dict with one becomes a lazy
// stack, in which each window keeps its own.
absl::StatusOr<TensorDict> CutIntoWindows(const TensorDict& flat,
                                          int64_t steps);

// Adds masks, ids or the like to a sample, unless `key` is empty. Refuses a key
// that the data has. A tensor that lacks some of the batch dimensions is
// repeated along them.
absl::Status AddToBatch(TensorDict& batch, const Key& key, const Entry& entry);

// The keys of some data, divided among windows. Each part is gathered with its
// own rows, and Merge() puts the results together again.
class WindowedKeys {
 public:
  // `windows` have passed CheckWindows().
  static absl::StatusOr<WindowedKeys> Create(const TensorDict& data,
                                             std::vector<KeyWindow> windows);

  // A selection of the data for each window, and then one of the other keys.
  const std::vector<TensorDict>& parts() const { return parts_; }

  // A dict of batch size [count] with the keys of the data in their order.
  // `gathered` has the rows of each part, window after window.
  absl::StatusOr<TensorDict> Merge(absl::Span<const TensorDict> gathered,
                                   int64_t count) const;

 private:
  // An entry of the data.
  struct Item {
    Key key;
    // Absent for a child that has a window somewhere within it.
    std::optional<size_t> part;
    // Of such a child.
    std::vector<Item> items;
    AttributeTable attributes;
  };

  absl::Status List(const TensorDict& dict, Item& level) const;
  absl::StatusOr<TensorDict> MergeLevel(const Item& level,
                                        absl::Span<const TensorDict> gathered,
                                        int64_t count) const;

  std::vector<KeyWindow> windows_;
  std::vector<TensorDict> parts_;
  Item root_;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_WINDOWS_H_
