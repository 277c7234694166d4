// Writers that are killed at random, and readers that check every row. With
// priorities, the writers also update those, and snapshots are taken and
// killed.
//
// $TDICT_STRESS_ROWS and $TDICT_STRESS_WRITERS make it larger.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <map>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

constexpr int64_t kWords = 40;
constexpr int64_t kStepsPerWriter = int64_t{1} << 40;

// A row is its serial number, which says who wrote it at which step, in every
// word of both leaves.
struct Serials {
  explicit Serials(const TensorDict& rows)
      : head(Must(Must(rows.GetTensor("head")).AsSpan<int64_t>())),
        tail(Must(Must(rows.GetTensor({"next", "tail"})).AsSpan<int64_t>())) {}

  int64_t size() const { return std::ssize(head) / kWords; }
  int64_t operator[](int64_t row) const { return head[row * kWords]; }
  int64_t CountTorn() const {
    int64_t torn = 0;
    for (int64_t row = 0; row < size(); ++row) {
      const int64_t* first = &head[row * kWords];
      torn += int64_t{*first == 0 ||
                      std::memcmp(first, first + 1, (kWords - 1) * 8) != 0 ||
                      std::memcmp(first, &tail[row * kWords], kWords * 8) != 0};
    }
    return torn;
  }

  absl::Span<int64_t> head;
  absl::Span<int64_t> tail;
};

// In memory that all the processes share.
struct Scoreboard {
  struct Life {
    std::atomic<int64_t> appended;  // Steps whose Append() has returned.

    int64_t last_read;
  };
  static constexpr int64_t kMostLives = 1 << 16;

  std::atomic<bool> stop;
  std::atomic<int64_t> torn;
  std::atomic<int64_t> sampled;
  std::atomic<int64_t> read;
  std::atomic<int64_t> snapshots;
  // The id below which writers must stay for the reader to miss nothing.
  std::atomic<int64_t> limit;
  int64_t missed;
  int64_t gaps;
  std::array<Life, kMostLives> lives;
};

class ReplayStressTest : public ::testing::Test {
 protected:
  void Write(int64_t life, bool paced) const {
    const ReplayBuffer buffer =
        Must(ReplayBuffer::Open(path_, Access::kReadWrite));
    const TensorDict row = Must(Zeros({}, schema_));
    const Serials serials(row);
    Trajectory trajectory;
    std::mt19937_64 random(life);
    for (int64_t step = 1;; ++step) {
      while (paced && buffer.next_id() >= board_.limit)
        std::this_thread::yield();
      std::ranges::fill(serials.head, life * kStepsPerWriter + step);
      std::ranges::fill(serials.tail, life * kStepsPerWriter + step);
      Must(buffer.Append(row, trajectory));
      board_.lives[life].appended = step;
      if (!buffer.is_prioritized()) continue;
      const int64_t id = *trajectory.last_id -
                         static_cast<int64_t>(random() % buffer.capacity());
      Must(buffer.UpdatePriorities({std::max<int64_t>(id, 0)},
                                   {static_cast<float>(random() % 100)}));
    }
  }

  void Sample() const {
    const ReplayBuffer buffer = Must(ReplayBuffer::Open(path_));
    for (uint64_t seed = 0; !board_.stop; ++seed) {
      const int64_t length = 1 + static_cast<int64_t>(seed % 3);
      const absl::StatusOr<ReplayBatch> batch =
          buffer.SampleWindows(64, length, seed);
      if (absl::IsFailedPrecondition(batch.status())) continue;
      const Serials serials(Must(batch).rows);
      board_.torn += serials.CountTorn();
      for (int64_t i = 0; i < serials.size(); ++i)
        board_.torn +=
            int64_t{serials[i] != serials[i - i % length] + i % length};
      board_.sampled += serials.size();
      if (buffer.is_prioritized()) SampleByPriority(buffer, seed);
    }
  }

  void SampleByPriority(const ReplayBuffer& buffer, uint64_t seed) const {
    const absl::StatusOr<ReplayBatch> batch =
        buffer.Sample(64, seed, {.windows = {{"head", 1, 0}, {"next", 1, 0}}});
    if (absl::IsFailedPrecondition(batch.status())) return;
    const Serials serials(Must(batch).rows);
    board_.torn += serials.CountTorn();
    for (int64_t i = 1; i < serials.size(); i += 2)
      board_.torn +=
          int64_t{serials[i - 1] !=
                  serials[i] - (serials[i] % kStepsPerWriter == 1 ? 0 : 1)};
  }

  // A snapshot must have the rows of one moment. So each writer's steps in it
  // are consecutive, and it is full.
  void CheckSnapshot() const {
    const ReplayBuffer snapshot = Must(ReplayBuffer::Open(temp_ / "snapshot"));
    ReplayCursor cursor;
    const ReplayBatch batch = Must(snapshot.Read(cursor, snapshot.capacity()));
    const Serials serials(batch.rows);
    EXPECT_EQ(serials.CountTorn(), 0);
    EXPECT_GE(serials.size(), snapshot.size() * 9 / 10 - 100);
    std::map<int64_t, int64_t> last;
    for (int64_t i = 0; i < serials.size(); ++i) {
      const auto each =
          last.try_emplace(serials[i] / kStepsPerWriter, serials[i] - 1).first;
      ASSERT_EQ(++each->second, serials[i]);
    }
    if (serials.size() > 100) SampleByPriority(snapshot, 0);
  }

  void TakeSnapshots() const {
    const ReplayBuffer buffer = Must(ReplayBuffer::Open(path_));
    while (!HasFailure()) {
      const absl::Status status =
          buffer.Snapshot(temp_ / "snapshot", IfExists::kReplace);
      if (absl::IsAborted(status)) continue;
      Must(status);
      CheckSnapshot();
      ++board_.snapshots;
    }
  }

