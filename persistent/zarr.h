// Zarr stores. This target does not link HDF5. See docs/formats.md.

#ifndef TDICT_PERSISTENT_ZARR_H_
#define TDICT_PERSISTENT_ZARR_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Opens a group of version 2 or 3, in a directory or a zip file, as a lazy
// read-only dict. Reads all the metadata, and a leaf's chunks only when they
// are needed. A missing chunk holds the fill value, and an array with a type or
// codec that tdict lacks is an opaque leaf.
//
// The batch size of a group is the one that tensordict or tdict stored, or else
// the longest that its arrays share. The store must not change while the result
// is in use. Returns InvalidArgument unless the access is read-only, and for a
// store that is one array, which Open() reads.
absl::StatusOr<TensorDict> OpenZarr(const std::filesystem::path& path,
                                    const OpenOptions& options = {});

// Saves `dict` atomically as a directory in version 3, compressed with zstd. A
// lazy stack is saved as stacked leaves. Refuses nested and opaque leaves, the
// dtypes that NumPy lacks, and keys that cannot name a folder. Replaces only a
// directory that holds nothing but a Zarr store.
absl::Status SaveZarr(const TensorDict& dict, const std::filesystem::path& path,
                      const SaveOptions& options = {});

// Decodes every chunk. In a store that tdict saved, also compares the elements
// and the metadata with their checksums, and reports an array that is missing
// or lacks a chunk.
absl::StatusOr<Verification> VerifyZarr(const std::filesystem::path& path);

namespace internal {

// OpenZarr(), which also reads a store that is one array. With `stand_ins`,
// that array holds zeros.
absl::StatusOr<Entry> OpenZarrEntry(const std::filesystem::path& path,
                                    const OpenOptions& options,
                                    bool stand_ins = false);

// Refuses what SaveZarr() would, and writes nothing.
absl::Status CheckZarrHolds(const TensorDict& dict);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_PERSISTENT_ZARR_H_
