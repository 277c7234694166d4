#include "tdict/parallel/map.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/share.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;
using ::testing::SizeIs;

int64_t Argument(const MapTask& task, const Key& key) {
  return Ints(Must(task.arguments.GetTensor(key)))[0];
}

TensorDict Arguments(const Key& key, int64_t value) {
  return Dict({}, {{key, Iota({1}, DType::kInt64, value)}});
}

absl::StatusOr<TensorDict> Add(const MapTask& task) {
  const Tensor x = Must(task.input.GetTensor("x"));
  std::vector<int64_t> sums = Ints(x);
  for (int64_t& sum : sums) sum += Argument(task, "amount");
  return Dict(task.input.batch_size(),
              {{"y", Must(Tensor::FromValues<int64_t>(sums, x.shape()))}});
}

// One row for each chunk.
absl::StatusOr<TensorDict> Report(const MapTask& task) {
  TensorDict report = Dict({1});
  const auto put = [&](const Key& key, uint64_t value) {
    Must(report.Set(
        key, Must(Tensor::FromValues<int64_t>({static_cast<int64_t>(value)}))));
  };
  put("begin", task.begin);
  put("end", task.end);
  put("seed", task.worker_seed);
  put("chunk_seed", task.chunk_seed);
  put("pid", getpid());
  return report;
}

absl::StatusOr<TensorDict> KeepOddChunks(const MapTask& task) {
  return task.index % 2 == 1 ? task.input : TensorDict();
}

absl::StatusOr<TensorDict> ZeroInPlace(const MapTask& task) {
  TDICT_RETURN_IF_ERROR(Must(task.input.GetTensor("x")).Fill(0));
  return TensorDict();
}

absl::StatusOr<TensorDict> Label(const MapTask& task) {
  return Dict(task.input.batch_size(), {{"label", Value(task.index)}});
}

absl::StatusOr<TensorDict> FailSecond(const MapTask& task) {
  if (task.index == 1) return absl::OutOfRangeError("too large");
  return task.input;
}

// The other chunks never finish.
absl::StatusOr<TensorDict> DieInSecond(const MapTask& task) {
  if (task.index == 1) raise(SIGKILL);
  while (true) pause();
}

// Publishes its process number in its row, and never finishes.
absl::StatusOr<TensorDict> Stall(const MapTask& task) {
  Must(Must(task.input.GetTensor("x")).Fill(getpid()));
  while (true) pause();
}

const std::map<std::string, MapFunction>& Functions() {
  static const absl::NoDestructor<std::map<std::string, MapFunction>> functions(
      {{"add", Add},
       {"report", Report},
       {"odd", KeepOddChunks},
       {"zero", ZeroInPlace},
       {"label", Label},
       {"fail", FailSecond},
       {"die", DieInSecond},
       {"stall", Stall}});
  return *functions;
}

TensorDict Input(const Shape& shape) {
  return Dict(shape, {{"x", Iota(shape)}});
}

bool HasChildren() { return waitpid(-1, nullptr, WNOHANG) != -1; }

// With two worker processes if the parameter is true, and otherwise two
// threads.
class MapTest : public ::testing::TestWithParam<bool> {
 protected:
  absl::StatusOr<TensorDict> Joined(const std::string& name,
                                    const TensorDict& input,
                                    JobOptions options = {}) {
    options.threads = 2;
    return pool_ ? pool_->Map(name, input, options)
                 : Map(Functions().at(name), input, options);
  }
  absl::Status Into(const std::string& name, const TensorDict& input,
                    const TensorDict& out, JobOptions options) {
    options.threads = 2;
    return pool_ ? pool_->MapInto(name, input, out, options)
                 : MapInto(Functions().at(name), input, out, options);
  }
  absl::Status Each(const std::string& name, const TensorDict& input,
                    MapConsumer consume, JobOptions options) {
    options.threads = 2;
    return pool_ ? pool_->MapEach(name, input, consume, options)
                 : MapEach(Functions().at(name), input, consume, options);
  }

