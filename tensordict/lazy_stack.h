#ifndef TDICT_TENSORDICT_LAZY_STACK_H_
#define TDICT_TENSORDICT_LAZY_STACK_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Stacks `members` along a new batch dimension at `dim`, without a copy. There
// must be at least one. They must have the same batch size, but may differ in
// keys, shapes and dtypes.
//
// The stack has the keys that every member has. Get() of a leaf returns a
// read-only stacked copy, which is a nested tensor if the shapes differ and
// `dim` is 0. Indexing `dim` with an integer returns the member itself. Set()
// and writes reach the members. Gather() and Materialize() return ordinary
// dicts, except that Gather() of members that differ returns a lazy stack of
// copies.
absl::StatusOr<TensorDict> LazyStack(std::vector<TensorDict> members,
                                     int dim = 0);

// The dimension along which the members of `dict` are stacked, or nullopt if it
// is not a lazy stack.
std::optional<int> StackDim(const TensorDict& dict);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_LAZY_STACK_H_
