// A writer for a control loop makes no system call and takes no page fault.

#include <sys/resource.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <thread>

#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/tensordict/struct_rows.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/system_calls.h"

namespace tdict {
namespace {

constexpr int64_t kTicks = 200;

struct State {
  int64_t tick;
  std::array<double, 24> joints;
};
static_assert(sizeof(State) == 200);

int64_t PageFaults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

// With priorities, and without.
class ReplayRealTimeTest : public ::testing::TestWithParam<bool> {
 protected:
  // Runs a loop at 1 kHz in a child, while this process waits for its rows.
  // Returns how many system calls the loop made.
  int CountSystemCalls(const ReplayBuffer& buffer, bool real_time) {
    ReplayCursor cursor{.next_id = buffer.next_id()};
    Child loop([&] {
      const ReplayBuffer writer =
          real_time ? Must(buffer.RealTimeWriter()) : buffer;
      ExitWithSystemCallCount([&] {
        // Sleeping is a system call, and on some machines so is reading a
        // precise clock. So the other process sets the pace.
        Trajectory trajectory;
        for (state_.tick = 0; state_.tick < (real_time ? kTicks : 20);
             ++state_.tick) {
          while (clock_.next_id() <= cursor.next_id + state_.tick) {
          }
          Must(writer.Append(row_, trajectory));
        }
      });
    });
    for (int64_t tick = 0; tick < (real_time ? kTicks : 20); ++tick) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      Must(clock_.Append(row_));
      Must(buffer.Wait(cursor, absl::Minutes(1)));
      EXPECT_EQ(IntsAt(Must(buffer.Read(cursor, 9)).rows, "tick"),
                Range(tick, tick + 1));
    }
    return loop.Wait();
  }

  State state_{};
  const TensorDict row_ = Must(StructRows<State>{
      {"tick", &State::tick},
      {"joints", &State::joints}}.Row(state_));
  const ReplayBuffer clock_ = Must(ReplayBuffer::Create(1, row_));
  const ReplayBuffer buffer_ =
      Must(ReplayBuffer::Create(kTicks / 2, row_, {.prioritized = GetParam()}));
};

INSTANTIATE_TEST_SUITE_P(, ReplayRealTimeTest, ::testing::Bool());

TEST_P(ReplayRealTimeTest, PacedAppendsMakeNoSystemCallAndReachAWaitingReader) {
  EXPECT_EQ(CountSystemCalls(buffer_, /*real_time=*/true), 0);
}

TEST_P(ReplayRealTimeTest, PacedAppendsToADirectoryMakeNoSystemCall) {
  const TempDir temp;
  const ReplayBuffer buffer = Must(ReplayBuffer::Create(
      kTicks / 2, row_, {.path = temp / "log", .prioritized = GetParam()}));
  EXPECT_EQ(CountSystemCalls(buffer, /*real_time=*/true), 0);
}

TEST_P(ReplayRealTimeTest, OrdinaryAppendsDoMakeSystemCalls) {
  EXPECT_GT(CountSystemCalls(buffer_, /*real_time=*/false), 0);
}

TEST_P(ReplayRealTimeTest, NoAppendTakesAPageFaultNotEvenTheFirst) {
  const auto count_faults = [&](bool real_time) {
    const ReplayBuffer buffer =
        Must(ReplayBuffer::Create(5000, row_, {.prioritized = GetParam()}));
    const ReplayBuffer writer =
        real_time ? Must(buffer.RealTimeWriter()) : buffer;
    PageFaults();
    const int64_t before = PageFaults();
    bool ok = true;
    for (int i = 0; i < 6000; ++i) ok &= writer.Append(row_).ok();
    const int64_t faults = PageFaults() - before;
    EXPECT_TRUE(ok);
    return faults;
  };
  EXPECT_EQ(count_faults(/*real_time=*/true), 0);
  EXPECT_GT(count_faults(/*real_time=*/false), 0);
}

TEST_P(ReplayRealTimeTest, WriterIsRefusedAfterAForkOrWithoutWriteAccess) {
  const ReplayBuffer writer = Must(buffer_.RealTimeWriter());
  EXPECT_EQ(RunInChild([&] {
              EXPECT_ERROR(kFailedPrecondition, "fork", writer.Append(row_));
            }),
            0);
  EXPECT_OK(writer.Append(row_));
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               Must(ReplayBuffer::Attach(buffer_.handle())).RealTimeWriter());
}

}  // namespace

}  // namespace tdict