  std::optional<WorkerPool> pool_ =
      GetParam() ? std::optional(Must(WorkerPool::Start(2))) : std::nullopt;
};

INSTANTIATE_TEST_SUITE_P(Both, MapTest, ::testing::Bool(),
                         [](const auto& form) {
                           return form.param ? "Processes" : "Threads";
                         });

TEST_P(MapTest, ResultsAreJoinedInOrderHoweverTheInputIsSplit) {
  const TensorDict plain = Input({5, 7});
  int64_t amount = 0;
  for (const TensorDict& input :
       {plain, Must(Share(plain)), Must(LazyStack(Must(plain.Unbind())))}) {
    for (JobOptions options :
         std::vector<JobOptions>{{},
                                 {.chunk_size = 2},
                                 {.dim = 1, .num_chunks = 3},
                                 {.row_by_row = true},
                                 {.dim = -1, .row_by_row = true}}) {
      options.arguments = Arguments("amount", ++amount);
      const TensorDict result = Must(Joined("add", input, options));
      EXPECT_THAT(result.batch_size(), ElementsAre(5, 7));
      EXPECT_EQ(IntsAt(result, "y"), Range(amount, amount + 35));
    }
  }
}

TEST_P(MapTest, ChunksHaveTheRequestedBounds) {
  EXPECT_THAT(IntsAt(Joined("report", Input({10})), "end"), ElementsAre(5, 10));
  EXPECT_THAT(IntsAt(Joined("report", Input({10}), {.chunk_size = 4}), "end"),
              ElementsAre(4, 8, 10));
  EXPECT_THAT(IntsAt(Joined("report", Input({10}), {.num_chunks = 4}), "begin"),
              ElementsAre(0, 3, 6, 9));
  EXPECT_EQ(KeysOf(Joined("report", Input({0}))), "");
}

TEST_P(MapTest, EachWorkerAndEachChunkHasItsSeed) {
  EXPECT_THAT(IntsAt(Joined("report", Input({2}), {.seed = 40}), "seed"),
              ElementsAre(40, 41));
  const auto seeds = [&](uint64_t seed) {
    return IntsAt(Joined("report", Input({8}), {.chunk_size = 1, .seed = seed}),
                  "chunk_seed");
  };
  EXPECT_EQ(seeds(1), seeds(1));
  std::set<int64_t> all;
  for (const uint64_t seed : {1, 2}) {
    for (const int64_t value : seeds(seed)) all.insert(value);
  }
  EXPECT_THAT(all, SizeIs(16));
}

TEST_P(MapTest, ChunksWithoutAResultAreLeftOut) {
  EXPECT_THAT(IntsAt(Joined("odd", Input({8}), {.chunk_size = 2}), "x"),
              ElementsAre(2, 3, 6, 7));
}

TEST_P(MapTest, ResultsLandInTheirRowsAlongTheSplitDimension) {
  const TempDir directory;
  for (const Tensor& y :
       {Must(Tensor::Zeros(DType::kInt64, {3, 5})),
        Must(MemmapZeros(DType::kInt64, {3, 5})),
        Must(MemmapZeros(DType::kInt64, {3, 5}, {.path = directory / "y"}))}) {
    ASSERT_OK(Into(
        "add", Input({3, 5}), Dict({3, 5}, {{"y", y}}),
        {.dim = 1, .num_chunks = 3, .arguments = Arguments("amount", 100)}));
    EXPECT_EQ(Ints(y), Range(100, 115));
  }
}

TEST_P(MapTest, NonTensorResultsReachASharedOutput) {
  const TensorDict out = Must(Share(Dict({4}, {{"label", Value()}})));
  ASSERT_OK(Into("label", Input({4}), out, {.chunk_size = 3}));
  EXPECT_EQ(Must(out.GetValue("label")), Value(Value::List{0, 0, 0, 1}));
}

