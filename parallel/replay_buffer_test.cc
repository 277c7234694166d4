#include "tdict/parallel/replay_buffer.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tdict/parallel/channel.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/allocations.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;
using ::testing::Each;
using ::testing::Lt;

const Schema kSchema = {{"t", DType::kInt64},
                        {{"next", "obs"}, DType::kFloat32, {2}}};

// Row t has next/obs = {2t, 2t + 1}.
TensorDict Rows(int64_t from, int64_t to) {
  return Dict({to - from}, {{"t", Iota({to - from}, DType::kInt64, from)},
                            {{"next", "obs"},
                             Iota({to - from, 2}, DType::kFloat32, 2 * from)}});
}

TensorDict Row(int64_t t) { return Must(Rows(t, t + 1).Index({0})); }

Numbers ReadAll(const ReplayBuffer& buffer) {
  ReplayCursor cursor;
  return IntsAt(Must(buffer.Read(cursor, 1000)).rows, "t");
}

// A process that is stopped in the middle of its row: the second leaf cannot be
// read.
class StuckWriter {
 public:
  explicit StuckWriter(const ReplayBuffer& buffer)
      : child_([&] {
          page = static_cast<std::byte*>(
              mmap(nullptr, 8, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
          std::signal(SIGSEGV, [](int) {
            std::raise(SIGSTOP);
            mprotect(page, 8, PROT_READ);  // NOLINT(bugprone-signal-handler)
          });
          TensorDict row = Row(-1);
          Must(row.Set({"next", "obs"},
                       Must(Tensor::FromStorage(Storage::Wrap({page, 8}),
                                                DType::kFloat32, {2}))));
          EXPECT_OK(buffer.Append(row));
        }) {
    siginfo_t info;
    EXPECT_EQ(waitid(P_PID, child_.pid(), &info, WSTOPPED), 0);
  }

  void Kill() { child_.Kill(); }
  void Finish() {
    kill(child_.pid(), SIGCONT);
    EXPECT_EQ(child_.Wait(), 0);
  }

 private:
  static inline std::byte* page = nullptr;
  Child child_;
};

// In a directory, and in anonymous memory.
class ReplayBufferTest : public ::testing::TestWithParam<bool> {
 protected:
  ReplayBuffer Make(int64_t capacity,
                    WhenFull when_full = WhenFull::kOverwrite) {
    return Must(ReplayBuffer::Create(
        capacity, kSchema,
        {.path = GetParam() ? temp_ / "buffer" : "", .when_full = when_full}));
  }

  TempDir temp_;
};

INSTANTIATE_TEST_SUITE_P(InDirectory, ReplayBufferTest, ::testing::Bool());

TEST_P(ReplayBufferTest, CursorReadsInOrderAndCountsWhatWasOverwritten) {
  const ReplayBuffer buffer = Make(4);
  ReplayCursor cursor;
  EXPECT_EQ(Must(buffer.Read(cursor, 9)).rows.batch_size(), Shape({0}));
  ASSERT_OK(buffer.Append(Row(0)));
  ASSERT_OK(buffer.Append(Rows(1, 3)));
  EXPECT_EQ(IntsAt(Must(buffer.Read(cursor, 2)).rows, {"next", "obs"}),
            Range(0, 4));
  ASSERT_OK(buffer.Append(Rows(3, 9)));
  const ReplayBatch batch = Must(buffer.Read(cursor, 9));
  EXPECT_EQ(batch.ids, Range(5, 9));
  EXPECT_TRUE(Must(Identical(batch.rows, Rows(5, 9))));
  EXPECT_EQ(cursor.missed, 3);
  EXPECT_EQ(cursor.next_id, buffer.next_id());
  EXPECT_EQ(buffer.size(), 4);
}

TEST_P(ReplayBufferTest, FullBufferRefusesAWholeBatchIfAsked) {
  const ReplayBuffer buffer = Make(4, WhenFull::kRefuse);
  ASSERT_OK(buffer.Append(Rows(0, 3)));
  EXPECT_ERROR(kResourceExhausted, "no room for 2", buffer.Append(Rows(7, 9)));
  ASSERT_OK(buffer.Append(Row(3)));
  EXPECT_ERROR(kResourceExhausted, "4 rows", buffer.Append(Row(4)));
  EXPECT_EQ(ReadAll(buffer), Range(0, 4));
}

TEST_P(ReplayBufferTest, UnlikeRowIsRefusedByItsKeyAndTakesNoSlot) {
  const ReplayBuffer buffer = Make(4);
  const auto append_with = [&](const Key& key, const Entry& entry) {
    TensorDict row = Row(0);
    Must(row.Set(key, entry));
    return buffer.Append(row);
  };
  EXPECT_ERROR(kInvalidArgument, "int32[]",
               append_with("t", Iota({}, DType::kInt32)));
  EXPECT_ERROR(kInvalidArgument, "float32[2]",
               append_with({"next", "obs"}, Iota({3}, DType::kFloat32)));
  EXPECT_ERROR(kInvalidArgument, "no key \"extra\"",
               append_with({"next", "extra"}, Iota({})));
  EXPECT_ERROR(kInvalidArgument, "non-tensor", append_with("t", Value(1)));
  EXPECT_ERROR(kInvalidArgument, "\"t\" is missing",
               buffer.Append(Must(Row(0).Exclude({"t"}))));
  EXPECT_EQ(buffer.next_id(), 0);
}

TEST_P(ReplayBufferTest, AppendingAllocatesNothingWhateverTheStrides) {
  const ReplayBuffer buffer = Make(8);
  const TensorDict row = Row(0);
  const TensorDict strided = Dict(
      {2},
      {{{"next", "obs"}, Must(Iota({2, 2}, DType::kFloat32).Transpose(0, 1))},
       {"t", Must(Iota({2}).Index({Slice(kEnd, kBegin, -1)}))}});
  Trajectory trajectory;
  const int64_t before = AllocationCount();
  const bool appended =
      buffer.Append(row).ok() && buffer.Append(strided, trajectory).ok();
  EXPECT_EQ(AllocationCount(), before);
  EXPECT_TRUE(appended);
  ReplayCursor cursor{.next_id = 1};
  EXPECT_TRUE(Must(Identical(Must(buffer.Read(cursor, 9)).rows, strided)));
}

TEST_P(ReplayBufferTest, SamplesAreSeededAndUniformOverTheWrittenRows) {
  const ReplayBuffer buffer = Make(100);
  EXPECT_ERROR(kFailedPrecondition, "no row", buffer.Sample(1, 0));
  ASSERT_OK(buffer.Append(Rows(0, 10)));
  ReplayBatch batch = Must(buffer.Sample(10'000, 1));
  EXPECT_EQ(IntsAt(batch.rows, "t"), batch.ids);
  // Five standard deviations.
  for (int64_t id = 0; id < 10; ++id)
    EXPECT_NEAR(std::ranges::count(batch.ids, id), 1000, 150);
  EXPECT_EQ(Must(buffer.Sample(10'000, 1)).ids, batch.ids);

  const Tensor leaf = Must(batch.rows.GetTensor("t"));
  ASSERT_OK(buffer.SampleInto(2, batch));
  EXPECT_EQ(Ints(leaf), Must(buffer.Sample(10'000, 2)).ids);
  EXPECT_NE(batch.ids, Must(buffer.Sample(10'000, 1)).ids);
  ASSERT_OK(batch.rows.Set("t", leaf.AsReadOnly()));
  EXPECT_ERROR(kFailedPrecondition, "read-only", buffer.SampleInto(2, batch));
}

TEST_P(ReplayBufferTest, WindowsStayWithinOneOfSeveralInterleavedTrajectories) {
  const ReplayBuffer buffer = Make(12);
  std::array<Trajectory, 2> actors;
  for (int64_t step = 0; step < 8; ++step) {
    if (step == 5) actors[1] = {};
    ASSERT_OK(buffer.Append(Row(step), actors[0]));
    ASSERT_OK(buffer.Append(Row(100 + step), actors[1]));
  }
  const ReplayBatch batch = Must(buffer.SampleWindows(200, 3, TestSeed()));
  EXPECT_EQ(Must(batch.rows.Describe({"next", "obs"})).shape,
            Shape({200, 3, 2}));
  std::set<int64_t> firsts;
  for (const TensorDict& window : Must(batch.rows.Unbind())) {
    const Numbers steps = IntsAt(window, "t");
    EXPECT_EQ(steps, Range(steps[0], steps[0] + 3));
    firsts.insert(steps[0]);
  }
  EXPECT_EQ(firsts, std::set<int64_t>({2, 3, 4, 5, 102, 105}));
  EXPECT_ERROR(kFailedPrecondition, "no 7 consecutive",
               buffer.SampleWindows(1, 7, 0));
  EXPECT_ERROR(kInvalidArgument, "length", buffer.SampleWindows(1, 0, 0));
}

TEST_P(ReplayBufferTest, RareWindowIsFound) {
  const ReplayBuffer buffer = Make(2000);
  Trajectory trajectory;
  ASSERT_OK(buffer.Append(Rows(0, 2), trajectory));
  ASSERT_OK(buffer.Append(Rows(2, 2000)));
  EXPECT_THAT(Must(buffer.SampleWindows(50, 2, TestSeed())).ids, Each(Lt(2)));
}

TEST_P(ReplayBufferTest, RareWindowsOfARingThatHasWrappedAreEquallyLikely) {
  const ReplayBuffer buffer = Make(2000);
  // Each row holds its id. Ids 0 and 1 are overwritten, and the last episode
  // runs across the end of the ring.
  const auto episode = [&](int64_t from, int64_t to) {
    Must(buffer.Append(Rows(buffer.next_id(), from)));
    Trajectory trajectory;
    Must(buffer.Append(Rows(from, to), trajectory));
  };
  episode(0, 5);
  episode(500, 502);
  episode(1000, 1003);
  episode(1997, 2002);
  const Numbers steps =
      IntsAt(Must(buffer.SampleWindows(5000, 3, TestSeed())).rows, "t");
  std::map<int64_t, int> firsts;
  for (size_t i = 0; i < steps.size(); i += 3) ++firsts[steps[i]];
  // Seven standard deviations.
  const auto fair = ::testing::AllOf(::testing::Gt(800), Lt(1200));
  using ::testing::Pair;
  EXPECT_THAT(firsts, ::testing::ElementsAre(Pair(2, fair), Pair(1000, fair),
                                             Pair(1997, fair), Pair(1998, fair),
                                             Pair(1999, fair)));
}

TEST_P(ReplayBufferTest, ReaderInAnotherProcessWaitsForRowsAndCannotWrite) {
  auto [here, there] = Must(Channel::Pair());
  Child reader([&there] {
    const ReplayBuffer buffer =
        Must(ReplayBuffer::Attach(Must(there.ReceiveDict())));
    EXPECT_ERROR(kFailedPrecondition, "read-only", buffer.Append(Row(0)));
    EXPECT_ERROR(kDeadlineExceeded, "no row",
                 buffer.Wait({}, absl::Milliseconds(2)));
    ASSERT_OK(there.Send(Value("waiting")));
    ASSERT_OK(buffer.Wait({.next_id = 1}));
    EXPECT_EQ(ReadAll(buffer), Range(0, 2));
  });
  there.Close();
  const ReplayBuffer buffer = Make(4);
  ASSERT_OK(here.Send(buffer.handle()));
  ASSERT_OK(here.Receive());
  ASSERT_OK(buffer.Append(Row(0)));
  ASSERT_OK(buffer.Append(Row(1)));
  EXPECT_EQ(reader.Wait(), 0);
  EXPECT_ERROR(kFailedPrecondition, "copy",
               ReplayBuffer::Attach(Must(buffer.handle().Clone())));
  EXPECT_ERROR(kInvalidArgument, "not the handle",
               ReplayBuffer::Attach(Row(0)));
}

TEST_P(ReplayBufferTest, WriterKilledInMidRowBlocksNobodyAndLosesOnlyThatRow) {
  const ReplayBuffer buffer = Make(4);
  ASSERT_OK(buffer.Append(Row(0)));
  StuckWriter stuck(buffer);
  ASSERT_OK(buffer.Append(Row(2)));
  EXPECT_EQ(ReadAll(buffer), Numbers({0}));
  EXPECT_THAT(Must(buffer.Sample(100, 0)).ids, Each(::testing::AnyOf(0, 2)));
  stuck.Kill();
  EXPECT_OK(buffer.Wait({.next_id = 1}));
  EXPECT_EQ(ReadAll(buffer), Numbers({0, 2}));
  ASSERT_OK(buffer.Append(Rows(3, 7)));
  EXPECT_EQ(ReadAll(buffer), Range(3, 7));
}

TEST_P(ReplayBufferTest, WriterThatFallsALapBehindCannotTearANewerRow) {
  const ReplayBuffer buffer = Make(4);
  StuckWriter stuck(buffer);
  ASSERT_OK(buffer.Append(Rows(0, 6)));
  stuck.Finish();
  ReplayCursor cursor;
  EXPECT_TRUE(Must(Identical(Must(buffer.Read(cursor, 9)).rows, Rows(3, 6))));
  ASSERT_OK(buffer.Append(Rows(6, 10)));
  EXPECT_EQ(ReadAll(buffer), Range(6, 10));
}

TEST_P(ReplayBufferTest, ThreadsShareOneHandle) {
  const ReplayBuffer buffer = Make(400);
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int64_t i = 0; i < 4; ++i)
      threads.emplace_back([&buffer, i] {
        EXPECT_OK(buffer.Append(Rows(100 * i, 100 * i + 100)));
      });
    EXPECT_OK(buffer.Wait({.next_id = 399}));
  }
  Numbers all = ReadAll(buffer);
  std::ranges::sort(all);
  EXPECT_EQ(all, Range(0, 400));
}

TEST(ReplayExampleTest,
     RowsKeepTheExamplesBatchSizeAndDoNotAliasAsItsLeavesDo) {
  const Tensor leaf = Iota({3});
  TensorDict example = Dict({3}, {{"a", leaf}, {"b", leaf}});
  ASSERT_OK(example.SetNames({"agent"}));
  const ReplayBuffer buffer = Must(ReplayBuffer::Create(2, example));
  ASSERT_OK(buffer.Append(
      Dict({3}, {{"a", leaf}, {"b", Iota({3}, DType::kInt64, 5)}})));
  const ReplayBatch batch = Must(buffer.Sample(1, 0));
  EXPECT_EQ(batch.rows.names(), DimNames({std::nullopt, "agent"}));
  EXPECT_EQ(IntsAt(batch.rows, "a"), Range(0, 3));
  EXPECT_EQ(IntsAt(batch.rows, "b"), Range(5, 8));
  EXPECT_ERROR(kInvalidArgument, "note",
               ReplayBuffer::Create(2, Dict({}, {{"note", Value("x")}})));
  EXPECT_ERROR(kInvalidArgument, "capacity", ReplayBuffer::Create(0, example));
}

TEST(ReplayDirectoryTest, RowsOutlastEveryProcessInAnOrdinaryDirectory) {
  const TempDir temp;
  EXPECT_EQ(RunInChild([&] {
              const ReplayBuffer buffer =
                  Must(ReplayBuffer::Create(4, kSchema, {.path = temp / "b"}));
              ASSERT_OK(buffer.Append(Rows(0, 6)));
              std::raise(SIGKILL);
            }),
            -SIGKILL);
  EXPECT_EQ(IntsAt(OpenDirectory(temp / "b"), "t"), Numbers({4, 5, 2, 3}));
  const ReplayBuffer buffer =
      Must(ReplayBuffer::Open(temp / "b", Access::kReadWrite));
  ASSERT_OK(buffer.Append(Row(6)));
  ASSERT_OK(buffer.Flush());
  const ReplayBuffer reader = Must(ReplayBuffer::Open(temp / "b"));
  EXPECT_EQ(ReadAll(reader), Range(3, 7));
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               ReplayBuffer::Attach(reader.handle(), Access::kReadWrite));
  EXPECT_ERROR(kAlreadyExists, "b",
               ReplayBuffer::Create(4, kSchema, {.path = temp / "b"}));
}

TEST(ReplayDirectoryTest, ControlDataThatIsMissingDamagedOrNewerIsNamed) {
  const TempDir temp;
  ASSERT_OK(ReplayBuffer::Create(4, kSchema, {.path = temp / "b"}));
  const std::filesystem::path control = temp / "b/.tdict-replay";
  const std::string good = ReadBytes(control);
  const auto open_with = [&](const std::string& bytes) {
    WriteBytes(control, bytes);
    return ReplayBuffer::Open(temp / "b");
  };
  for (size_t size = 0; size < good.size(); size += 7)
    EXPECT_ERROR(kDataLoss, "control data", open_with(good.substr(0, size)));
  EXPECT_ERROR(kUnimplemented, "version 3",
               open_with(std::string(good).replace(8, 1, "\3")));
  EXPECT_ERROR(
      kDataLoss, "for 5 rows",
      open_with(std::string(good).replace(16, 1, "\5") + std::string(16, 0)));
  std::filesystem::remove(control);
  EXPECT_ERROR(kFailedPrecondition, "not a replay buffer",
               ReplayBuffer::Open(temp / "b"));
}

TEST(ReplayDirectoryTest, VersionOneStillOpens) {
  const ReplayBuffer buffer =
      Must(ReplayBuffer::Open("tests/fixtures/v1/replay"));
  ReplayCursor cursor;
  EXPECT_EQ(IntsAt(Must(buffer.Read(cursor, 9)).rows, "t"), Range(2, 6));
  EXPECT_EQ(Must(buffer.SampleWindows(1, 4, 0)).ids, Range(2, 6));
}

}  // namespace

}  // namespace tdict
