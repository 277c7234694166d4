// An HDF5 file driver over JournaledFile. It adds nothing to the format.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_FILE_DRIVER_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_FILE_DRIVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/persistent/internal/journal/journaled_file.h"

namespace tdict::internal::h5 {

// Opens `bytes` as an HDF5 file, or makes one of them if `create`. Closing the
// result closes all its objects. Needs the library lock.
absl::StatusOr<Id> OpenThroughDriver(
    const std::shared_ptr<JournaledFile>& bytes, bool create);

// An access list that opens external links read-only, or else refuses them.
// Other files are looked for in `directory` first, and then beside the file.
absl::StatusOr<Id> MakeLinkAccess(bool follow_external,
                                  const std::string& directory = "");

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_FILE_DRIVER_H_
