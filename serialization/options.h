// The options that all formats share.

#ifndef TDICT_SERIALIZATION_OPTIONS_H_
#define TDICT_SERIALIZATION_OPTIONS_H_

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "tdict/memmap/map_options.h"
#include "tdict/tensordict/key.h"

namespace tdict {

struct OpenOptions {
  // Opening never changes a file, but that kReadWrite marks its checksums
  // stale.
  Access access = Access::kReadOnly;
  Loading loading = Loading::kMap;
  // The child to open in place of the root.
  Key subtree;
  // The most bytes that the compressed entries of a zip file may inflate to.
  int64_t max_inflated_bytes = int64_t{64} << 30;
  // Whether the rows of a TorchRL checkpoint come in the order in which they
  // were written. A ring that has gone round is then a lazy concatenation.
  bool oldest_first = false;
};

enum class Compression : uint8_t { kNone, kDeflate };

// Told how many bytes of tensor data are written, of how many. Called from any
// thread, but one call at a time. An error cancels the save, and is its result.
using Progress = std::function<absl::Status(int64_t done, int64_t total)>;

// A save is atomic: whenever it fails or dies, the path holds the old data or
// the new.
struct SaveOptions {
  IfExists if_exists = IfExists::kFail;
  // Whether the data is on disk before it takes the name, so that the promise
  // holds through a power failure too.
  bool sync = true;
  // Whether to record a CRC-32C of each leaf.
  bool checksums = true;
  // Only for archives, .npz and HDF5.
  Compression compression = Compression::kNone;
  Progress progress;
};

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_OPTIONS_H_
