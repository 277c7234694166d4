// Setting priorities, and keeping them through a snapshot, a restart or a kill.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;
using Weights = std::map<int64_t, double>;

TensorDict Rows(int64_t from, int64_t count) {
  return Dict({count}, {{"t", Iota({count}, DType::kInt64, from)}});
}

// The importance weight of each row that can be drawn, by its id.
Weights WeightsOf(const ReplayBuffer& buffer, double beta = 1) {
  const ReplayBatch batch = Must(buffer.Sample(2000, 0, {.beta = beta}));
  EXPECT_EQ(IntsAt(batch.rows, "t"), batch.ids);
  const std::vector<double> found =
      Doubles(Must(batch.rows.GetTensor("priority_weight")));
  Weights weights;
  for (size_t i = 0; i < found.size(); ++i) weights[batch.ids[i]] = found[i];
  return weights;
}

class ReplayPrioritiesTest : public ::testing::Test {
 protected:
  absl::StatusOr<ReplayBuffer> Create(ReplayBufferOptions options = {}) const {
    options.prioritized = true;
    return ReplayBuffer::Create(4, schema_, options);
  }

  const Schema schema_ = {{"t", DType::kInt64}};
  TempDir temp_;
  const std::filesystem::path live_ = temp_ / "live";
  const std::filesystem::path saved_ = temp_ / "saved";
};

TEST_F(ReplayPrioritiesTest, NewRowGetsTheHighestSoFarOrItsOwn) {
  const ReplayBuffer buffer = Must(Create());
  Must(buffer.Append(Rows(0, 2)));
  Must(buffer.UpdatePriorities({1, 1}, {16, 4}));
  Must(buffer.Append(Rows(2, 1)));
  Must(buffer.Append(Rows(3, 1), {.priorities = {0}}));
  EXPECT_EQ(WeightsOf(buffer), (Weights{{0, 1}, {1, 0.25}, {2, 0.0625}}));
  EXPECT_EQ(WeightsOf(buffer, 0.5), (Weights{{0, 1}, {1, 0.5}, {2, 0.25}}));
}

TEST_F(ReplayPrioritiesTest, UpdateFromAnotherProcessSkipsOverwrittenRows) {
  const ReplayBuffer buffer = Must(Create({.path = live_}));
  Must(buffer.Append(Rows(0, 6)));
  EXPECT_EQ(RunInChild([&] {
              EXPECT_OK(Must(ReplayBuffer::Open(live_, Access::kReadWrite))
                            .UpdatePriorities({0, 5, 2}, {8, 2, 0}));
            }),
            0);
  EXPECT_EQ(WeightsOf(buffer), (Weights{{3, 1}, {4, 1}, {5, 0.5}}));
}

TEST_F(ReplayPrioritiesTest, BadPrioritiesAreRefusedAndChangeNothing) {
  const ReplayBuffer buffer = Must(Create({.path = live_}));
  Must(buffer.Append(Rows(0, 2)));
  for (const float bad :
       {-1.0F, std::nanf(""), std::numeric_limits<float>::infinity()}) {
    EXPECT_ERROR(kInvalidArgument, "at position 1",
                 buffer.UpdatePriorities({0, 1}, {2, bad}));
    EXPECT_ERROR(kInvalidArgument, "at position 1",
                 buffer.Append(Rows(2, 2), {.priorities = {2, bad}}));
  }
  EXPECT_ERROR(kInvalidArgument, "2 rows, but 1",
               buffer.UpdatePriorities({0, 1}, {2}));
  EXPECT_ERROR(kNotFound, "id 2", buffer.UpdatePriorities({0, 2}, {2, 2}));
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               Must(ReplayBuffer::Open(live_)).UpdatePriorities({0}, {2}));
  EXPECT_EQ(WeightsOf(buffer), (Weights{{0, 1}, {1, 1}}));

  Must(buffer.UpdatePriorities({0, 1}, {0, -0.0F}));
  EXPECT_ERROR(kFailedPrecondition, "priority above 0", buffer.Sample(1, 0));
  EXPECT_ERROR(kFailedPrecondition, "without priorities",
               Must(ReplayBuffer::Create(4, schema_))
                   .Append(Rows(0, 1), {.priorities = {1}}));
}

