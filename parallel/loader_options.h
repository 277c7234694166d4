// The options and results of a Loader.
#ifndef TDICT_PARALLEL_LOADER_OPTIONS_H_
#define TDICT_PARALLEL_LOADER_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/key_window.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// The order of the rows in an epoch.
enum class Shuffle : uint8_t {
  // The order in which they are stored.
  kNone,
  // A random permutation of all the rows.
  kRows,
  // Shuffles blocks of consecutive rows, and then mixes the rows of a few
  // blocks at a time. For data that is larger than memory, compressed, or in
  // many files.
  kBlocks,
};

// Makes a loader return each row together with its neighbors in the same
// episode: `before` + 1 + `after` consecutive steps.
struct LoaderWindow {
  // The number of steps before the row.
  int64_t before = 0;
  // The number of steps after the row.
  int64_t after = 0;
  // The first row of each episode, in order; see EpisodeStarts(). If empty,
  // the episodes are those of TensorDict::GetEpisodeStarts().
  std::vector<int64_t> episode_starts;
};

// Identifies a batch by its epoch and its index in that epoch, both from 0.
struct LoaderPosition {
  int64_t epoch = 0;
  int64_t batch = 0;

  friend bool operator==(const LoaderPosition&,
                         const LoaderPosition&) = default;
};

struct LoaderBatch;

struct LoaderOptions {
  // The number of rows in a batch.
  int64_t batch_size = 1;
  Shuffle shuffle = Shuffle::kRows;
  // With the epoch number, determines the order of the rows. Every rank must
  // use the same seed.
  uint64_t seed = 0;
  // For Shuffle::kBlocks, the number of rows in a block.
  int64_t block_rows = 1024;
  // For Shuffle::kBlocks, the number of blocks whose rows are mixed together.
  // That many blocks should fit in memory.
  int64_t mixed_blocks = 32;
  // Whether to leave out a last batch that is short. Every rank then gets the
  // same number of batches.
  bool drop_last = false;
  // This process's index among the `world_size` that share the data.
  int rank = 0;
  // The number of processes that divide each epoch's rows among them. Their
  // shares differ by at most one row.
  int world_size = 1;
  // The number of batches that a background thread prepares in advance. With 0,
  // or if MaxThreads() is 1, there is no such thread.
  int prefetch = 2;
  // If set, each row comes with the steps around it.
  std::optional<LoaderWindow> window;
  // The first batch to return. To resume, use the position() of a loader with
  // the same options.
  LoaderPosition start;

  // A window for each of some keys, none of which lies within another. The
  // other keys have only the drawn row. The episodes are those of
  // TensorDict::GetEpisodeStarts(). Cannot be combined with `window`.
  std::vector<KeyWindow> windows;
  // The child of each batch that has the masks of `windows`, which the data
  // must not have. If empty, there are no masks.
  Key mask_key = "mask";

  // If not empty, a weight for each episode: how often each of its rows is
  // drawn, relative to the rows of the others. An epoch keeps its length, and
  // each row gets its share of it, rounded up or down. A weight may be 0.
  std::vector<double> episode_weights;

  // If set, changes each batch on the thread that made it, such as to decode or
  // augment images. Its error is that of the batch.
  std::function<absl::Status(LoaderBatch&)> transform;

  // The number of background threads. Batches keep their order. With more than
  // one, `transform` is called from several threads at once.
  int threads = 1;
  // If set, gives the memory that the dense leaves of a batch are gathered
  // into, such as pinned memory. It must have the given size, be writable and
  // be aligned to 64 bytes. It is called from the background threads.
  std::function<absl::StatusOr<Storage>(int64_t)> allocate;
};

// One batch of `count` rows. It is a copy of the data, and stays valid for as
// long as it is held. The loader reuses its memory only after that.
struct LoaderBatch {
  // The data, with batch size [count, ...]. That is [count, steps, ...] with
  // `window`, and [count] with `windows`. Steps outside the episode repeat its
  // first or last row. A dict that holds windows of a nested tensor comes as a
  // lazy stack.
  TensorDict rows;
  // The position of each of the `count` rows in the loader's data.
  std::vector<int64_t> positions;
  // With `window`, a bool[count, steps] that is false for the steps outside the
  // episode.
  std::optional<Tensor> mask;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_LOADER_OPTIONS_H_
