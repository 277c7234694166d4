// Reading and changing a directory that a save may replace at any time.

#ifndef TDICT_SERIALIZATION_INTERNAL_DIRECTORY_VERSIONS_H_
#define TDICT_SERIALIZATION_INTERNAL_DIRECTORY_VERSIONS_H_

#include <algorithm>
#include <filesystem>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/memmap/map_options.h"
#include "tdict/serialization/internal/directory/tree_format.h"

namespace tdict::internal {

// Runs `read` until it has seen one version of the directory from start to end.
// A save deletes the version that it replaced, even under a reader.
absl::Status ReadOneVersion(
    const std::filesystem::path& path, const MapOptions& options,
    absl::FunctionRef<absl::Status(std::unique_ptr<Folder>)> read);

// Waits for the turn to change a directory that exists.
absl::StatusOr<PathLock> TakeTurn(const std::filesystem::path& path);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_DIRECTORY_VERSIONS_H_
