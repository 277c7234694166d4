#include "tdict/parallel/internal/map/worker_processes.h"

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/parallel/internal/channel/packet.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/share.h"

namespace tdict::internal {
namespace {

// Returns zero or the errno.
int SpawnSelf(int channel, pid_t& pid) {
  // Only a dup2() to another number is sure to clear close-on-exec.
  const int inherited = channel == 3 ? 4 : 3;
  std::string setting = absl::StrCat(kWorkerVariable, "=", inherited);
  std::vector<char*> environment = {setting.data()};
  // After clearenv() there is no list at all.
  for (char** variable = environ; variable != nullptr && *variable != nullptr;
       ++variable)
    environment.push_back(*variable);
  environment.push_back(nullptr);
  const std::array<char*, 2> arguments = {program_invocation_name, nullptr};

  posix_spawn_file_actions_t actions;
  if (const int error = posix_spawn_file_actions_init(&actions)) return error;
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
  };
  if (const int error =
          posix_spawn_file_actions_adddup2(&actions, channel, inherited))
    return error;
  return posix_spawn(&pid, "/proc/self/exe", &actions, nullptr,
                     arguments.data(), environment.data());
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerProcess::Spawn(
    const Registry& registry) {
  TDICT_ASSIGN_OR_RETURN(auto ends, Channel::Pair({.codecs = registry.codecs,
                                                   .retained_bytes = 0}));
  pid_t pid = -1;
  if (const int error = SpawnSelf(ends.second.fd(), pid))
    return ErrnoError(error, "start a worker from", "/proc/self/exe");
  return std::make_unique<WorkerProcess>(pid, std::move(ends.first));
}

WorkerProcess::WorkerProcess(pid_t pid, Channel channel)
    : parent_(getpid()), pid_(pid), channel_(std::move(channel)) {}

WorkerProcess::~WorkerProcess() {
  // A forked copy of the pool does not own the workers.
  if (!reaped_ && getpid() == parent_) End().IgnoreError();
}

bool WorkerProcess::HasEnded() const {
  siginfo_t info{};
  return reaped_ ||
         waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         info.si_pid != 0;
}

absl::Status WorkerProcess::End() {
  // Once a host's handler of SIGCHLD has reaped it, the number may be
  // another's.
  if (!HasEnded()) kill(pid_, SIGKILL);
  int how = 0;
  pid_t found = -1;
  do {
    found = waitpid(pid_, &how, 0);
  } while (found < 0 && errno == EINTR);
  reaped_ = true;
  const std::string who = absl::StrCat("the worker (process ", pid_, ")");
  if (found < 0) return absl::AbortedError(absl::StrCat(who, " ended"));
  if (WIFEXITED(how))
    return absl::AbortedError(
        absl::StrCat(who, " exited with code ", WEXITSTATUS(how)));
  return absl::AbortedError(
      absl::StrCat(who, " was killed by signal ", WTERMSIG(how)));
}

absl::Status WorkerProcesses::Replenish() {
  for (Slot& slot : slots_) {
    if (slot.process != nullptr && !slot.process->HasEnded()) continue;
    TDICT_ASSIGN_OR_RETURN(slot.process, WorkerProcess::Spawn(registry_));
  }
  return absl::OkStatus();
}

absl::Status WorkerProcesses::Prepare(std::string_view function) {
  if (!registry_.functions.contains(function)) {
    return NotFound("map: ServeIfWorker() was given no function named ",
                    Quote(function));
  }
  function_ = function;
  for (Slot& slot : slots_) slot.briefed = false;
  return Replenish();
}

bool WorkerProcesses::Reaches(const TensorDict& dict) const {
  return IsShared(dict);
}

absl::Status WorkerProcesses::Assign(Assignment assignment) {
  Slot& slot = slots_[assignment.task.worker];
  absl::Status status = SendAssignment(
      slot.process->channel(), assignment,
      slot.briefed ? std::nullopt : std::optional<std::string_view>(function_));
  if (absl::IsUnavailable(status)) return slot.process->End();
  slot.busy = slot.briefed = status.ok();
  return status;
}

Workers::Outcome WorkerProcesses::Await() {
  // A process that a worker forked can keep its channel open after its death,
  // so silence is checked on too.
  constexpr int kCheckEveryMs = 200;
  std::vector<pollfd> watched;
  watched.reserve(slots_.size());
  for (const Slot& slot : slots_)
    watched.push_back({.fd = slot.busy ? slot.process->channel().fd() : -1,
                       .events = POLLIN});
  while (true) {
    const bool silent =
        poll(watched.data(), watched.size(), kCheckEveryMs) <= 0;
    for (int worker = 0; worker < size(); ++worker) {
      Slot& slot = slots_[worker];
      if (slot.busy &&
          (silent ? slot.process->HasEnded() : watched[worker].revents != 0)) {
        return {.worker = worker, .result = Collect(slot)};
      }
    }
  }
}

absl::StatusOr<TensorDict> WorkerProcesses::Collect(Slot& slot) {
  slot.busy = false;
  const absl::StatusOr<TensorDict> reply =
      slot.process->channel().ReceiveDict(absl::ZeroDuration());
  if (reply.ok()) return OpenReply(*reply);
  const bool hung_up = AwaitSocket(slot.process->channel().fd(), POLLRDHUP,
                                   Deadline(absl::ZeroDuration()));
  return hung_up || absl::IsDeadlineExceeded(reply.status())
             ? slot.process->End()
             : reply.status();
}

void WorkerProcesses::Abandon() {
  for (Slot& slot : slots_) {
    if (slot.busy) slot = Slot();
  }
}

}  // namespace tdict::internal
