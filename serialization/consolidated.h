#ifndef TDICT_SERIALIZATION_CONSOLIDATED_H_
#define TDICT_SERIALIZATION_CONSOLIDATED_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// A copy of `dict` with all its tensors in one buffer on the heap, each aligned
// to 64 bytes. Share() makes such a copy in shared memory.
//
// The result is an ordinary dict that keeps no description of the buffer, so it
// can be changed freely before it is sent or saved.
absl::StatusOr<TensorDict> Consolidate(const TensorDict& dict);

// A copy of `dict` with all its tensors in the caller's `buffer`, such as a
// mapping or memory that a GPU runtime has pinned. The buffer must be writable,
// be aligned to 64 bytes, have at least ConsolidatedSize(dict) bytes, and not
// overlap the tensors of `dict`.
absl::StatusOr<TensorDict> ConsolidateInto(const TensorDict& dict,
                                           const Storage& buffer);

// The number of bytes that ConsolidateInto() needs for `dict`, including the
// padding between tensors.
absl::StatusOr<int64_t> ConsolidatedSize(const TensorDict& dict);

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_CONSOLIDATED_H_
