#include "tdict/tensor/threads.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <iterator>
#include <numeric>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/tensor/tensor.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

int64_t LiveThreads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                       {});
}

// Gathers enough to use the pool.
bool GathersCorrectly() {
  constexpr int64_t kRows = 64;
  constexpr int64_t kWidth = 16384;
  const Tensor source = Must(
      Must(Iota({kRows, 1}, DType::kUInt8).Expand({kRows, kWidth})).Clone());
  std::vector<int64_t> rows(kRows);
  std::iota(rows.rbegin(), rows.rend(), 0);
  const Tensor out = Must(source.Gather(rows));
  std::string expected;
  for (const int64_t row : rows)
    expected.append(kWidth, static_cast<char>(row));
  return std::memcmp(out.data(), expected.data(), expected.size()) == 0;
}

// Two tasks that wait for each other end only if they run on two threads.
void MeetAHelper(absl::FunctionRef<void()> then) {
  std::atomic<int> arrived = 0;
  internal::ParallelFor(2, [&](int64_t) {
    ++arrived;
    while (arrived < 2) std::this_thread::yield();
    then();
  });
}

bool HoldsInAChild(absl::FunctionRef<bool()> check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);  // A deadlocked child must not outlive the test.
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(Threads, WithALimitOfOneNoThreadIsStarted) {
  EXPECT_TRUE(HoldsInAChild([] {
    const int64_t before = LiveThreads();
    SetMaxThreads(1);
    if (!GathersCorrectly() || LiveThreads() != before) return false;
    SetMaxThreads(2);
    return GathersCorrectly() && LiveThreads() > before;
  }));
  SetMaxThreads(-3);
  EXPECT_EQ(MaxThreads(), 1);
}

TEST(Threads, ConcurrentCallersEachGetTheirOwnResult) {
  SetMaxThreads(4);
  std::array<std::jthread, 3> callers;
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int i = 0; i < 3; ++i) EXPECT_TRUE(GathersCorrectly());
    });
  }
}

TEST(Threads, NestedLoopsRunEveryTaskOnce) {
  SetMaxThreads(4);
  std::vector<int> runs(1000);
  internal::ParallelFor(100, [&](int64_t i) {
    internal::ParallelFor(10, [&](int64_t j) { ++runs[i * 10 + j]; });
  });
  EXPECT_EQ(runs, std::vector<int>(1000, 1));
}

TEST(Threads, TheLowestFailedTaskGivesTheError) {
  SetMaxThreads(4);
  EXPECT_ERROR(
      kDataLoss, "task 40.", internal::ParallelTry(1000, [](int64_t i) {
        return i < 40 ? absl::OkStatus()
                      : absl::DataLossError(absl::StrCat("task ", i, "."));
      }));
}

TEST(Threads, AChildForkedWhileThePoolIsBusyCanCopy) {
  SetMaxThreads(2);
  std::atomic<int> working = 0;
  std::atomic<bool> forked = false;
  const std::jthread caller([&] {
    MeetAHelper([&] {
      ++working;
      forked.wait(false);
    });
  });
  while (working < 2) std::this_thread::yield();
  EXPECT_TRUE(HoldsInAChild([] {
    MeetAHelper([] {});
    return GathersCorrectly();
  }));
  forked = true;
  forked.notify_all();
}

TEST(TransposeTest, EveryElementArrivesWhateverIsLeftOfATile) {
  for (const auto& [rows, columns] :
       {std::pair<int64_t, int64_t>{16, 4}, {35, 259}, {1030, 517}}) {
    const Tensor transposed =
        Must(Iota({rows, columns}, DType::kInt32).Transpose(0, 1));
    const std::vector<int64_t> found = Ints(Must(transposed.Clone()));
    int64_t wrong = 0;
    for (int64_t i = 0; i < rows * columns; ++i)
      wrong += int64_t{found[i] != i % rows * columns + i / rows};
    EXPECT_EQ(wrong, 0) << rows << " by " << columns;
  }
}

}  // namespace
}  // namespace tdict
