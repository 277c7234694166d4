// Chooses the chunks and filters of new datasets, and creates them.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CREATION_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CREATION_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"
#include "tdict/persistent/h5_options.h"
#include "tdict/persistent/internal/hdf5/file/session.h"
#include "tdict/persistent/internal/hdf5/library/library.h"

namespace tdict::internal::h5 {

// Refuses options that are out of range.
absl::Status CheckOptions(const H5DatasetOptions& options);

// A dataset that no group links to yet. Needs the library lock.
absl::StatusOr<Id> CreateUnlinked(hid_t file, hid_t type, Dims shape,
                                  const H5DatasetOptions& options);

// An unlinked dataset like `old`, with no data and no limit to its rows. Needs
// the library lock.
absl::StatusOr<Id> CreateGrowing(const Session& session, hid_t old, hid_t type);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CREATION_H_