// An update writes to several pages. It is killed at each in turn.
TEST_F(ReplayPrioritiesTest, ProcessKilledInMidUpdateSkewsNothing) {
  constexpr int64_t kRows = 4096;
  const size_t page = getpagesize();
  int kills = 0;
  for (const float priority : {3000.0F, 0.0F}) {
    for (size_t offset = 0;; offset += page) {
      const ReplayBuffer buffer =
          Must(ReplayBuffer::Create(kRows, schema_, {.prioritized = true}));
      Must(buffer.Append(Rows(0, kRows)));
      Must(buffer.UpdatePriorities({0, kRows - 1}, {1000, 1000}));
      const absl::Span<uint8_t> control =
          Must(Must(buffer.handle().GetTensor("control")).AsSpan<uint8_t>());
      if (offset >= control.size()) break;
      if (RunInChild([&] {
            std::signal(SIGSEGV, [](int) { std::raise(SIGKILL); });
            mprotect(&control[offset], page, PROT_READ);
            Must(buffer.UpdatePriorities({0}, {priority}));
          }) != -SIGKILL)
        continue;
      ++kills;

      // The row has its old priority or its new one, as its weight shows.
      const ReplayBatch batch = Must(buffer.Sample(20'000, TestSeed(), {}));
      const std::vector<double> weights =
          Doubles(Must(batch.rows.GetTensor("priority_weight")));
      const size_t first = std::ranges::find(batch.ids, 0) - batch.ids.begin();
      const double kept =
          first < weights.size() ? std::round(1 / weights[first]) : 0;
      EXPECT_THAT(kept, ::testing::AnyOf(1000, priority));
      const double total = kept + 1000 + (kRows - 2);
      EXPECT_NEAR(std::ranges::count(batch.ids, 0), 20'000 * kept / total, 400);
      EXPECT_NEAR(std::ranges::count(batch.ids, kRows - 1),
                  20'000 * 1000 / total, 400);
      EXPECT_OK(buffer.UpdatePriorities({0}, {1}));
    }
  }
  EXPECT_GE(kills, 4);
}

TEST_F(ReplayPrioritiesTest, SnapshotRestoresRowsIdsTrajectoriesAndPriorities) {
  const ReplayBuffer buffer = Must(Create());
  Trajectory trajectory;
  Must(buffer.Append(Rows(0, 5), {.trajectories = {&trajectory, 1},
                                  .priorities = {8, 1, 1, 2, 4}}));
  Must(buffer.Append(Rows(5, 1), {.priorities = {1}}));
  ASSERT_OK(buffer.Snapshot(saved_));
  Must(buffer.Append(Rows(6, 3)));
  EXPECT_ERROR(kAlreadyExists, "saved", buffer.Snapshot(saved_));

  for (const std::filesystem::path& path : {live_, {}}) {
    const ReplayBuffer restored =
        Must(Create({.path = path, .restore_from = saved_}));
    EXPECT_EQ(Must(restored.SampleWindows(1, 3, 0)).ids, Range(2, 5));
    Must(restored.Append(Rows(6, 1)));
    EXPECT_EQ(WeightsOf(restored),
              (Weights{{3, 0.5}, {4, 0.25}, {5, 1}, {6, 0.125}}));
  }
  EXPECT_EQ(Must(ReplayBuffer::Open(saved_)).next_id(), 6);
  ASSERT_OK(buffer.Snapshot(saved_, IfExists::kReplace));
  EXPECT_EQ(Must(ReplayBuffer::Open(saved_)).next_id(), 9);
}

TEST_F(ReplayPrioritiesTest, SnapshotOfABufferThatRefusesKeepsItsRoom) {
  ReplayBufferOptions options = {.when_full = WhenFull::kRefuse};
  const ReplayBuffer buffer = Must(ReplayBuffer::Create(4, schema_, options));
  Must(buffer.Append(Rows(0, 3)));
  ASSERT_OK(buffer.Snapshot(saved_));
  options.restore_from = saved_;
  const ReplayBuffer restored = Must(ReplayBuffer::Create(4, schema_, options));
  EXPECT_OK(restored.Append(Rows(3, 1)));
  EXPECT_ERROR(kResourceExhausted, "no room", restored.Append(Rows(4, 1)));
}

TEST_F(ReplayPrioritiesTest, SnapshotNeverReplacesTheLiveBuffer) {
  const ReplayBuffer buffer = Must(Create({.path = live_}));
  EXPECT_FALSE(buffer.Snapshot(live_, IfExists::kReplace).ok());
  Must(buffer.Append(Rows(0, 1)));
  EXPECT_EQ(Must(ReplayBuffer::Open(live_)).next_id(), 1);
}

TEST_F(ReplayPrioritiesTest, ProcessesThatOpenOrCreateAtOnceGetOneBuffer) {
  const auto join = [&] {
    Must(Must(Create({.path = live_, .open_if_exists = true}))
             .Append(Rows(0, 1)));
  };
  Child first(join);
  Child second(join);
  join();
  EXPECT_EQ(first.Wait(), 0);
  EXPECT_EQ(second.Wait(), 0);
  EXPECT_EQ(Must(ReplayBuffer::Open(live_)).next_id(), 3);
}

TEST_F(ReplayPrioritiesTest, AnotherKindOfBufferIsRefusedWithTheDifference) {
  Must(Create({.path = live_}));
  for (ReplayBufferOptions options :
       {ReplayBufferOptions{.path = live_, .open_if_exists = true},
        {.restore_from = live_}}) {
    const auto error = [&](int64_t capacity, const Schema& schema) {
      return ReplayBuffer::Create(capacity, schema, options)
          .status()
          .ToString();
    };
    using ::testing::HasSubstr;
    EXPECT_THAT(error(4, schema_), HasSubstr("it has priorities"));
    options.prioritized = true;
    EXPECT_THAT(error(5, schema_), HasSubstr("its capacity is 4"));
    EXPECT_THAT(error(4, {{"t", DType::kInt32}}), HasSubstr("\"t\""));
    EXPECT_THAT(error(4, {{"t", DType::kInt64}, {"extra", DType::kBool}}),
                HasSubstr("extra"));
  }
  EXPECT_ERROR(kInvalidArgument, "needs a path",
               Create({.open_if_exists = true}));
}

TEST_F(ReplayPrioritiesTest, VersionOneTakesAppendsAndStaysVersionOne) {
  std::filesystem::copy("tests/fixtures/v1/replay", live_,
                        std::filesystem::copy_options::recursive);
  for (const auto& file : std::filesystem::directory_iterator(live_))
    permissions(file, std::filesystem::perms::owner_all);
  const ReplayBuffer buffer = Must(ReplayBuffer::Create(
      4, schema_, {.path = live_, .open_if_exists = true}));
  Trajectory trajectory{.last_id = 5};
  Must(buffer.Append(Rows(6, 1), trajectory));
  EXPECT_EQ(
      IntsAt(Must(buffer.Sample(1, 0, {.windows = {{"t", 3, 0}}})).rows, "t"),
      Range(3, 7));
  EXPECT_EQ(ReadBytes(live_ / ".tdict-replay")[8], 1);
}

TEST_F(ReplayPrioritiesTest, VersionTwoStillOpens) {
  const std::filesystem::path path = "tests/fixtures/v2/prioritized";
  EXPECT_EQ(WeightsOf(Must(ReplayBuffer::Open(path))),
            (Weights{{2, 1}, {3, 0.5}, {5, 0.25}}));
  // A program that knows only version 1 refuses both.
  Must(Create({.path = live_}));
  for (const std::filesystem::path& each : {path, live_})
    EXPECT_EQ(ReadBytes(each / ".tdict-replay")[8], 2);
}

}  // namespace

}  // namespace tdict