  void Drain(int64_t lead) const {
    const ReplayBuffer buffer = Must(ReplayBuffer::Open(path_));
    ReplayCursor cursor;
    while (!board_.stop || cursor.next_id < buffer.next_id()) {
      board_.limit = cursor.next_id + lead;
      buffer.Wait(cursor, absl::Milliseconds(1)).IgnoreError();
      const ReplayBatch batch = Must(buffer.Read(cursor, 512));
      const Serials serials(batch.rows);
      board_.torn += serials.CountTorn();
      board_.read += serials.size();
      for (int64_t i = 0; i < serials.size(); ++i) {
        int64_t& last = board_.lives[serials[i] / kStepsPerWriter].last_read;
        board_.gaps += serials[i] % kStepsPerWriter - last - 1;
        last = serials[i] % kStepsPerWriter;
      }
    }
    board_.missed = cursor.missed;
  }

  // Returns the rows that were appended, and that the cursor never gave.
  int64_t Run(int64_t capacity, bool paced, bool prioritized = false) {
    const int64_t rows = TestSetting("TDICT_STRESS_ROWS", 300'000);
    const ReplayBuffer buffer = Must(ReplayBuffer::Create(
        capacity, schema_, {.path = path_, .prioritized = prioritized}));
    Child sampler([&] { Sample(); });
    Child drainer([&] { Drain(capacity / 2); });
    std::vector<std::optional<Child>> writers(
        TestSetting("TDICT_STRESS_WRITERS", 4));
    std::mt19937_64 random(TestSeed());
    std::optional<Child> saver;
    int64_t lives = 0;
    for (; (buffer.next_id() < rows || board_.sampled < rows / 10 ||
            lives < 30 || (prioritized && board_.snapshots < 10)) &&
           lives < Scoreboard::kMostLives;
         ++lives) {
      std::optional<Child>& writer =
          writers[lives < std::ssize(writers) ? lives
                                              : random() % writers.size()];
      if (writer) {
        EXPECT_EQ(writer->Kill(), -SIGKILL);
      }
      writer.emplace([&] { Write(lives, paced); });
      if (prioritized && random() % 16 == 0) {
        if (saver) {
          EXPECT_EQ(saver->Kill(), -SIGKILL);
        }
        saver.emplace([&] { TakeSnapshots(); });
      }
      absl::SleepFor(absl::Microseconds(random() % 20'000));
    }
    saver.reset();
    writers.clear();
    board_.stop = true;
    EXPECT_EQ(sampler.Wait(), 0);
    EXPECT_EQ(drainer.Wait(), 0);
    EXPECT_GE(buffer.next_id(), rows);

    int64_t unread = board_.gaps;
    for (const Scoreboard::Life& life :
         absl::MakeSpan(board_.lives).first(lives))
      unread += std::max<int64_t>(life.appended - life.last_read, 0);
    absl::PrintF(
        "%d ids, %d laps, %d kills, %d rows sampled, %d read in order, %d "
        "missed, %d snapshots\n",
        buffer.next_id(), buffer.next_id() / capacity, lives,
        board_.sampled.load(), board_.read.load(), board_.missed,
        board_.snapshots.load());
    return unread;
  }

  const Schema schema_ = {{"head", DType::kInt64, {kWords}},
                          {{"next", "tail"}, DType::kInt64, {kWords}}};
  TempDir temp_;
  std::filesystem::path path_ = temp_ / "buffer";
  Storage shared_ = Must(MemmapStorage(sizeof(Scoreboard)));
  Scoreboard& board_ = *new (Must(shared_.MutableBytes()).data()) Scoreboard();
};

TEST_F(ReplayStressTest, NoRowIsTornAndEachIsReadOrReportedMissed) {
  const int64_t unread = Run(256, /*paced=*/false);
  EXPECT_EQ(board_.torn, 0);
  EXPECT_LE(unread, board_.missed);
}

TEST_F(ReplayStressTest, ReaderThatKeepsUpLosesNoRow) {
  EXPECT_EQ(Run(8192, /*paced=*/true), 0);
  EXPECT_EQ(board_.torn, 0);
  EXPECT_EQ(board_.missed, 0);
}

TEST_F(ReplayStressTest, KillsSpoilNoSnapshotAndSkewNoPriority) {
  constexpr int64_t kCapacity = 4096;
  const int64_t unread = Run(kCapacity, /*paced=*/false, /*prioritized=*/true);
  EXPECT_EQ(board_.torn, 0);
  EXPECT_LE(unread, board_.missed);
  CheckSnapshot();

  // Whatever the kills left in the sums, equal priorities draw every row
  // equally often.
  const ReplayBuffer buffer =
      Must(ReplayBuffer::Open(path_, Access::kReadWrite));
  ReplayCursor cursor;
  const std::vector<int64_t> ids = Must(buffer.Read(cursor, kCapacity)).ids;
  Must(buffer.UpdatePriorities(ids, std::vector<float>(ids.size(), 0.5F)));
  std::map<int64_t, int> counts;
  const ReplayBatch batch =
      Must(buffer.Sample(25 * std::ssize(ids), TestSeed()));
  for (const int64_t id : batch.ids) ++counts[id];
  double chi_square = 0;
  for (const int64_t id : ids) chi_square += std::pow(counts[id] - 25, 2) / 25;
  EXPECT_EQ(counts.size(), ids.size());
  EXPECT_LT(chi_square, kCapacity + 6 * std::sqrt(2 * kCapacity));
}

}  // namespace

}  // namespace tdict
