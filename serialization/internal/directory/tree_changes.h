// Changes to a saved directory. Each folder is a DiskFolder, and the caller
// holds the PathLock of the directory.

#ifndef TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_CHANGES_H_
#define TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_CHANGES_H_

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/serialization/internal/directory/tree_format.h"

namespace tdict::internal {

// Writes checksums for the dict or stack in `folder`, and for its meta.json.
absl::Status SealFolder(const Folder& folder,
                        absl::Span<const TreeChecksum> checksums);

// Adds the new `key` to the dict in `folder`, atomically.
absl::Status AddToFolder(const Folder& folder, const Key& key,
                         const Entry& entry, const SaveOptions& options);

// Notes that the leaves of the dict in `folder` may no longer have their
// checksums. This alone needs no lock.
absl::Status MarkStale(const Folder& folder, const Value& meta);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_CHANGES_H_
