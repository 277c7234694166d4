#ifndef TDICT_TENSORDICT_LAZY_STACK_H_
#define TDICT_TENSORDICT_LAZY_STACK_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Stacks dicts of one batch size along a new dimension, without a copy. The
// members may differ in keys, shapes and dtypes.
//
// The stack has the keys that every member has. Get() of a leaf stacks a
// read-only copy, which is a nested tensor if the shapes differ and `dim` is 0.
// Indexing `dim` with an integer gives the member itself. Set() and writes
// reach the members. Gather() and Materialize() give ordinary dicts, but
// Gather() of unlike members gives a lazy stack of copies.
absl::StatusOr<TensorDict> LazyStack(std::vector<TensorDict> members,
                                     int dim = 0);

// The stack dimension, or nothing if `dict` is not a lazy stack.
std::optional<int> StackDim(const TensorDict& dict);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_LAZY_STACK_H_
