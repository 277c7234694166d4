// Presents dicts of unequal lengths, such as episodes, as one dict along their
// first batch dimension, without copying them.
#ifndef TDICT_TENSORDICT_LAZY_CONCAT_H_
#define TDICT_TENSORDICT_LAZY_CONCAT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Concatenates `members` along their first batch dimension, without a copy.
// They must have the same keys, dtypes and trailing dimensions.
//
// Get() of a leaf returns a read-only copy, and Gather() reads only the rows
// that it needs. Indexing the first dimension with an integer returns a view of
// that row in its member. Writes reach the members. So do changes of structure,
// such as Set(), except that a view of the concatenation refuses them. Sending
// a concatenation to another process copies it.
//
// Each member starts an episode, and keeps the boundaries that it records (see
// TensorDict::GetEpisodeStarts()). The attributes are those of the first.
//
// A member's batch size cannot change while the concatenation exists. If a
// member is later given a leaf that the others lack, or one of another dtype or
// shape, reading its rows returns an error.
absl::StatusOr<TensorDict> LazyConcat(std::vector<TensorDict> members);

// Options for a concatenation that opens its members on demand.
struct LazyConcatOptions {
  // The most members that stay open: at least 2, counting the first member,
  // which is never closed. Each call in progress may hold one more open, and so
  // does each view of a single member.
  int64_t max_open = 64;
  // The number of rows in each member. If empty, each member is opened once to
  // find out. Otherwise they are opened for their episode boundaries only when
  // those are needed.
  std::vector<int64_t> lengths;
  // A name for each member in error messages, such as its path. If empty,
  // members are named by position.
  std::vector<std::string> labels;
};

// Opens the member at a position. It may be called from any thread, and is
// called again when a member that was closed is needed, so it must return the
// same data each time.
using MemberOpener = std::function<absl::StatusOr<TensorDict>(int64_t)>;

// Concatenates `count` dicts along their first batch dimension, calling `open`
// for each as it is needed. They must have the same keys, dtypes and trailing
// dimensions. Reads and writes work as in a concatenation of open dicts.
// Changes of structure are refused, since they would be lost when a member is
// closed.
absl::StatusOr<TensorDict> LazyConcat(int64_t count, MemberOpener open,
                                      const LazyConcatOptions& options = {});

// The row at which each member begins. Returns nullopt if `dict` is not a lazy
// concatenation, or is a view of only part of one.
std::optional<std::vector<int64_t>> ConcatStarts(const TensorDict& dict);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_LAZY_CONCAT_H_
