// Cuts a box into the parts that lie in one chunk each.

#ifndef TDICT_PERSISTENT_INTERNAL_CHUNKS_GRID_H_
#define TDICT_PERSISTENT_INTERNAL_CHUNKS_GRID_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "tdict/persistent/internal/chunks/selection.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/shape.h"

namespace tdict::internal {

// What a box takes from one chunk.
struct ChunkPart {
  // `box` as a part of the whole array.
  Box InArray() const;

  int64_t number = 0;  // Among all the array's chunks, in row-major order.
  Shape corner;        // The chunk's first element.
  Box box;             // Within the chunk.
  Target target;       // Where `box` goes. It lasts as long as the grid.
};

// The chunks that a box touches.
class ChunkGrid {
 public:
  // `box` is not empty, lies within an array of `shape`, and goes to `target`.
  ChunkGrid(Dims shape, Dims chunk_shape, const Box& box, const Target& target);

  // The number of those chunks.
  int64_t size() const { return size_; }

  // Whether the box lists positions in many chunks, as a random sample does.
  bool is_scattered() const {
    return list_dim_ >= 0 && cuts_[list_dim_].size() > 2;
  }

  // Overwrites `part` with that of one chunk, from 0 to size() - 1.
  void Find(int64_t index, ChunkPart& part) const;

  // Names the rows of the part's chunk in an error.
  absl::Status Blame(const ChunkPart& part, const absl::Status& status) const;

 private:
  // What the box takes from one chunk, along one dimension.
  struct Cut {
    int64_t chunk;
    // Within the chunk. Zero for the listed dimension.
    int64_t from;
    // Within the box, or for the listed dimension within `listed_`.
    int64_t to;
    int64_t count;
  };

  void CutList(const Box& box);

  Shape shape_;
  Shape chunk_shape_;
  Shape step_;
  int list_dim_;
  Target target_;
  std::vector<std::vector<Cut>> cuts_;  // For each dimension.
  // The list, sorted by chunk: each position within its chunk, and its place.
  std::vector<int64_t> listed_;
  std::vector<int64_t> places_;
  int64_t size_ = 1;
};

}  // namespace tdict::internal

#endif  // TDICT_PERSISTENT_INTERNAL_CHUNKS_GRID_H_
