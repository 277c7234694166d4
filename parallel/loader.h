// Epochs of batches over the first dimension of any dict. See docs/training.md.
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

// For one thread at a time, in the process that made it. The data's structure
// must not change meanwhile.
class Loader {
 public:
  // Returns ResourceExhausted if the thread that prefetches cannot start.
  static absl::StatusOr<Loader> Create(const TensorDict& data,
                                       const LoaderOptions& options);

  Loader(Loader&& other) noexcept;
  Loader& operator=(Loader&& other) & noexcept;
  ~Loader();

  // The next batch. At the end of an epoch it gives nothing, once, and then
  // goes on with the next. After an error, it tries the same batch again.
  absl::StatusOr<std::optional<LoaderBatch>> Next();

  LoaderPosition position() const;
  int64_t batches_per_epoch() const;

 private:
  class State;

  explicit Loader(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// How a leaf tells episodes apart.
enum class EpisodeMarks : uint8_t {
  kFlags,  // It is not zero at the last row of an episode, and zero elsewhere.
  kIds,    // It changes from one episode to the next.
};

// The first row of each episode, from a bool, integer or float leaf with one
// value for each row. The value may be repeated along trailing dimensions. Ids
// are compared exactly, and a NaN is an error.
absl::StatusOr<std::vector<int64_t>> EpisodeStarts(const TensorDict& data,
                                                   const Key& key,
                                                   EpisodeMarks marks);

// The first row of each episode, taking a bool leaf as flags and an integer
// leaf as ids. A float leaf is an error.
//
// Beware that done flags stored as integers are taken as ids: 0, 0, 1, 0, 0, 1
// gives 0, 2, 3, 5. Pass EpisodeMarks::kFlags to get 0, 3.
absl::StatusOr<std::vector<int64_t>> EpisodeStarts(const TensorDict& data,
                                                   const Key& key);

}  // namespace tdict

#endif  // TDICT_PARALLEL_LOADER_H_
