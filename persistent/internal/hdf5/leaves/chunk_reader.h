// Reads compressed chunks as they are stored, and decodes them on many threads.
// HDF5 would decode them one by one, under its lock and with a slower inflater.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_READER_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_READER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "hdf5.h"
#include "tdict/persistent/internal/chunks/selection.h"
#include "tdict/persistent/internal/hdf5/file/session.h"

namespace tdict::internal::h5 {

struct Chunking {
  // Absent unless the dataset is chunked in a way that ReadChunks()
  // understands. Needs the library lock.
  static std::optional<Chunking> Of(hid_t creation_properties,
                                    int64_t item_size);

  Shape shape;
  int64_t item_size = 0;
  // In the order of writing.
  std::vector<H5Z_filter_t> filters;
};

// Fills `packed` with a box that is not empty, reading each chunk once. False
// if it is not worth it, or a chunk is missing or will not decode. HDF5 should
// then do the read, and will fill in or say what is wrong.
bool ReadChunks(const Session& session, hid_t dataset, const Chunking& chunking,
                const Box& box, std::byte* packed);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_READER_H_
