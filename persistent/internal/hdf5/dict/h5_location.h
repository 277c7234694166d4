// What another process needs to open the same view of an HDF5 file.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_DICT_H5_LOCATION_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_DICT_H5_LOCATION_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/tensor/internal/window.h"

namespace tdict::internal {

struct H5Location {
  std::string path;  // Absolute.
  // `subtree` leads from the file's root to the dict's group, and `batch_size`
  // is that of the group before `window` applies.
  H5OpenOptions options;
  // Of a view: over all of `options.batch_size`.
  std::optional<Window> window;
  // Of a selection: the leaves and the empty children that it kept.
  std::optional<std::vector<Key>> keys;
  DimNames names;  // Empty if no dimension is named.
  bool locked = false;
};

// `dict` is in an HDF5 file. Flushes it, so that others see its data.
absl::StatusOr<H5Location> LocateH5(const TensorDict& dict);

// The file that such a dict has open, which its path may no longer name.
absl::StatusOr<FileInfo> StatH5(const TensorDict& dict);

// Checks every field, the window too. Never creates or empties a file. Like
// OpenH5(), it is Unavailable while another process has the file open to write.
absl::StatusOr<TensorDict> ReopenH5(const H5Location& location);

}  // namespace tdict::internal

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_DICT_H5_LOCATION_H_
