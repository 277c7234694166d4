#ifndef TDICT_TENSORDICT_SHARE_H_
#define TDICT_TENSORDICT_SHARE_H_

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// A copy of `dict` with all its tensors in one new region of shared memory,
// each aligned to 64 bytes. `dict` and its views keep using the old bytes. Keys
// that name the same tensor still do so in the copy. Dimension names and locks
// are kept.
absl::StatusOr<TensorDict> Share(const TensorDict& dict);

// Whether every tensor is in shared memory or a shared mapping of a file, so
// that it can be sent to another process without a copy.
bool IsShared(const TensorDict& dict);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_SHARE_H_
