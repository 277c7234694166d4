#include "tdict/persistent/internal/hdf5/leaves/chunk_reader.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/persistent/internal/chunks/cache.h"
#include "tdict/persistent/internal/chunks/reader.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

// Listing this many chunks takes about as long as looking up one.
constexpr int64_t kListedPerLookup = 64;

// A chunk without filters is read whole only up to this size.
constexpr int64_t kLargestPlainChunk = int64_t{1} << 20;

bool Holds(const Storage& mapping, ChunkPlace place) {
  return place.size <= mapping.size() - place.offset;
}

}  // namespace

std::optional<ChunkReader::Snapshot> ChunkReader::Look(Dims shape,
                                                       int64_t wanted,
                                                       bool map) {
  if (!pipeline_.decodable) return std::nullopt;
  const LibraryLock lock;
  const std::optional<int64_t> version = session_.SettledVersion();
  if (!version) return std::nullopt;
  if (std::exchange(version_, *version) != *version) content_ = NewContentId();
  Snapshot snapshot{version_, content_, session_.ImmutableFile()};
  const Dims chunk = pipeline_.chunking.shape;
  if (snapshot.file != nullptr && !index_ &&
      CountChunks(shape, chunk) / kListedPerLookup <= chunks_read_ + wanted)
    index_ = ListChunks(dataset_, shape, chunk);
  if (!index_ || index_->empty()) snapshot.file = nullptr;
  if (snapshot.file != nullptr && map) snapshot.mapping = session_.Mapped();
  return snapshot;
}

absl::Status ChunkReader::Read(Dims shape, const Box& box, const Target& target,
                               Plainly plainly) {
  const Chunking& chunking = pipeline_.chunking;
  const ChunkGrid grid(shape, chunking.shape, box, target);
  const std::optional<Snapshot> snapshot =
      Look(shape, grid.size(), /*map=*/!pipeline_.filtered);
  chunks_read_ += grid.size();
  const bool mapped = snapshot && snapshot->mapping;
  if (!pipeline_.filtered && !mapped &&
      (!snapshot || chunking.bytes() > kLargestPlainChunk))
    return plainly(box, target);
  if (!snapshot) {
    ChunkPart part;
    for (int64_t i = 0; i < grid.size(); ++i) {
      grid.Find(i, part);
      TDICT_RETURN_IF_ERROR(grid.Blame(part, DecodePlainly(part, plainly)));
    }
    return absl::OkStatus();
  }
  const bool in_one_chunk = grid.size() == 1 && !mapped &&
                            Product(box.count) < Product(chunking.shape) &&
                            chunking.bytes() < ChunkCacheLimit();
  int64_t decoded = -1;
  const auto read =
      [&](const ChunkPart& part,
          ChunkDecoder& decoder) -> absl::StatusOr<std::optional<StoredChunk>> {
    if (in_one_chunk) decoded = part.number;
    // Our cache has lost the chunk since the last read, as when a reader goes
    // row by row through more leaves than it holds. HDF5 keeps a few MiB for
    // each dataset, which saves decoding it for every row.
    if (in_one_chunk && part.number == last_chunk_) {
      TDICT_RETURN_IF_ERROR(DecodePlainly(part, plainly));
      return std::nullopt;
    }
    TDICT_ASSIGN_OR_RETURN(const std::optional<StoredChunk> stored,
                           snapshot->file != nullptr
                               ? ReadByIndex(*snapshot, part, decoder)
                               : ReadByLookup(*snapshot, part, decoder));
    if (!stored) TDICT_RETURN_IF_ERROR(plainly(part.InArray(), part.target));
    return stored;
  };
  TDICT_RETURN_IF_ERROR(ReadChunks(
      chunking, grid,
      {.read = read,
       .threaded = !LibraryLock::IsHeld(),
       .content = mapped ? std::nullopt : std::optional(snapshot->content)}));
  if (decoded >= 0) last_chunk_ = decoded;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<StoredChunk>> ChunkReader::ReadByIndex(
    const Snapshot& snapshot, const ChunkPart& part,
    ChunkDecoder& decoder) const {
  const ChunkPlace place = (*index_)[part.number];
  if (place.size == 0) return std::nullopt;
  if (snapshot.mapping && Holds(*snapshot.mapping, place))
    return StoredChunk{{snapshot.mapping->data() + place.offset, place.size}};
  // All of the chunk is needed, so a mapping would only add page faults.
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> room,
                         decoder.Room(place.size));
  TDICT_RETURN_IF_ERROR(snapshot.file->ReadAt(place.offset, room));
  return StoredChunk{room, place.skipped};
}