TEST_P(MapTest, ResultsStreamInOrderWithProgress) {
  std::vector<int64_t> rows;
  std::vector<int64_t> progress;
  const auto consume = [&](int64_t index, const TensorDict& result) {
    rows.push_back(IntsAt(result, "begin")[0]);
    return index < 30 ? absl::OkStatus() : absl::CancelledError("enough");
  };
  const JobOptions options{.chunk_size = 1,
                           .progress = [&](int64_t done, int64_t total) {
                             progress.push_back(total - done);
                             return absl::OkStatus();
                           }};
  ASSERT_OK(Each("report", Input({3}), consume, options));
  EXPECT_THAT(progress, ElementsAre(2, 1, 0));
  rows.clear();
  EXPECT_ERROR(kCancelled, "chunk 30",
               Each("report", Input({50}), consume, options));
  EXPECT_EQ(rows, Range(0, 31));
  const auto stop = [](int64_t, int64_t) {
    return absl::CancelledError("stop");
  };
  EXPECT_ERROR(
      kCancelled, "stop",
      Each("report", Input({9}), consume, {.chunk_size = 1, .progress = stop}));
}

TEST_P(MapTest, AnErrorNamesItsChunkAndTheNextMapWorks) {
  EXPECT_ERROR(kOutOfRange, "chunk 1 (rows 3:6): too large",
               Joined("fail", Input({9}), {.chunk_size = 3}));
  EXPECT_THAT(IntsAt(Joined("odd", Input({4})), "x"), ElementsAre(2, 3));
}

TEST_P(MapTest, BadOptionsAndOutputsAreRefused) {
  EXPECT_ERROR(kInvalidArgument, "only one",
               Joined("odd", Input({4}), {.chunk_size = 1, .num_chunks = 1}));
  EXPECT_ERROR(kInvalidArgument, "negative",
               Joined("odd", Input({4}), {.chunk_size = -1}));
  EXPECT_FALSE(Joined("odd", Input({4}), {.dim = 1}).ok());
  EXPECT_ERROR(kInvalidArgument, "needs 4 rows",
               Into("odd", Input({4}), Input({5}), {}));
  EXPECT_ERROR(kInvalidArgument, "the result has batch size [1]",
               Into("report", Input({4}), Input({4}), {}));
}

TEST(ThreadedMap, RunsNoFurtherAheadOfTheConsumerThanAllowed) {
  for (const int threads : {1, 4}) {
    std::atomic<int64_t> consumed = 0;
    const MapFunction check = [&](const MapTask& task) {
      EXPECT_LT(task.index - consumed, 3);
      return task.input;
    };
    ASSERT_OK(
        MapEach(check, Input({200}),
                [&](int64_t, const TensorDict&) {
                  ++consumed;
                  return absl::OkStatus();
                },
                {.row_by_row = true, .max_pending = 3, .threads = threads}));
    EXPECT_EQ(consumed, 200);
  }
}

TEST(WorkerPool, KeepsItsProcessesBetweenMapsAndLeavesNoneBehind) {
  {
    // The workers outlive the thread that started them.
    std::optional<WorkerPool> pool;
    std::thread([&] { pool = Must(WorkerPool::Start(2)); }).join();
    const std::vector<int64_t> pids =
        IntsAt(pool->Map("report", Input({2})), "pid");
    EXPECT_THAT((std::set<int64_t>{pids[0], pids[1], getpid()}), SizeIs(3));
    EXPECT_EQ(IntsAt(pool->Map("report", Input({2})), "pid"), pids);
    EXPECT_ERROR(kNotFound, "missing", pool->Map("missing", Input({2})));
  }
  EXPECT_FALSE(HasChildren());
}

TEST(WorkerPool, AWriteInPlaceReachesSharedInputAndFailsOnACopy) {
  WorkerPool pool = Must(WorkerPool::Start(2));
  const TensorDict shared = Must(Share(Input({3})));
  ASSERT_OK(pool.Map("zero", shared));
  EXPECT_THAT(IntsAt(shared, "x"), ElementsAre(0, 0, 0));
  EXPECT_ERROR(kFailedPrecondition, "read-only", pool.Map("zero", Input({3})));
}

