// Where each chunk of a dataset lies in the file.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_INDEX_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_INDEX_H_

#include <cstdint>
#include <vector>

#include "hdf5.h"
#include "tdict/tensor/internal/layout.h"

namespace tdict::internal::h5 {

struct ChunkPlace {
  int64_t offset = 0;
  uint32_t size = 0;     // Zero for a chunk that was never written.
  uint32_t skipped = 0;  // As in StoredChunk.
};

// How many chunks an array of `shape` has, written or not.
int64_t CountChunks(Dims shape, Dims chunk_shape);

// The place of each chunk, in row-major order. Empty if HDF5 cannot list them
// reliably. Needs the library lock.
std::vector<ChunkPlace> ListChunks(hid_t dataset, Dims shape, Dims chunk_shape);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_INDEX_H_
