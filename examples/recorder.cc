// A 1 kHz control loop appends each tick to a buffer in shared memory, with
// no allocation, system call or page fault. A second process drains the buffer
// to HDF5.
//
//   tools/bazel run //examples:recorder -- /tmp/log.h5 [TICKS]
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/struct_rows.h"

namespace {

using tdict::ReplayBuffer;
using tdict::TensorDict;

struct State {
  int64_t tick = 0;
  std::array<float, 7> joints{};
};

// `row` is a view of `state`.
absl::Status Control(const ReplayBuffer& buffer, State& state,
                     const TensorDict& row, int64_t ticks) {
  TDICT_ASSIGN_OR_RETURN(const ReplayBuffer writer, buffer.RealTimeWriter());
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  Clock::duration longest{};
  for (auto& [tick, joints] = state; tick < ticks; ++tick) {
    std::this_thread::sleep_until(start + std::chrono::milliseconds(tick));
    // Each joint is drawn towards its own target.
    for (size_t i = 0; i < joints.size(); ++i)
      joints[i] += 0.01F * (static_cast<float>(i) - joints[i]);
    const Clock::time_point before = Clock::now();
    TDICT_RETURN_IF_ERROR(writer.Append(row));
    longest = std::max(longest, Clock::now() - before);
  }
  absl::PrintF("the longest append took %s\n",
               absl::FormatDuration(absl::FromChrono(longest)));
  return absl::OkStatus();
}

absl::Status Drain(const ReplayBuffer& buffer, const char* path,
                   int64_t ticks) {
  TDICT_ASSIGN_OR_RETURN(TensorDict log, tdict::CreateH5(path, {0}));
  tdict::ReplayCursor cursor;
  while (cursor.next_id < ticks) {
    // A hundred rows at a time, so that the disk is not synced at every tick.
    TDICT_RETURN_IF_ERROR(
        buffer.Wait({.next_id = std::min(cursor.next_id + 100, ticks) - 1},
                    absl::Minutes(1)));
    TDICT_ASSIGN_OR_RETURN(const tdict::ReplayBatch batch,
                           buffer.Read(cursor, buffer.capacity()));
    TDICT_RETURN_IF_ERROR(tdict::AppendH5(log, batch.rows));
    TDICT_RETURN_IF_ERROR(log.Flush());
  }
  absl::PrintF("recorded %d rows, and missed %d\n", log.size(0), cursor.missed);
  return tdict::CloseH5(log);
}

absl::Status Run(const char* path, int64_t ticks) {
  const tdict::StructRows<State> states = {{"tick", &State::tick},
                                           {"joints", &State::joints}};
  State state;
  TDICT_ASSIGN_OR_RETURN(const TensorDict row, states.Row(state));
  // The disk may stall for ten seconds before a row is missed.
  TDICT_ASSIGN_OR_RETURN(const ReplayBuffer buffer,
                         ReplayBuffer::Create(10'000, row));
  const pid_t controller = fork();
  if (controller < 0)
    return absl::ErrnoToStatus(errno, "cannot start the control loop");
  if (controller == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return Control(buffer, state, row, ticks);
  }
  TDICT_RETURN_IF_ERROR(Drain(buffer, path, ticks));
  int status = 0;
  return waitpid(controller, &status, 0) == controller && status == 0
             ? absl::OkStatus()
             : absl::AbortedError("the control loop failed");
}

}  // namespace

int main(int argc, char** argv) {
  int64_t ticks = 3000;
  if (argc < 2 || argc > 3 ||
      (argc == 3 && !absl::SimpleAtoi(argv[2], &ticks))) {
    absl::FPrintF(stderr, "usage: recorder FILE.h5 [TICKS]\n");
    return 2;
  }
  if (const char* directory = std::getenv("BUILD_WORKING_DIRECTORY"))
    std::filesystem::current_path(directory);
  const absl::Status status = Run(argv[1], ticks);
  if (!status.ok()) absl::FPrintF(stderr, "recorder: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
