// Actor processes swing pendulums, and append every step to one replay buffer.
// learner.py samples it meanwhile, and publishes the weights of their policy.
// Either side can start first, and can be killed and started again.
//
//   tools/bazel run //examples:actors -- /tmp/replay [SECONDS]
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tdict/examples/pendulum.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/tensor/status_macros.h"

namespace {

constexpr int kActors = 3;

absl::Status Act(const tdict::ReplayBuffer& buffer, const char* path,
                 absl::Time end) {
  std::mt19937 random(getpid());
  pendulum::PolicyFeed feed(path);
  pendulum::Policy policy{};
  while (absl::Now() < end) {
    TDICT_RETURN_IF_ERROR(feed.Update(policy));
    pendulum::Episode episode = pendulum::Play(policy, random);
    TDICT_ASSIGN_OR_RETURN(const tdict::TensorDict steps,
                           pendulum::StepRows().Rows(episode));
    tdict::Trajectory trajectory;
    TDICT_RETURN_IF_ERROR(buffer.Append(steps, trajectory));
    // A real simulator is slower, and leaves the learner some of the processor.
    absl::SleepFor(absl::Milliseconds(50));
  }
  return absl::OkStatus();
}

int Report(const absl::Status& status) {
  if (!status.ok()) absl::FPrintF(stderr, "actors: %s\n", status.message());
  return status.ok() ? 0 : 1;
}

absl::Status Run(const char* path, absl::Duration duration) {
  TDICT_ASSIGN_OR_RETURN(const tdict::ReplayBuffer buffer,
                         pendulum::OpenBuffer(path));
  const absl::Time end = absl::Now() + duration;
  for (int actor = 0; actor < kActors; ++actor) {
    const pid_t pid = fork();
    if (pid < 0) return absl::ErrnoToStatus(errno, "cannot start an actor");
    if (pid > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    _exit(Report(Act(buffer, path, end)));
  }
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) return absl::AbortedError("an actor failed");
  }
  absl::PrintF("the buffer has had %d steps\n", buffer.next_id());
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
