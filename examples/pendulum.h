// The task of the actors: to swing a pendulum up and hold it there, with a
// motor that is too weak to lift it at once. learner.py trains their policy.

#ifndef TDICT_EXAMPLES_PENDULUM_H_
#define TDICT_EXAMPLES_PENDULUM_H_

#include <array>
#include <cstdint>
#include <filesystem>
#include <random>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/parallel/stream.h"
#include "tdict/tensordict/struct_rows.h"

namespace pendulum {

// A row of the replay buffer. The next observation is that of the next row.
struct Step {
  std::array<float, 3> obs;
  // From -1 when the pendulum hangs down, to 1 when it is upright.
  float reward;
  // 0, 1 or 2: push left, do not push, or push right.
  int64_t action;
  // How long the policy that chose the action had been trained.
  int64_t updates;
  bool done;
};

using Episode = std::array<Step, 200>;

template <int kIn, int kOut>
struct Layer {
  std::array<std::array<float, kIn>, kOut> weight;
  std::array<float, kOut> bias;
};

// A network that gives the value of each action.
struct Policy {
  Layer<3, 64> first;
  Layer<64, 64> second;
  Layer<64, 3> last;
  int64_t updates;
};

const tdict::StructRows<Step>& StepRows();
// The keys are those of the learner's torch module.
const tdict::StructRows<Policy>& PolicyRows();

// Opens the buffer at `path`, or creates it if neither the actors nor the
// learner have.
absl::StatusOr<tdict::ReplayBuffer> OpenBuffer(
    const std::filesystem::path& path);

// Starts at a random angle, and takes one action in twenty at random.
Episode Play(const Policy& policy, std::mt19937& random);

// Follows the learner of the buffer at `path`, which may come, go and come
// back.
class PolicyFeed {
 public:
  explicit PolicyFeed(std::filesystem::path path)
      : path_(std::move(path += ".weights")) {}

  // Replaces `policy` if the learner has published a newer one. Never waits.
  absl::Status Update(Policy& policy);

 private:
  std::filesystem::path path_;
  absl::StatusOr<tdict::Subscriber> subscriber_;
};

}  // namespace pendulum

#endif  // TDICT_EXAMPLES_PENDULUM_H_
