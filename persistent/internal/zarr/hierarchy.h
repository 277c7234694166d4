// The groups and arrays of a Zarr store, as their metadata describes them.

#ifndef TDICT_PERSISTENT_INTERNAL_ZARR_HIERARCHY_H_
#define TDICT_PERSISTENT_INTERNAL_ZARR_HIERARCHY_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/persistent/internal/zarr/array.h"
#include "tdict/persistent/internal/zarr/store.h"
#include "tdict/serialization/options.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal::zarr {

struct StoredNode {
  std::string name;
  // Null if there are none.
  Value attributes;
  // See IsIntact() in additions.h.
  std::optional<bool> is_intact;

  // A group has neither of these. An array whose elements tdict cannot read as
  // a tensor has only `leaf`.
  std::shared_ptr<const StoredArray> array;
  std::optional<Entry> leaf;

  std::vector<StoredNode> children;
};

// Reads the metadata of the node at `options.subtree`, and of all below it.
absl::StatusOr<StoredNode> ReadHierarchy(
    const std::shared_ptr<const Store>& store, const OpenOptions& options);

}  // namespace tdict::internal::zarr

#endif  // TDICT_PERSISTENT_INTERNAL_ZARR_HIERARCHY_H_
