// Reads chunks as they are stored, and decodes them on many threads. HDF5 would
// decode them one by one under its lock, and a large one again for each row.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_READER_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_READER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"
#include "tdict/persistent/internal/chunks/codecs.h"
#include "tdict/persistent/internal/chunks/grid.h"
#include "tdict/persistent/internal/chunks/selection.h"
#include "tdict/persistent/internal/hdf5/file/session.h"
#include "tdict/persistent/internal/hdf5/leaves/chunk_index.h"
#include "tdict/persistent/internal/hdf5/leaves/pipeline.h"
#include "tdict/tensor/internal/prefetch.h"

namespace tdict::internal::h5 {

// For one chunked dataset of items of a fixed size. Thread-safe. Each `box`
// below is not empty, and lies within the dataset's present `shape`.
class ChunkReader {
 public:
  // Has HDF5 do a read.
  using Plainly = absl::FunctionRef<absl::Status(const Box&, const Target&)>;

  // `session` and `dataset` must outlive the reader.
  ChunkReader(const Session& session, hid_t dataset, Pipeline pipeline)
      : session_(session), dataset_(dataset), pipeline_(std::move(pipeline)) {}

  absl::Status Read(Dims shape, const Box& box, const Target& target,
                    Plainly plainly);

  // Adds the stored bytes that Read() needs, if their places are known.
  void ListPages(Dims shape, const Box& box, PageList& pages);

 private:
  // The file as one call sees it.
  struct Snapshot {
    int64_t version;  // Session::SettledVersion().
    int64_t content;  // For the cache.
    // If this is set, `index_` is complete, and no longer changes.
    std::shared_ptr<const File> file;
    // Only along with `file`, and only if it was asked for.
    std::optional<Storage> mapping;
  };

  // Absent unless the stored chunks can be decoded here. Makes the index if it
  // is worth that, given that about `wanted` more chunks are to be read.
  std::optional<Snapshot> Look(Dims shape, int64_t wanted, bool map);

  // Each of these returns nothing if HDF5 has to read the part.
  absl::StatusOr<std::optional<StoredChunk>> ReadByIndex(
      const Snapshot& snapshot, const ChunkPart& part,
      ChunkDecoder& decoder) const;
  absl::StatusOr<std::optional<StoredChunk>> ReadByLookup(
      const Snapshot& snapshot, const ChunkPart& part,
      ChunkDecoder& decoder) const;

  // Has HDF5 decode the part's chunk, once.
  absl::Status DecodePlainly(const ChunkPart& part, Plainly plainly) const;

  const Session& session_;
  const hid_t dataset_;
  const Pipeline pipeline_;

  std::atomic<int64_t> chunks_read_ = 0;
  // The last chunk that was decoded for a read of just a part of it.
  std::atomic<int64_t> last_chunk_ = -1;

  // Guarded by the library lock.
  int64_t version_ = -1;
  int64_t content_ = 0;
  std::optional<std::vector<ChunkPlace>> index_;  // Absent until it is tried.
};

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_CHUNK_READER_H_
