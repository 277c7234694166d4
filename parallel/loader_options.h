// What goes into and comes out of a Loader.
#ifndef TDICT_PARALLEL_LOADER_OPTIONS_H_
#define TDICT_PARALLEL_LOADER_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

enum class Shuffle : uint8_t {
  kNone,
  kRows,
  // Shuffles blocks of consecutive rows, and then the rows of a few blocks at a
  // time. For data that is larger than memory, compressed, or in many files.
  kBlocks,
};

// The steps around each row, within its episode.
struct LoaderWindow {
  int64_t before = 0;
  int64_t after = 0;
  // The first row of each episode, in order. By default the members of a lazy
  // concatenation are the episodes, and any other data is one.
  std::vector<int64_t> episode_starts;
};

// The batch that comes next.
struct LoaderPosition {
  int64_t epoch = 0;
  int64_t batch = 0;

  friend bool operator==(const LoaderPosition&,
                         const LoaderPosition&) = default;
};

struct LoaderOptions {
  int64_t batch_size = 1;
  Shuffle shuffle = Shuffle::kRows;
  // With the epoch, it fixes the order. Every rank must use the same one.
  uint64_t seed = 0;
  // For Shuffle::kBlocks. The rows of `mixed_blocks` blocks should fit in
  // memory.
  int64_t block_rows = 1024;
  int64_t mixed_blocks = 32;
  // Whether to leave out a last batch that is short. Every rank then gets the
  // same number of batches.
  bool drop_last = false;
  // The ranks divide each epoch's rows among them, to within one.
  int rank = 0;
  int world_size = 1;
  // The batches that a thread makes ahead. With 0, or if MaxThreads() is 1,
  // there is no thread.
  int prefetch = 2;
  std::optional<LoaderWindow> window;
  // To resume, what Loader::position() gave with the same options.
  LoaderPosition start;
};

// A copy, which stays valid for as long as it is held. Its memory is reused
// after that.
struct LoaderBatch {
  // Of batch size [count, ...], or with a window [count, steps, ...]. Steps
  // beyond an episode repeat its first or last row. Windows with nested leaves
  // come as a lazy stack.
  TensorDict rows;
  // Where in the data each of the `count` rows is.
  std::vector<int64_t> positions;
  // With a window: bool[count, steps], false at the repeated steps.
  std::optional<Tensor> mask;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_LOADER_OPTIONS_H_
