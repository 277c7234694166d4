// Iterates over the rows of any dict in batches. See docs/training.md.
#ifndef TDICT_PARALLEL_LOADER_H_
#define TDICT_PARALLEL_LOADER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/parallel/loader_options.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Yields batches of rows from the first batch dimension of a dict, one epoch
// after another, like PyTorch's DataLoader.
//
// Not thread-safe, and not usable in a forked child. The structure of the data
// must not change while the loader exists.
class Loader {
 public:
  // A loader over `data`, to which it keeps a handle. Returns ResourceExhausted
  // if the prefetching thread cannot start.
  static absl::StatusOr<Loader> Create(const TensorDict& data,
                                       const LoaderOptions& options);

  Loader(Loader&& other) noexcept;
  Loader& operator=(Loader&& other) & noexcept;
  ~Loader();

  // The next batch. Returns nullopt once at the end of each epoch, and the call
  // after that starts the next epoch. After an error, the next call retries the
  // same batch.
  absl::StatusOr<std::optional<LoaderBatch>> Next();

  // The position of the batch that Next() will return. To resume from it later,
  // pass it as LoaderOptions::start.
  LoaderPosition position() const;

  // The number of batches that this rank gets in each epoch.
  int64_t batches_per_epoch() const;

 private:
  class State;

  explicit Loader(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// How the values of a leaf mark the boundaries between episodes.
enum class EpisodeMarks : uint8_t {
  // Nonzero at the last row of an episode, and zero elsewhere.
  kFlags,
  // Constant within an episode, and different in the next.
  kIds,
};

// The first row of each episode, according to the leaf at `key`. It must be a
// bool, integer or float tensor with one value for each row, which may be
// repeated along trailing dimensions. Ids are compared exactly, and a NaN is an
// error.
absl::StatusOr<std::vector<int64_t>> EpisodeStarts(const TensorDict& data,
                                                   const Key& key,
                                                   EpisodeMarks marks);

// The first row of each episode, according to the leaf at `key`. A bool leaf is
// read as EpisodeMarks::kFlags, an integer leaf as kIds, and a float leaf is an
// error.
//
// Beware that done flags stored as integers are therefore read as ids: 0, 0, 1,
// 0, 0, 1 gives 0, 2, 3, 5. Pass EpisodeMarks::kFlags to get 0, 3.
absl::StatusOr<std::vector<int64_t>> EpisodeStarts(const TensorDict& data,
                                                   const Key& key);

}  // namespace tdict

#endif  // TDICT_PARALLEL_LOADER_H_
