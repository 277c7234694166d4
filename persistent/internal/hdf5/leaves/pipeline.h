// How a dataset is chunked, and the filters that its chunks go through.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_PIPELINE_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_PIPELINE_H_

#include <cstddef>
#include <string>

#include "hdf5.h"
#include "tdict/persistent/internal/chunks/codecs.h"
#include "tdict/persistent/internal/hdf5/library/element_type.h"

namespace tdict::internal::h5 {

struct Pipeline {
  // Needs the library lock. `stored_size` is that of one element in the file.
  static Pipeline Of(hid_t creation_properties, const ElementType& type,
                     size_t stored_size);

  // Its shape includes the dimensions of the type. It is empty if the dataset
  // has no chunks, or their size is impossible.
  Chunking chunking;
  bool filtered = false;
  // Whether the codecs of `chunking` turn a stored chunk into the items that
  // HDF5 would read from it.
  bool decodable = false;
  // For ChunkLimit.
  size_t chunk_limit = 0;
  // The name and number of a filter that HDF5 lacks, or cannot write with.
  std::string missing_to_read;
  std::string missing_to_write;
};

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_PIPELINE_H_
