#include "tdict/persistent/internal/hdf5/leaves/chunk_index.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "hdf5.h"
#include "tdict/persistent/internal/hdf5/library/library.h"

namespace tdict::internal::h5 {

int64_t CountChunks(Dims shape, Dims chunk_shape) {
  int64_t count = 1;
  for (size_t d = 0; d < shape.size(); ++d)
    count *= CeilDiv(shape[d], chunk_shape[d]);
  return count;
}

#if H5_VERSION_GE(2, 0, 0)
namespace {

struct Listing {
  Dims shape;
  Dims chunk_shape;
  int rank;  // Of the dataspace. The dimensions of the type are in one chunk.
  std::vector<ChunkPlace> places;
};

int AddChunk(const hsize_t* corner, unsigned skipped, haddr_t offset,
             hsize_t size, void* data) {
  auto& [shape, chunk_shape, rank, places] = *static_cast<Listing*>(data);
  int64_t number = 0;
  for (int d = 0; d < rank; ++d) {
    if (std::cmp_greater_equal(corner[d], shape[d])) return H5_ITER_CONT;
    number = number * CeilDiv(shape[d], chunk_shape[d]) +
             static_cast<int64_t>(corner[d]) / chunk_shape[d];
  }
  // Only a damaged index names a chunk twice.
  if (offset >> 62 != 0 || !std::in_range<uint32_t>(size) ||
      places[number].size != 0)
    return H5_ITER_ERROR;
  places[number] = {static_cast<int64_t>(offset), static_cast<uint32_t>(size),
                    skipped};
  return H5_ITER_CONT;
}

}  // namespace

std::vector<ChunkPlace> ListChunks(hid_t dataset, Dims shape,
                                   Dims chunk_shape) {
  std::array<hsize_t, H5S_MAX_RANK> limits{};
  const int rank = H5Sget_simple_extent_dims(Id(H5Dget_space(dataset)).get(),
                                             nullptr, limits.data());
  // If a later dimension can grow, HDF5 may store its index with that one
  // first, and then reports the wrong corners.
  if (rank <= 0 ||
      std::count(limits.begin() + 1, limits.end(), H5S_UNLIMITED) > 0)
    return {};
  Listing listing{shape, chunk_shape, rank,
                  std::vector<ChunkPlace>(CountChunks(shape, chunk_shape))};
  if (H5Dchunk_iter(dataset, H5P_DEFAULT, AddChunk, &listing) < 0) return {};
  return std::move(listing.places);
}
#else
// Older releases differ in what the corners and addresses of chunks count from.
std::vector<ChunkPlace> ListChunks(hid_t /*dataset*/, Dims /*shape*/,
                                   Dims /*chunk_shape*/) {
  return {};
}
#endif

}  // namespace tdict::internal::h5
