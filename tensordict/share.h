#ifndef TDICT_TENSORDICT_SHARE_H_
#define TDICT_TENSORDICT_SHARE_H_

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// A copy of `dict` with all its tensors in one new region of shared memory,
// each aligned to 64 bytes. Existing views keep the old bytes. Keys that hold
// one tensor still do. Names and locks are kept.
absl::StatusOr<TensorDict> Share(const TensorDict& dict);

// Whether every tensor can go to another process without a copy.
bool IsShared(const TensorDict& dict);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_SHARE_H_
