// The options of the functions in h5_dict.h.

#ifndef TDICT_PERSISTENT_H5_OPTIONS_H_
#define TDICT_PERSISTENT_H5_OPTIONS_H_

#include <cstdint>
#include <optional>

#include "tdict/memmap/map_options.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensordict/key.h"

namespace tdict {

// How new datasets are stored, at every depth. By default they are contiguous,
// which samples fastest. Any other setting makes them chunked.
struct H5DatasetOptions {
  // From 1 to 9, or 0 for no compression.
  int gzip_level = 0;
  // Groups the bytes of elements by significance, which helps compression.
  bool shuffle = false;
  // Has HDF5 check each chunk that is read.
  bool fletcher32 = false;
  // The rows in a chunk. 0 picks as many as make about 16 KiB.
  int64_t chunk_rows = 0;
  // Whether AppendH5() can lengthen them without first rewriting them.
  bool appendable = false;
};

enum class H5Locking : uint8_t {
  // One writing process or many reading ones, by the lock that HDF5 itself
  // takes. Within a process, all who open a file share it.
  kOn,
  // For file systems without locks. The caller keeps writers apart.
  kOff,
};

struct H5OpenOptions {
  // kReadOnly or kReadWrite.
  Access access = Access::kReadOnly;
  // The group to open in place of the root.
  Key subtree;
  // In place of the stored or inferred one. Every entry must start with it.
  std::optional<Shape> batch_size;
  H5Locking locking = H5Locking::kOn;
  // Whether external links, external raw storage and virtual datasets may name
  // other files to read. Otherwise they are opaque.
  bool follow_external = false;
  // kRead never maps the file.
  Loading loading = Loading::kMap;
  // Whether a transaction waits for the disk, and so survives a power failure
  // as well as the death of the process.
  bool sync = true;
  H5DatasetOptions datasets;
};

struct H5CreateOptions {
  IfExists if_exists = IfExists::kFail;
  // As in H5OpenOptions.
  H5Locking locking = H5Locking::kOn;
  bool sync = true;
  H5DatasetOptions datasets;
};

}  // namespace tdict

#endif  // TDICT_PERSISTENT_H5_OPTIONS_H_
