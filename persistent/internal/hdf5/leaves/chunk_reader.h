// Reads compressed chunks as they are stored, and decodes them on many threads.
// HDF5 would decode them one by one, under its lock and with a slower inflater.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_READER_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_READER_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "hdf5.h"
#include "tdict/persistent/internal/chunks/grid.h"
#include "tdict/persistent/internal/chunks/selection.h"
#include "tdict/persistent/internal/hdf5/file/session.h"

namespace tdict::internal::h5 {

// How a dataset is chunked, or nothing unless ReadChunks() has all its codecs.
// Needs the library lock.
std::optional<Chunking> ChunkingOf(hid_t creation_properties,
                                   int64_t item_size);

// Fills `packed` with a box that is not empty, reading each chunk once. False
// if it is not worth it, or a chunk is missing or will not decode. HDF5 should
// then do the read, and will fill in or say what is wrong.
bool ReadChunks(const Session& session, hid_t dataset, const Chunking& chunking,
                const Box& box, std::byte* packed);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_READER_H_
