// Actor processes swing pendulums, and append every step to one replay buffer.
// learner.py samples it meanwhile, and publishes the weights of their policy.
//
//   tools/bazel run //examples:actors -- /tmp/replay [SECONDS]
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <numbers>
#include <numeric>
#include <random>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/parallel/stream.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/struct_rows.h"

namespace {

using tdict::ReplayBuffer;
using tdict::TensorDict;

constexpr int kActors = 3;
constexpr int kEpisodeSteps = 200;

struct Step {
  std::array<float, 3> obs;
  std::array<float, 1> action;
  std::array<float, 3> next_obs;
  std::array<float, 1> reward;
  int32_t policy_version;
  // The exclusive or of all those words, by which the learner would notice a
  // torn row.
  int32_t check;
};

struct Weights {
  std::array<float, 3> gains;
};

// The newest weights of the learner, which may come, go and come back.
class Policy {
 public:
  explicit Policy(std::filesystem::path path) : path_(std::move(path)) {}

  // Never waits for the learner. Without one, the weights stay as they are.
  absl::Status Update() {
    if (!subscriber_.ok()) {
      subscriber_ = tdict::Subscriber::Subscribe(
          path_,
          {.delivery = tdict::Delivery::kLatest,
           .layout = tdict::StructRows<Weights>{{"gains", &Weights::gains}},
           .timeout = absl::ZeroDuration()});
      if (absl::IsDeadlineExceeded(subscriber_.status()))
        return absl::OkStatus();
      TDICT_RETURN_IF_ERROR(subscriber_.status());
    }
    const auto message = subscriber_->TryReceive();
    if (!message.ok()) {
      subscriber_ = message.status();
    } else if (message->has_value()) {
      weights_ = *(*message)->As<Weights>();
      version_ = static_cast<int32_t>((*message)->version());
    }
    return absl::OkStatus();
  }

  float Act(const std::array<float, 3>& obs) const {
    return std::tanh(std::inner_product(obs.begin(), obs.end(),
                                        weights_.gains.begin(), 0.0F));
  }
  int32_t version() const { return version_; }

 private:
  std::filesystem::path path_;
  absl::StatusOr<tdict::Subscriber> subscriber_;
  Weights weights_{};
  int32_t version_ = 0;
};

struct Pendulum {
  void Push(float torque) {
    constexpr float kSeconds = 0.05F;
    speed = std::clamp(speed + (15 * std::sin(angle) + 3 * torque) * kSeconds,
                       -8.0F, 8.0F);
    angle += speed * kSeconds;
  }

  std::array<float, 3> Observe() const {
    return {std::cos(angle), std::sin(angle), speed / 8};
  }

  float angle = 0;
  float speed = 0;
};

// `row` is a view of `step`.
absl::Status Act(const ReplayBuffer& buffer, Step& step, const TensorDict& row,
                 Policy policy, int actor, absl::Time end) {
  std::mt19937 random(actor);
  std::uniform_real_distribution<float> uniform(-1, 1);
  while (absl::Now() < end) {
    Pendulum pendulum{.angle = std::numbers::pi_v<float> * uniform(random)};
    tdict::Trajectory episode;
    TDICT_RETURN_IF_ERROR(policy.Update());
    step.policy_version = policy.version();
    for (int i = 0; i < kEpisodeSteps; ++i) {
      step.obs = pendulum.Observe();
      step.action = {policy.Act(step.obs) + uniform(random)};
      pendulum.Push(step.action[0]);
      step.next_obs = pendulum.Observe();
      step.reward = {step.next_obs[0]};
      step.check = 0;
      for (const int32_t word : std::bit_cast<std::array<int32_t, 10>>(step))
        step.check ^= word;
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
  const tdict::StructRows<Step> steps = {
      {"obs", &Step::obs},
      {"action", &Step::action},
      {{"next", "obs"}, &Step::next_obs},
      {{"next", "reward"}, &Step::reward},
      {"policy_version", &Step::policy_version},
      {"check", &Step::check}};
  Step step{};
  TDICT_ASSIGN_OR_RETURN(const TensorDict row, steps.Row(step));
  TDICT_ASSIGN_OR_RETURN(const ReplayBuffer buffer,
                         ReplayBuffer::Create(10'000, row, {.path = path}));
  const absl::Time end = absl::Now() + duration;
  for (int actor = 0; actor < kActors; ++actor) {
    const pid_t pid = fork();
    if (pid < 0) return absl::ErrnoToStatus(errno, "cannot start an actor");
    if (pid > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    _exit(Report(Act(buffer, step, row, Policy(absl::StrCat(path, ".weights")),
                     actor, end)));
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