TEST(WorkerPool, ADeathNamesItsChunkAndStopsTheOtherWorkers) {
  WorkerPool pool = Must(WorkerPool::Start(2));
  const absl::Status status = pool.Map("die", Input({4})).status();
  EXPECT_ERROR(kAborted, "chunk 1 (rows 2:4)", status);
  EXPECT_ERROR(kAborted, "signal 9", status);
  EXPECT_FALSE(HasChildren());
  EXPECT_THAT(IntsAt(pool.Map("odd", Input({4})), "x"), ElementsAre(2, 3));
}

TEST(WorkerPool, AWorkerKilledAtAnyMomentNeverHangsTheMap) {
  std::mt19937_64 random(TestSeed());
  WorkerPool pool = Must(WorkerPool::Start(2));
  // Far more rows than could ever be mapped.
  const TensorDict endless = Dict({int64_t{1} << 40});
  for (int round = 0; round < 10; ++round) {
    const int64_t victim =
        IntsAt(pool.Map("report", Input({2})), "pid")[round % 2];
    std::jthread killer;
    const auto start_killer = [&](int64_t done, int64_t) {
      if (done > 1) return absl::OkStatus();
      killer = std::jthread([&, delay = random() % 2000] {
        usleep(delay);
        kill(static_cast<pid_t>(victim), SIGKILL);
      });
      return absl::OkStatus();
    };
    EXPECT_ERROR(
        kAborted, "signal 9",
        pool.Map("odd", endless, {.chunk_size = 1, .progress = start_killer}));
  }
}

TEST(MapOnThreads, RunningOutOfThreadsIsAnError) {
  EXPECT_EQ(RunInChild([] {
              // No thread can have a stack of this size.
              pthread_attr_t attributes;
              pthread_attr_init(&attributes);
              pthread_attr_setstacksize(&attributes, size_t{1} << 60);
              ASSERT_EQ(pthread_setattr_default_np(&attributes), 0);
              const auto echo = [](const MapTask& task) { return task.input; };
              const TensorDict input = Dict({2}, {{"x", Iota({2})}});
              EXPECT_ERROR(kResourceExhausted, "thread",
                           Map(echo, input, {.threads = 2}));
              EXPECT_OK(Map(echo, input, {.threads = 1}));
            }),
            0);
}

// Tells main() to make it impossible for a worker to start a thread.
constexpr const char* kNoThreads = "MAP_TEST_NO_THREADS";

TEST(WorkerPool, AWorkerThatCannotStartAThreadSaysSo) {
  EXPECT_EQ(RunInChild([] {
              setenv(kNoThreads, "1", 1);
              EXPECT_ERROR(kResourceExhausted, "cannot start a thread",
                           Must(WorkerPool::Start(1))
                               .Map("add", Dict({2}, {{"x", Iota({2})}}),
                                    {.arguments = Arguments("amount", 1)}));
            }),
            0);
}

TEST(WorkerPool, StartsInAProcessWithNoEnvironment) {
  EXPECT_EQ(RunInChild([] {
              clearenv();
              EXPECT_OK(WorkerPool::Start(1));
            }),
            0);
}

TEST(WorkerPool, BusyWorkersEndWhenTheirOwnerIsKilled) {
  // Orphans then become children of this process, which can wait for them.
  ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  const Tensor pid = Must(MemmapZeros(DType::kInt64, {1}));
  Child owner([&] {
    Must(WorkerPool::Start(1))
        .Map("stall", Dict({1}, {{"x", pid}}))
        .IgnoreError();
  });
  while (Ints(pid)[0] == 0) usleep(1000);
  owner.Kill();
  int how = -1;
  EXPECT_EQ(waitpid(-1, &how, 0), Ints(pid)[0]);
  EXPECT_EQ(how, 0);
}

}  // namespace

}  // namespace tdict

int main(int argc, char** argv) {
  if (std::getenv(tdict::kNoThreads) != nullptr) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, size_t{1} << 60);
    pthread_setattr_default_np(&attributes);
  }
  tdict::ServeIfWorker(tdict::Functions());
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
