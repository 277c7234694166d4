// Dicts of unequal lengths, such as episodes, seen as one along their first
// batch dimension.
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

// Joins `members` without a copy. They have the same keys, dtypes and further
// sizes.
//
// Get() of a leaf gives a read-only copy, and Gather() reads only its rows.
// Indexing the first dimension with an integer gives a view of the member.
// Writes reach the members. So do changes of structure, but a view of the
// concatenation refuses those. It is sent to another process as a copy.
//
// The batch size of each member is fixed while the concatenation lives. If a
// member is given a leaf that the others lack, or one of another dtype or
// shape, reading its rows is an error.
absl::StatusOr<TensorDict> LazyConcat(std::vector<TensorDict> members);

struct LazyConcatOptions {
  // The most members that stay open, the first among them. Each call that is
  // under way may hold one more, and so does each view of a single member.
  int64_t max_open = 64;
  // The length of each member. Without them, each is opened once to find it.
  std::vector<int64_t> lengths;
  // What messages call each member, such as its path. By default, its number.
  std::vector<std::string> labels;
};

// Gives the member at a position. It is called from any thread, and again
// whenever the member has been dropped, so it must give the same data each
// time.
using MemberOpener = std::function<absl::StatusOr<TensorDict>(int64_t)>;

// The same over `count` members that are opened as they are needed. The
// structure cannot be changed, since a member would forget that.
absl::StatusOr<TensorDict> LazyConcat(int64_t count, MemberOpener open,
                                      const LazyConcatOptions& options = {});

// The row at which each member begins. Nothing if `dict` is not a lazy
// concatenation, or is a view that shows only a part of one.
std::optional<std::vector<int64_t>> ConcatStarts(const TensorDict& dict);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_LAZY_CONCAT_H_
