// h5py's LZF compression, which HDF5 itself lacks.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LZF_FILTER_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LZF_FILTER_H_

#include "absl/status/status.h"

namespace tdict::internal::h5 {

inline constexpr int kLzfFilter = 32000;

// Leaves in place a filter that the host has registered. Needs the library
// lock.
absl::Status RegisterLzf();

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LZF_FILTER_H_
