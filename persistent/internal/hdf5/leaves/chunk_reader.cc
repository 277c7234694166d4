#include "tdict/persistent/internal/hdf5/leaves/chunk_reader.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/persistent/internal/chunks/codecs.h"
#include "tdict/persistent/internal/chunks/grid.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/persistent/internal/hdf5/library/lzf_filter.h"

namespace tdict::internal::h5 {
namespace {

// Each thread holds two chunks.
constexpr int64_t kMaxChunkBytes = int64_t{64} << 20;

std::optional<StoredChunk> ReadStored(const Session& session, hid_t dataset,
                                      Dims corner, absl::Span<std::byte> room) {
  const Sizes start = ToSizes(corner);
  const LibraryLock lock;
  hsize_t size = 0;
  if (!session.IsSettled() ||
      H5Dget_chunk_storage_size(dataset, start.data(), &size) < 0 ||
      size == 0 || size > room.size())
    return std::nullopt;
  StoredChunk chunk{.size = size};
#if H5_VERSION_GE(2, 0, 0)
  size_t capacity = room.size();
  const herr_t result = H5Dread_chunk2(dataset, H5P_DEFAULT, start.data(),
                                       &chunk.skipped, room.data(), &capacity);
#else
  const herr_t result = H5Dread_chunk(dataset, H5P_DEFAULT, start.data(),
                                      &chunk.skipped, room.data());
#endif
  return result >= 0 ? std::optional(chunk) : std::nullopt;
}

}  // namespace

std::optional<Chunking> ChunkingOf(hid_t creation_properties,
                                   int64_t item_size) {
  std::array<hsize_t, H5S_MAX_RANK> sizes{};
  unsigned edge_options = 0;
  const int rank =
      H5Pget_chunk(creation_properties, H5S_MAX_RANK, sizes.data());
  if (rank <= 0 || H5Pget_chunk_opts(creation_properties, &edge_options) < 0 ||
      edge_options != 0)
    return std::nullopt;
  Chunking chunking{.shape = Shape(sizes.begin(), sizes.begin() + rank),
                    .item_size = item_size};
  const int64_t count = CountElements(chunking.shape).value_or(0);
  if (count == 0 || count > kMaxChunkBytes / item_size) return std::nullopt;
  for (int i = 0; i < H5Pget_nfilters(creation_properties); ++i) {
    unsigned parameter = 0;
    size_t parameter_count = 1;
    const H5Z_filter_t filter =
        H5Pget_filter2(creation_properties, i, nullptr, &parameter_count,
                       &parameter, 0, nullptr, nullptr);
    if (filter == H5Z_FILTER_DEFLATE) {
      chunking.codecs.push_back(Codec::kZlib);
    } else if (filter == kLzfFilter) {
      chunking.codecs.push_back(Codec::kLzf);
    } else if (filter == H5Z_FILTER_SHUFFLE &&
               std::cmp_equal(parameter, item_size)) {
      chunking.codecs.push_back(Codec::kShuffle);
    } else {
      return std::nullopt;
    }
  }
  return chunking;
}

bool ReadChunks(const Session& session, hid_t dataset, const Chunking& chunking,
                const Box& box, std::byte* packed) {
  const ChunkGrid grid(chunking, box);
  // HDF5 caches a chunk, which serves a reader who goes row by row.
  if (grid.size() == 1 && Product(box.count) < Product(chunking.shape))
    return false;
  return grid.Read(
      [&](Dims corner, absl::Span<std::byte> room) {
        return ReadStored(session, dataset, corner, room);
      },
      /*threaded=*/!LibraryLock::IsHeld(), packed);
}

}  // namespace tdict::internal::h5
