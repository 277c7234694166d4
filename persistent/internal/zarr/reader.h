// Makes a dict of the nodes of a Zarr store.

#ifndef TDICT_PERSISTENT_INTERNAL_ZARR_READER_H_
#define TDICT_PERSISTENT_INTERNAL_ZARR_READER_H_

#include "absl/status/statusor.h"
#include "tdict/persistent/internal/zarr/hierarchy.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal::zarr {

// A lazy dict for a group. An array is read, or with `stand_ins` holds zeros.
absl::StatusOr<Entry> ToEntry(StoredNode root, bool stand_ins);

// Reads every chunk at and below `root`.
absl::StatusOr<Verification> VerifyNodes(const StoredNode& root);

}  // namespace tdict::internal::zarr

#endif  // TDICT_PERSISTENT_INTERNAL_ZARR_READER_H_
