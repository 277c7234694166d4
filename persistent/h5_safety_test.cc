// HDF5 dicts among threads, other processes, crashes and failing disks.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

constexpr int64_t kWidth = 300;

// Rows of a log, each of which follows from its number.
TensorDict LogRows(int64_t first, int64_t count) {
  std::vector<Tensor> frames;
  std::vector<Value> notes;
  for (int64_t row = first; row < first + count; ++row) {
    frames.push_back(Iota({row % 7}, DType::kInt32, row));
    notes.emplace_back(std::to_string(row));
  }
  return Dict(
      {count},
      {{"x", Iota({count, kWidth}, DType::kInt64, first * kWidth)},
       {{"camera", "frame"}, Must(NestedTensor::FromComponents(frames))},
       {"note", Must(NonTensor::PerElement(notes))}});
}

// The length of the log, all of which must be right.
int64_t CheckLog(const std::filesystem::path& path, Access access) {
  const TensorDict log = Must(OpenH5(path, {.access = access, .sync = false}));
  const int64_t length = log.batch_size()[0];
  const TensorDict expected = LogRows(0, length);
  EXPECT_TRUE(IntsAt(log, "x") == Range(0, length * kWidth));
  EXPECT_EQ(Must(log.GetValue("note")), Must(expected.GetValue("note")));
  EXPECT_EQ(Ints(Must(log.GetNested({"camera", "frame"})).values()),
            Ints(Must(expected.GetNested({"camera", "frame"})).values()));
  return length;
}

// The file operations that are left before the fault.
int operations_left = 0;

class H5Safety : public ::testing::Test {
 protected:
  void TearDown() override { internal::SetFaultHook(nullptr); }

  void StartLog(int64_t rows, int gzip_level = 1) const {
    Must(SaveH5(LogRows(0, rows), path_,
                {.if_exists = IfExists::kReplace, .sync = false},
                {.gzip_level = gzip_level, .appendable = gzip_level > 0}));
  }
  TensorDict Edit() const {
    return Must(OpenH5(path_, {.access = Access::kReadWrite, .sync = false}));
  }

  TempDir directory_;
  std::filesystem::path path_ = directory_ / "log.h5";
};

