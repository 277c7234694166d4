// Actor processes swing pendulums, and append every step to one replay buffer.
// learner.py samples it meanwhile.
//
//   tools/bazel run //examples:actors -- /tmp/replay [SECONDS]
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <numbers>
#include <random>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/schema.h"

namespace {

using tdict::DType;
using tdict::ReplayBuffer;
using tdict::TensorDict;

constexpr int kActors = 3;
constexpr int kEpisodeSteps = 200;

const tdict::Schema& RowSchema() {
  static const absl::NoDestructor<tdict::Schema> schema(tdict::Schema{
      {"obs", DType::kFloat32, {3}},
      {"action", DType::kFloat32, {1}},
      {{"next", "obs"}, DType::kFloat32, {3}},
      {{"next", "reward"}, DType::kFloat32, {1}},
      // The exclusive or of all those words, by which the learner would notice
      // a torn row.
      {"check", DType::kInt32},
  });
  return *schema;
}

struct Pendulum {
  void Step(float torque) {
    constexpr float kSeconds = 0.05F;
    speed = std::clamp(speed + (15 * std::sin(angle) + 3 * torque) * kSeconds,
                       -8.0F, 8.0F);
    angle += speed * kSeconds;
  }

  void Observe(absl::Span<float> obs) const {
    obs[0] = std::cos(angle);
    obs[1] = std::sin(angle);
    obs[2] = speed / 8;
  }

  float angle = 0;
  float speed = 0;
};

template <typename T>
absl::StatusOr<absl::Span<T>> Elements(const TensorDict& row,
                                       const tdict::Key& key) {
  TDICT_ASSIGN_OR_RETURN(const tdict::Tensor leaf, row.GetTensor(key));
  return leaf.AsSpan<T>();
}

absl::Status Act(const ReplayBuffer& buffer, int actor, absl::Time end) {
  // One row, which every step fills in place.
  TDICT_ASSIGN_OR_RETURN(const TensorDict row, tdict::Zeros({}, RowSchema()));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<float> obs,
                         Elements<float>(row, "obs"));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<float> action,
                         Elements<float>(row, "action"));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<float> next_obs,
                         Elements<float>(row, {"next", "obs"}));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<float> reward,
                         Elements<float>(row, {"next", "reward"}));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<int32_t> check,
                         Elements<int32_t>(row, "check"));

  std::mt19937 random(actor);
  std::uniform_real_distribution<float> uniform(-1, 1);
  while (absl::Now() < end) {
    Pendulum pendulum{.angle = std::numbers::pi_v<float> * uniform(random)};
    tdict::Trajectory episode;
    for (int step = 0; step < kEpisodeSteps; ++step) {
      pendulum.Observe(obs);
      action[0] = 2 * uniform(random);
      pendulum.Step(action[0]);
      pendulum.Observe(next_obs);
      reward[0] = next_obs[0];
      check[0] = 0;
      for (const absl::Span<float> leaf : {obs, action, next_obs, reward}) {
        for (const float value : leaf)
          check[0] ^= std::bit_cast<int32_t>(value);
      }
      TDICT_RETURN_IF_ERROR(buffer.Append(row, episode));
    }
    // A real simulator is slower, and leaves the learner some of the processor.
    absl::SleepFor(absl::Microseconds(200));
  }
  return absl::OkStatus();
}

int Report(const absl::Status& status) {
  if (!status.ok()) absl::FPrintF(stderr, "actors: %s\n", status.message());
  return status.ok() ? 0 : 1;
}

absl::Status Run(const char* path, absl::Duration duration) {
  TDICT_ASSIGN_OR_RETURN(
      const ReplayBuffer buffer,
      ReplayBuffer::Create(10'000, RowSchema(), {.path = path}));
  const absl::Time end = absl::Now() + duration;
  for (int actor = 0; actor < kActors; ++actor) {
    const pid_t pid = fork();
    if (pid < 0) return absl::ErrnoToStatus(errno, "cannot start an actor");
    if (pid > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    _exit(Report(Act(buffer, actor, end)));
  }
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) return absl::AbortedError("an actor failed");
  }
  absl::PrintF("%d actors appended %d steps\n", kActors, buffer.next_id());
  return buffer.Flush();
}

}  // namespace

int main(int argc, char** argv) {
  double seconds = 60;
  if (argc < 2 || argc > 3 ||
      (argc == 3 && !absl::SimpleAtod(argv[2], &seconds))) {
    absl::FPrintF(stderr, "usage: actors DIRECTORY [SECONDS]\n");
    return 2;
  }
  if (const char* directory = std::getenv("BUILD_WORKING_DIRECTORY"))
    std::filesystem::current_path(directory);
  return Report(Run(argv[1], absl::Seconds(seconds)));
}