absl::StatusOr<std::optional<StoredChunk>> ChunkReader::ReadByLookup(
    const Snapshot& snapshot, const ChunkPart& part,
    ChunkDecoder& decoder) const {
  const Sizes corner = ToSizes(part.corner);
  const LibraryLock lock;
  hsize_t size = 0;
  if (session_.SettledVersion() != snapshot.version ||
      H5Dget_chunk_storage_size(dataset_, corner.data(), &size) < 0 ||
      size == 0)
    return std::nullopt;
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> room, decoder.Room(size));
  StoredChunk chunk{room};
#if H5_VERSION_GE(2, 0, 0)
  size_t capacity = room.size();
  const herr_t result = H5Dread_chunk2(dataset_, H5P_DEFAULT, corner.data(),
                                       &chunk.skipped, room.data(), &capacity);
#else
  const herr_t result = H5Dread_chunk(dataset_, H5P_DEFAULT, corner.data(),
                                      &chunk.skipped, room.data());
#endif
  return result >= 0 ? std::optional(chunk) : std::nullopt;
}

absl::Status ChunkReader::DecodePlainly(const ChunkPart& part,
                                        Plainly plainly) const {
  Box around = part.InArray();
  if (around.list.size() <= 1) return plainly(around, part.target);
  // One read takes all from the first listed position to the last.
  const int dim = std::exchange(around.list_dim, -1);
  around.start[dim] = around.list.front();
  around.count[dim] = around.list.back() - around.list.front() + 1;
  Box within = Box::Whole(around.count);
  within.list_dim = dim;
  within.list = std::exchange(around.list, {});
  within.count[dim] = std::ssize(within.list);
  for (int64_t& position : within.list) position -= around.start[dim];

  const int64_t item_size = pipeline_.chunking.item_size;
  TDICT_ASSIGN_OR_RETURN(const Storage all,
                         Storage::Empty(Product(around.count) * item_size));
  TDICT_RETURN_IF_ERROR(
      plainly(around, Target::Packed(all.MutableBytes()->data(), around)));
  within.Gather(part.target, all.data(), around.count, item_size);
  return absl::OkStatus();
}

void ChunkReader::ListPages(Dims shape, const Box& box, PageList& pages) {
  // The box may be a few rows of a sample, which is to find the index made.
  constexpr int64_t kUsualSample = 256;
  const std::optional<Snapshot> snapshot =
      Look(shape, kUsualSample, /*map=*/true);
  if (!snapshot || !snapshot->mapping) return;
  const Chunking& chunking = pipeline_.chunking;
  const ChunkGrid grid(shape, chunking.shape, box,
                       Target::Packed(nullptr, box));
  ChunkPart part;
  for (int64_t i = 0; i < grid.size(); ++i) {
    grid.Find(i, part);
    const ChunkPlace place = (*index_)[part.number];
    if (place.size == 0 || !Holds(*snapshot->mapping, place)) continue;
    const std::byte* chunk = snapshot->mapping->data() + place.offset;
    if (!pipeline_.filtered) {
      part.box.ListPages(chunk, chunking.shape, chunking.item_size, pages);
    } else if (!FindChunk(snapshot->content, part.number)) {
      pages.Add(chunk, place.size);
    }
  }
}

}  // namespace tdict::internal::h5