TEST_F(H5Safety, FlushedRowsSurviveAKillAtAnyLaterMoment) {
  void* shared =
      mmap(nullptr, sizeof(std::atomic<int64_t>), PROT_READ | PROT_WRITE,
           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  std::atomic<int64_t>& flushed = *new (shared) std::atomic<int64_t>(0);
  std::mt19937_64 random(TestSeed());
  StartLog(1);
  for (int round = 0; round < 40; ++round) {
    flushed = 0;
    Child logger([&] {
      for (TensorDict log = Edit();; flushed = log.batch_size()[0]) {
        Must(AppendH5(log, LogRows(log.batch_size()[0], 2)));
        Must(AppendH5(log, LogRows(log.batch_size()[0], 1)));
        Must(log.Flush());
      }
    });
    while (flushed == 0) usleep(100);
    usleep(random() % 3000);
    ASSERT_EQ(logger.Kill(), -SIGKILL);
    const int64_t length = CheckLog(path_, Access::kReadOnly);
    EXPECT_TRUE(length == flushed || length == flushed + 3)
        << length << " rows, of which " << flushed << " were flushed";
  }
  munmap(shared, sizeof(flushed));
}

TEST_F(H5Safety, DeathAtEachStepOfAFlushLeavesAllOfItOrNone) {
  int half_applied = 0;
  for (int step = 0;; ++step) {
    StartLog(5);
    const int result = RunInChild([&] {
      TensorDict log = Edit();
      Must(AppendH5(log, LogRows(5, 20)));
      operations_left = step;
      internal::SetFaultHook([](std::string_view) {
        return operations_left-- == 0 ? raise(SIGKILL) : 0;
      });
      Must(log.Flush());
      internal::SetFaultHook(nullptr);
    });
    const std::string crashed = ReadBytes(path_);
    const int64_t length = CheckLog(path_, Access::kReadOnly);
    EXPECT_TRUE(length == 25 || (length == 5 && result != 0)) << length;
    EXPECT_TRUE(ReadBytes(path_) == crashed);
    EXPECT_EQ(CheckLog(path_, Access::kReadWrite), length);
    EXPECT_EQ(directory_.List(), std::vector<std::string>{"log.h5"});
    EXPECT_EQ(CheckLog(path_, Access::kReadOnly), length);
    half_applied += int{ReadBytes(path_) != crashed};
    if (result == 0) break;
    ASSERT_EQ(result, -SIGKILL);
  }
  EXPECT_GT(half_applied, 0);
}

// The index of so many chunks pushes the headers of the dataset and of its
// group, which are not linked yet, out of HDF5's cache.
TEST_F(H5Safety, LeafWithVeryManyChunksIsThereAfterItIsSaved) {
  const TempDir temp;
  const TensorDict dict = Dict({200'000}, {{{"a", "x"}, Iota({200'000})}});
  ASSERT_OK(SaveH5(dict, temp / "x.h5", {.sync = false}, {.chunk_rows = 1}));
  const TensorDict saved = Must(OpenH5(temp / "x.h5"));
  EXPECT_EQ(IntsAt(saved.Gather({0, 199'999}), {"a", "x"}),
            std::vector<int64_t>({0, 199'999}));
}

TEST_F(H5Safety, JournalOfAnotherFileIsIgnored) {
  StartLog(5);
  const int result = RunInChild([&] {
    TensorDict log = Edit();
    Must(AppendH5(log, LogRows(5, 1)));
    internal::SetFaultHook([](std::string_view operation) {
      return operation == "remove" ? raise(SIGKILL) : 0;
    });
    Must(log.Flush());
  });
  ASSERT_EQ(result, -SIGKILL);
  StartLog(200, /*gzip_level=*/0);
  ASSERT_EQ(directory_.List(),
            std::vector<std::string>({"log.h5", "log.h5-journal"}));
  EXPECT_EQ(CheckLog(path_, Access::kReadWrite), 200);
}

TEST_F(H5Safety, FullDiskAtEachStepIsReportedAndLosesNoFlushedRow) {
  const internal::FaultHook fill_disk = [](std::string_view) {
    return operations_left-- <= 0 ? ENOSPC : 0;
  };
  for (const bool saving : {false, true}) {
    for (int step = 0;; ++step) {
      StartLog(5);
      TensorDict log = Edit();
      operations_left = step;
      internal::SetFaultHook(fill_disk);
      absl::Status status =
          saving ? SaveH5(LogRows(0, 25), path_,
                          {.if_exists = IfExists::kReplace, .sync = false})
                 : AppendH5(log, LogRows(5, 20));
      status.Update(CloseH5(log));
      internal::SetFaultHook(nullptr);
      const int64_t length = CheckLog(path_, Access::kReadWrite);
      if (status.ok()) {
        EXPECT_EQ(length, 25);
        EXPECT_GT(step, 3);
        break;
      }
      EXPECT_ERROR(kResourceExhausted, "log.h5", status);
      EXPECT_TRUE(length == 5 || length == 25) << length;
    }
  }
}

TEST_F(H5Safety, WriterKeepsOtherProcessesOutAndTheirAttemptsChangeNothing) {
  StartLog(5);
  const TensorDict log = Edit();
  const std::string before = ReadBytes(path_);
  EXPECT_EQ(RunInChild([&] {
              EXPECT_ERROR(kUnavailable, "another program", OpenH5(path_));
              EXPECT_ERROR(kUnavailable, "another program",
                           OpenH5(path_, {.access = Access::kReadWrite}));
              EXPECT_ERROR(
                  kUnavailable, "another program",
                  CreateH5(path_, {}, {.if_exists = IfExists::kReplace}));
              EXPECT_OK(OpenH5(path_, {.locking = H5Locking::kOff}));
            }),
            0);
  EXPECT_TRUE(ReadBytes(path_) == before);
}

TEST_F(H5Safety, MountWithoutLocksGetsAnErrorThatSaysWhatToDo) {
  StartLog(5);
  internal::SetFaultHook([](std::string_view operation) {
    return operation == "lock" ? ENOLCK : 0;
  });
  EXPECT_ERROR(kFailedPrecondition, "H5Locking::kOff", OpenH5(path_));
  EXPECT_EQ(IntsAt(OpenH5(path_, {.locking = H5Locking::kOff}), "x"),
            Range(0, 5 * kWidth));
}

TEST_F(H5Safety, LockingCanBeTurnedOffByTheVariableThatHdf5Reads) {
  StartLog(5);
  internal::SetFaultHook([](std::string_view operation) {
    return operation == "lock" ? ENOLCK : 0;
  });
  EXPECT_ERROR(kFailedPrecondition, "HDF5_USE_FILE_LOCKING", VerifyH5(path_));
  EXPECT_EQ(RunInChild([&] {
              setenv("HDF5_USE_FILE_LOCKING", "FALSE", 1);
              EXPECT_OK(SealH5(path_));
              EXPECT_EQ(Must(VerifyH5(path_)).integrity(), Integrity::kOk);
            }),
            0);
}

TEST_F(H5Safety, WriteThatFailsOnlyAtClosingKeepsTheOldFile) {
  StartLog(5);
  internal::SetFaultHook([](std::string_view operation) {
    return operation == "close" ? EDQUOT : 0;
  });
  EXPECT_ERROR(kResourceExhausted, "log.h5",
               SaveH5(LogRows(0, 25), path_,
                      {.if_exists = IfExists::kReplace, .sync = false}));
  EXPECT_EQ(CheckLog(path_, Access::kReadOnly), 5);
}

TEST_F(H5Safety, DeathAtEachStepOfASaveLeavesTheOldFileOrTheNew) {
  for (int step = 0, result = -SIGKILL; result != 0; ++step) {
    StartLog(5);
    ASSERT_EQ(directory_.List(), std::vector<std::string>{"log.h5"});
    result = RunInChild([&] {
      operations_left = step;
      internal::SetFaultHook([](std::string_view) {
        return operations_left-- == 0 ? raise(SIGKILL) : 0;
      });
      StartLog(25);
    });
    ASSERT_TRUE(result == 0 || result == -SIGKILL) << result;
    const int64_t length = CheckLog(path_, Access::kReadOnly);
    EXPECT_TRUE(length == 25 || (length == 5 && result != 0)) << length;
  }
}

TEST_F(H5Safety, ForkedChildReadsButNeverWrites) {
  StartLog(5);
  TensorDict log = Edit();
  ASSERT_OK(AppendH5(log, LogRows(5, 2)));
  const std::string before = ReadBytes(path_);
  EXPECT_EQ(RunInChild([&] {
              EXPECT_TRUE(IntsAt(log, "x") == Range(0, 7 * kWidth));
              EXPECT_ERROR(kFailedPrecondition, "forked",
                           AppendH5(log, LogRows(7, 1)));
              EXPECT_OK(CloseH5(log));
            }),
            0);
  EXPECT_TRUE(ReadBytes(path_) == before);
  // A child that lives on does not keep the lock.
  const Child idle([] { pause(); });
  ASSERT_OK(CloseH5(log));
  EXPECT_EQ(CheckLog(path_, Access::kReadWrite), 7);
}

TEST_F(H5Safety, ThreadsAndForkedWorkersReadOneFileAtOnce) {
  constexpr int64_t kRows = 200;
  for (const int gzip_level : {0, 1}) {
    StartLog(kRows, gzip_level);
    const TensorDict shared = Must(OpenH5(path_));
    const auto sample = [&](uint64_t seed) {
      std::mt19937_64 random(seed);
      for (int round = 0; round < 10; ++round) {
        std::vector<int64_t> rows(16);
        std::vector<int64_t> expected;
        for (int64_t& row : rows) {
          row = static_cast<int64_t>(random() % kRows);
          std::ranges::copy(Range(row * kWidth, (row + 1) * kWidth),
                            std::back_inserter(expected));
        }
        EXPECT_TRUE(
            IntsAt((round % 2 == 0 ? shared : Must(OpenH5(path_))).Gather(rows),
                   "x") == expected);
      }
    };
    const uint64_t seed = TestSeed();
    std::array<std::jthread, 4> threads;
    for (size_t i = 0; i < threads.size(); ++i)
      threads[i] = std::jthread(sample, seed + i);
    for (int i = 0; i < 3; ++i)
      EXPECT_EQ(RunInChild([&] { sample(seed + i); }), 0);
  }
}

TEST_F(H5Safety, ThreadsWriteAndFlushTheirOwnRowsAtOnce) {
  constexpr int64_t kThreads = 4;
  ASSERT_OK(SaveH5(
      Dict({kThreads}, {{"x", Iota({kThreads, kWidth})}, {"note", Value("")}}),
      path_, {.sync = false}, {.gzip_level = 1, .chunk_rows = 2}));
  const TensorDict file = Edit();
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int64_t row = 0; row < kThreads; ++row) {
    threads.emplace_back([&file, row] {
      for (int64_t round = 0; round < 20; ++round) {
        EXPECT_OK(file.WriteAt(
            {row}, Dict({}, {{"x", Iota({kWidth}, DType::kInt64, round + row)},
                             {"note", Value(row)}})));
        if (round % 2 == 0) Must(file.Flush());
        EXPECT_EQ(IntsAt(file.Gather({row}), "x"),
                  Range(round + row, round + row + kWidth));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(Must(file.GetValue("note")), Value(Value::List{0, 1, 2, 3}));
}

}  // namespace

}  // namespace tdict
