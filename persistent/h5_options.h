// The options of the functions in h5_dict.h.

#ifndef TDICT_PERSISTENT_H5_OPTIONS_H_
#define TDICT_PERSISTENT_H5_OPTIONS_H_

#include <cstdint>
#include <optional>

#include "tdict/memmap/map_options.h"
#include "tdict/serialization/options.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensordict/key.h"

namespace tdict {

// How new datasets are stored, in the dict and all its children. By default
// they are contiguous, which is the fastest to sample. Setting any option makes
// them chunked.
struct H5DatasetOptions {
  // The gzip level from 1 to 9, or 0 for no compression.
  int gzip_level = 0;
  // Whether to use HDF5's shuffle filter, which groups the bytes of elements by
  // significance and so helps compression.
  bool shuffle = false;
  // Whether to store a checksum with each chunk, which is checked on reading.
  bool fletcher32 = false;
  // The number of rows in a chunk. With 0, chunks are about 16 KiB.
  int64_t chunk_rows = 0;
  // Whether to create the datasets resizable, so that the first AppendH5() need
  // not rewrite them.
  bool appendable = false;
  // The zstd level from 1 to 22, or 0 for none. It cannot be combined with
  // gzip. h5py reads such datasets after `import hdf5plugin`.
  int zstd_level = 0;
};

// Whether to lock the file against other processes.
enum class H5Locking : uint8_t {
  // Take the file lock that HDF5 itself uses, which allows one writing process
  // or many reading ones. All openings of a file within one process share the
  // lock.
  kOn,
  // Take no lock, for file systems that have none. The caller must make sure
  // that a writer has the file to itself.
  kOff,
};

struct H5OpenOptions {
  // kReadOnly or kReadWrite.
  Access access = Access::kReadOnly;
  // The key of a group to open instead of the root.
  Key subtree;
  // A batch size to use instead of the stored or inferred one. The shape of
  // every entry must start with it.
  std::optional<Shape> batch_size;
  H5Locking locking = H5Locking::kOn;
  // Whether to read the other files that external links, external raw storage
  // and virtual datasets name. If false, such entries are opaque leaves.
  bool follow_external = false;
  // With kMap, datasets without filters are copied from a mapping of the file.
  // With kRead, the file is never mapped.
  Loading loading = Loading::kMap;
  // Whether a commit waits for the disk, so that it survives a power failure as
  // well as the death of the process.
  bool sync = true;
  // How datasets that are added through this dict are stored.
  H5DatasetOptions datasets;
};

struct H5CreateOptions {
  IfExists if_exists = IfExists::kFail;
  // Whether to lock the file against other processes.
  H5Locking locking = H5Locking::kOn;
  // Whether a commit waits for the disk, so that it survives a power failure as
  // well as the death of the process.
  bool sync = true;
  // How datasets that are added through this dict are stored.
  H5DatasetOptions datasets;
};

namespace internal {

// `options`, with the usual level for `compression` unless it sets one.
inline H5DatasetOptions WithCompression(H5DatasetOptions options,
                                        Compression compression) {
  if (compression == Compression::kDeflate && options.gzip_level == 0)
    options.gzip_level = 4;
  if (compression == Compression::kZstd && options.zstd_level == 0)
    options.zstd_level = 3;
  return options;
}

}  // namespace internal
}  // namespace tdict

#endif  // TDICT_PERSISTENT_H5_OPTIONS_H_
