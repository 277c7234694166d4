// h5py's LZF compression, which HDF5 itself lacks.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LZF_FILTER_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LZF_FILTER_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace tdict::internal::h5 {

inline constexpr int kLzfFilter = 32000;

// Leaves in place a filter that the host has registered. Needs the library
// lock.
absl::Status RegisterLzf();

// The size of the result. Zero if `from` is damaged, and -1 if `to` is too
// small.
int64_t DecompressLzf(absl::Span<const std::byte> from,
                      absl::Span<std::byte> to);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LZF_FILTER_H_
