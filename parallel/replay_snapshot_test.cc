// Whatever happens to a snapshot, its path holds the old one or the new.

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using ::testing::AnyOf;
using ::testing::ElementsAre;

const Schema kSchema = {{"t", DType::kInt64}};

// Exits with 9 at that call on a file. As on NFS, a file system that cannot
// swap two directories renames them one after the other.
void DieAtOperation(int number, bool can_swap) {
  static std::atomic<int> countdown = number;
  static const int swap_error = can_swap ? 0 : EINVAL;
  internal::SetFaultHook([](std::string_view operation) {
    if (--countdown == 0) _exit(9);
    return operation == "renameat2" ? swap_error : 0;
  });
}

// A buffer with the rows 0 to `rows` - 1.
ReplayBuffer BufferOf(int64_t rows) {
  ReplayBuffer buffer =
      Must(ReplayBuffer::Create(rows, kSchema, {.prioritized = true}));
  Must(buffer.Append(Dict({rows}, {{"t", Iota({rows})}})));
  return buffer;
}

class ReplaySnapshotTest : public ::testing::Test {
 protected:
  absl::Status Save(int64_t rows) const {
    return BufferOf(rows).Snapshot(path_, IfExists::kReplace);
  }

  // Checks the rows of the snapshot, and returns their number.
  int64_t SavedRows() const {
    const ReplayBuffer saved = Must(ReplayBuffer::Open(path_));
    const std::vector<int64_t> ids = Range(0, saved.capacity());
    EXPECT_EQ(IntsAt(saved.Gather(ids), "t"), ids);
    return saved.size();
  }

  TempDir temp_;
  const std::filesystem::path path_ = temp_ / "snapshot";
};

TEST_F(ReplaySnapshotTest, DeathAtAnyFileOperationLeavesAWholeSnapshot) {
  const ReplayBuffer live = BufferOf(5);
  for (const bool can_swap : {true, false}) {
    int deaths = 0;
    for (int exit_code = 9; exit_code == 9; ++deaths) {
      ASSERT_OK(Save(3));
      ASSERT_THAT(temp_.List(), ElementsAre("snapshot"));
      exit_code = RunInChild([&] {
        DieAtOperation(deaths + 1, can_swap);
        EXPECT_OK(live.Snapshot(path_, IfExists::kReplace));
      });
      ASSERT_THAT(exit_code, AnyOf(0, 9));
      EXPECT_THAT(SavedRows(), AnyOf(5, exit_code == 0 ? 5 : 3)) << deaths;
    }
    EXPECT_GT(deaths, 8);
  }
}

TEST_F(ReplaySnapshotTest, ARestoreThatWasKilledIsDoneAgainAtTheNextStart) {
  ASSERT_OK(Save(5));
  const ReplayBufferOptions options = {.path = temp_ / "live",
                                       .prioritized = true,
                                       .open_if_exists = true,
                                       .restore_from = path_};
  for (int step = 1, exit_code = 9; exit_code == 9; ++step) {
    exit_code = RunInChild([&] {
      DieAtOperation(step, /*can_swap=*/true);
      EXPECT_OK(ReplayBuffer::Create(5, kSchema, options));
    });
    ASSERT_THAT(exit_code, AnyOf(0, 9));
    const ReplayBuffer live = Must(ReplayBuffer::Create(5, kSchema, options));
    EXPECT_EQ(IntsAt(live.Gather(Range(0, 5)), "t"), Range(0, 5)) << step;
    std::filesystem::remove_all(options.path);
  }
}

TEST_F(ReplaySnapshotTest, AFullDiskIsAnErrorThatLeavesTheOldSnapshot) {
  WithTmpfs(temp_.path(), "256k", [&] {
    ASSERT_OK(Save(3));
    // In the first, only the control data does not fit.
    for (const int64_t rows : {20'000, 200'000}) {
      EXPECT_ERROR(kResourceExhausted, "snapshot", Save(rows));
      EXPECT_EQ(SavedRows(), 3);
      EXPECT_THAT(temp_.List(), ElementsAre("snapshot"));
    }
  });
}

TEST_F(ReplaySnapshotTest, TwoWritersToOnePathTakeTurnsWhileAReaderOpensIt) {
  ASSERT_OK(Save(3));
  const auto keep_saving = [&](int64_t rows) {
    for (int i = 0; i < 15; ++i) EXPECT_OK(Save(rows));
  };
  Child first([&] { keep_saving(3); });
  Child second([&] { keep_saving(5); });
  for (int i = 0; i < 500; ++i) EXPECT_THAT(SavedRows(), AnyOf(3, 5));
  EXPECT_EQ(first.Wait(), 0);
  EXPECT_EQ(second.Wait(), 0);
  EXPECT_THAT(temp_.List(), ElementsAre("snapshot"));
}

}  // namespace
}  // namespace tdict
