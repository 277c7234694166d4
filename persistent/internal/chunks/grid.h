// Reads any part of an array that is stored in chunks, whatever stores them.

#ifndef TDICT_PERSISTENT_INTERNAL_CHUNKS_GRID_H_
#define TDICT_PERSISTENT_INTERNAL_CHUNKS_GRID_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tdict/persistent/internal/chunks/codecs.h"
#include "tdict/persistent/internal/chunks/selection.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/shape.h"

namespace tdict::internal {

// How an array is cut into chunks, and how each is encoded.
struct Chunking {
  Shape shape;  // Of one chunk.
  int64_t item_size = 0;
  std::vector<Codec> codecs;  // In the order of writing.
};

// Puts the stored bytes of the chunk whose first element is at `corner` into
// `room`. Returns nothing if the chunk is missing, unreadable or too long.
using ChunkSource = absl::FunctionRef<std::optional<StoredChunk>(
    Dims corner, absl::Span<std::byte> room)>;

// The chunks that a box touches, and what the box takes from each.
class ChunkGrid {
 public:
  // `box` is not empty. `chunking` must outlive the grid.
  ChunkGrid(const Chunking& chunking, const Box& box);

  // The number of those chunks.
  int64_t size() const { return size_; }

  // Fills `packed` with the box, reading and decoding each chunk once. If
  // `threaded`, `source` may be called from several threads. Returns false if a
  // chunk cannot be read or decoded.
  bool Read(ChunkSource source, bool threaded, std::byte* packed) const;

 private:
  // What a box takes from one chunk, along one dimension.
  struct Cut {
    int64_t chunk_start;
    int64_t from;  // Within the chunk.
    int64_t to;    // Within the box.
    int64_t count;
  };

  // The cuts along a dimension, by chunk. Only a list has several to a chunk.
  struct Cuts {
    Cuts(const Box& box, int dim, int64_t chunk_size);

    int64_t chunk_count() const { return std::ssize(firsts) - 1; }
    absl::Span<const Cut> OfChunk(int64_t i) const {
      return {&all[firsts[i]], firsts[i + 1] - firsts[i]};
    }

    std::vector<Cut> all;
    std::vector<size_t> firsts;
  };

  // Copies what the box takes from one chunk. `index` counts in row-major
  // order.
  bool ReadOne(int64_t index, ChunkSource source, ChunkDecoder& decoder,
               std::byte* packed) const;

  const Chunking& chunking_;
  int listed_dim_;  // The one that may have several cuts to a chunk.
  Shape box_strides_;
  Shape chunk_strides_;
  Shape stepped_strides_;
  std::vector<Cuts> cuts_;
  int64_t size_ = 1;
};

}  // namespace tdict::internal

#endif  // TDICT_PERSISTENT_INTERNAL_CHUNKS_GRID_H_
