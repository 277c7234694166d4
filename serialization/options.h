// The options that all formats share.

#ifndef TDICT_SERIALIZATION_OPTIONS_H_
#define TDICT_SERIALIZATION_OPTIONS_H_

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "tdict/memmap/map_options.h"
#include "tdict/tensordict/key.h"

namespace tdict {

// How to open saved data.
struct OpenOptions {
  // Whether the leaves can be written. Opening never changes a file, except
  // that kReadWrite marks its checksums as stale until it is sealed.
  Access access = Access::kReadOnly;
  // Whether to map the data or read it into memory.
  Loading loading = Loading::kMap;
  // The key of a child dict to open instead of the root.
  Key subtree;
  // The most bytes that the compressed entries of a zip file may inflate to.
  // The default is 64 GiB.
  int64_t max_inflated_bytes = int64_t{64} << 30;
  // Whether to return the rows of a TorchRL checkpoint in the order in which
  // they were written, instead of as stored. If its ring buffer has wrapped
  // around, the result is then a lazy concatenation.
  bool oldest_first = false;
};

// Whether a save compresses the leaves.
enum class Compression : uint8_t { kNone, kDeflate, kZstd };

// Reports that `done` of `total` bytes of tensor data have been written. It may
// be called from any thread, but only one call runs at a time. Returning an
// error cancels the save, which then returns that error. During a long step
// that writes nothing, such as compressing, the last report is repeated.
using Progress = std::function<absl::Status(int64_t done, int64_t total)>;

// How to save. Every save is atomic: if it fails or its process is killed, the
// path holds either the old data or the new.
struct SaveOptions {
  IfExists if_exists = IfExists::kFail;
  // Whether to wait until the data is on disk before it is renamed into place,
  // which makes the save atomic across a power failure too.
  bool sync = true;
  // Whether to record a CRC-32C of each leaf.
  bool checksums = true;
  // Archives, .npz files and HDF5 can be deflated, and HDF5 also takes kZstd.
  // Zarr always has zstd, whatever this says.
  Compression compression = Compression::kNone;
  // If set, it is called as data is written.
  Progress progress;
};

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_OPTIONS_H_
