// The one walk of a dict. Saving, sharing and sending all take this step at
// each level, whatever the backend.

#ifndef TDICT_TENSORDICT_INTERNAL_TREE_WALK_H_
#define TDICT_TENSORDICT_INTERNAL_TREE_WALK_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// How a walk sees a lazy stack.
enum class Stacks : uint8_t {
  // As a list of members.
  kLazy,
  // As one dict of stacked leaves, for a format that has no lazy stacks.
  kDense,
};

// Visits the children of `dict` in order: its entries, or the members of a lazy
// stack, whose names are empty. A dense leaf that is not in memory is not read,
// and goes to `visit_unread`. Every other child goes to `visit`.
//
// Refuses a dict whose members differ so that the walk would leave data out.
absl::Status ForEachChild(
    const TensorDict& dict, Stacks stacks,
    absl::FunctionRef<absl::Status(const std::string&, const Entry&)> visit,
    absl::FunctionRef<absl::Status(const std::string&, Array)> visit_unread);

// Refuses a lazy stack with keys that only some members have.
absl::Status CheckMembersAlike(const TensorDict& dict);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_TREE_WALK_H_
