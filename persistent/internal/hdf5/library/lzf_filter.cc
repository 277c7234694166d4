#include "tdict/persistent/internal/hdf5/library/lzf_filter.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/status/status.h"
#include "hdf5.h"
#include "tdict/persistent/internal/chunks/codecs.h"
#include "tdict/persistent/internal/hdf5/library/library.h"

extern "C" {
#include "liblzf/lzf.h"
}

namespace tdict::internal::h5 {
namespace {

// No chunk is longer.
constexpr size_t kMaxChunkBytes = std::numeric_limits<uint32_t>::max();

// Replaces `*buffer`, and returns the size of what is in it, or 0 on failure. A
// chunk that does not shrink fails, and HDF5 then stores it as it is.
size_t Filter(unsigned flags, size_t parameter_count,
              const unsigned* parameters, size_t size, size_t* capacity,
              void** buffer) {
  const bool reading = (flags & H5Z_FLAG_REVERSE) != 0;
  // h5py records the size of a chunk, but other writers may not.
  size_t room = reading && parameter_count >= 3
                    ? std::max<size_t>(parameters[2], size)
                    : size;
  for (; room > 0 && room <= kMaxChunkBytes; room *= 2) {
    void* result = H5allocate_memory(room, /*clear=*/false);
    if (result == nullptr) return 0;
    const int64_t length =
        reading ? DecompressLzf({static_cast<const std::byte*>(*buffer), size},
                                {static_cast<std::byte*>(result), room})
                : lzf_compress(*buffer, static_cast<unsigned>(size), result,
                               static_cast<unsigned>(room));
    if (length > 0) {
      H5free_memory(std::exchange(*buffer, result));
      *capacity = room;
      return length;
    }
    H5free_memory(result);
    if (length == 0) break;
  }
  return 0;
}

}  // namespace

absl::Status RegisterLzf() {
  if (H5Zfilter_avail(kLzfFilter) > 0) return absl::OkStatus();
  const H5Z_class2_t filter{H5Z_CLASS_T_VERS, kLzfFilter, 1,     1, "lzf",
                            nullptr,          nullptr,    Filter};
  return Check(H5Zregister(&filter), "register the LZF filter");
}

}  // namespace tdict::internal::h5
