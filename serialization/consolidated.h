#ifndef TDICT_SERIALIZATION_CONSOLIDATED_H_
#define TDICT_SERIALIZATION_CONSOLIDATED_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// A copy of `dict` with all its tensors in one buffer on the heap, each aligned
// to 64 bytes. Share() does the same in shared memory. The result is an
// ordinary dict, so what is sent or saved after a change is never stale.
absl::StatusOr<TensorDict> Consolidate(const TensorDict& dict);

// The same in the caller's buffer, such as a mapping or memory that a GPU
// runtime has pinned. It must be writable, aligned to 64 bytes, have at least
// ConsolidatedSize(dict) bytes, and hold no part of `dict`.
absl::StatusOr<TensorDict> ConsolidateInto(const TensorDict& dict,
                                           const Storage& buffer);

absl::StatusOr<int64_t> ConsolidatedSize(const TensorDict& dict);

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_CONSOLIDATED_H_
