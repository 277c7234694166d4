// The compression filters that HDF5 itself lacks: LZF, zstd, LZ4 and Blosc.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_FILTERS_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_FILTERS_H_

#include <cstddef>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "tdict/persistent/internal/chunks/compression.h"

namespace tdict::internal::h5 {

// Their numbers in the HDF Group's register.
inline constexpr int kLzfFilter = 32000;
inline constexpr int kBloscFilter = 32001;
inline constexpr int kLz4Filter = 32004;
inline constexpr int kZstdFilter = 32015;

// The codec that does what an HDF5 filter does, if this build has one.
std::optional<Codec> CodecOf(int filter);

// The usual name of an HDF5 filter, such as "gzip", or else its number.
std::string FilterName(int filter);

// Registers those that this build has. It leaves in place a filter that the
// host has registered or HDF5 finds as a plugin. Ours for LZ4 and Blosc only
// read. Needs the library lock.
absl::Status RegisterFilters();

// HDF5 does not tell a filter how large a chunk is. While this lives, ours
// refuse on this thread to decode more than `bytes`. Zero means no limit.
class ChunkLimit {
 public:
  explicit ChunkLimit(size_t bytes);
  ChunkLimit(const ChunkLimit&) = delete;
  ChunkLimit& operator=(const ChunkLimit&) = delete;
  ~ChunkLimit();

 private:
  size_t outer_;
};

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_FILTERS_H_
