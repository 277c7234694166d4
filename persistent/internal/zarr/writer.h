// Saves a dict as a Zarr store of version 3.

#ifndef TDICT_PERSISTENT_INTERNAL_ZARR_WRITER_H_
#define TDICT_PERSISTENT_INTERNAL_ZARR_WRITER_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal::zarr {

// The tree to save, with its lazy stacks made dense. Refuses what Zarr cannot
// hold.
absl::StatusOr<Node> PlanStore(const TensorDict& dict);

// Puts the store for a plan at `path`, atomically.
absl::Status SaveStore(const Node& root, const std::filesystem::path& path,
                       const SaveOptions& options);

}  // namespace tdict::internal::zarr

#endif  // TDICT_PERSISTENT_INTERNAL_ZARR_WRITER_H_
