#include "tdict/parallel/loader.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/tensor/threads.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

TensorDict Steps(int64_t from, int64_t to) {
  return Dict({to - from},
              {{{"next", "t"}, Iota({to - from}, DType::kInt64, from)}});
}

// The rest of the epoch.
Numbers Epoch(Loader& loader) {
  Numbers seen;
  while (const std::optional<LoaderBatch> batch = Must(loader.Next())) {
    EXPECT_EQ(IntsAt(batch->rows, {"next", "t"}), batch->positions);
    seen.insert(seen.end(), batch->positions.begin(), batch->positions.end());
  }
  return seen;
}

Numbers FirstEpoch(int64_t rows, const LoaderOptions& options) {
  Loader loader = Must(Loader::Create(Steps(0, rows), options));
  return Epoch(loader);
}

Numbers Sorted(Numbers numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

TEST(LoaderTest, RanksCoverEveryRowOnceWhateverTheOptions) {
  std::mt19937_64 random(TestSeed());
  const auto below = [&](int limit) {
    return static_cast<int>(random() % limit);
  };
  for (int trial = 0; trial < 150; ++trial) {
    const int64_t rows = below(200);
    LoaderOptions options{.batch_size = 1 + below(40),
                          .shuffle = static_cast<Shuffle>(trial % 3),
                          .seed = random(),
                          .block_rows = 1 + below(30),
                          .mixed_blocks = 1 + below(5),
                          .world_size = 1 + below(4),
                          .prefetch = below(3)};
    Numbers all;
    for (; options.rank < options.world_size; ++options.rank) {
      const Numbers share = FirstEpoch(rows, options);
      EXPECT_LE(std::ssize(share) - rows / options.world_size, 1);
      all.insert(all.end(), share.begin(), share.end());
    }
    ASSERT_EQ(options.shuffle == Shuffle::kNone ? all : Sorted(all),
              Range(0, rows))
        << "trial " << trial;
  }
}

TEST(LoaderTest, OrderFollowsTheSeedAndTheEpoch) {
  Loader loader =
      Must(Loader::Create(Steps(0, 50), {.batch_size = 8, .seed = 7}));
  const Numbers first = Epoch(loader);
  EXPECT_EQ(FirstEpoch(50, {.batch_size = 5, .seed = 7, .prefetch = 0}), first);
  EXPECT_NE(FirstEpoch(50, {.batch_size = 8, .seed = 8}), first);
  EXPECT_NE(Epoch(loader), first);
  EXPECT_EQ(loader.position(), (LoaderPosition{2, 0}));
}

TEST(LoaderTest, EveryOrderOfFewRowsIsAboutEquallyLikely) {
  Loader loader =
      Must(Loader::Create(Steps(0, 4), {.batch_size = 4, .prefetch = 0}));
  std::map<Numbers, int> counts;
  for (int epoch = 0; epoch < 2400; ++epoch) ++counts[Epoch(loader)];
  EXPECT_EQ(counts.size(), 24U);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 100, 45);
}

TEST(LoaderTest, BlockShuffleStaysWithinAFewBlocksAtATime) {
  const Numbers order = FirstEpoch(1000, {.batch_size = 100,
                                          .shuffle = Shuffle::kBlocks,
                                          .block_rows = 25,
                                          .mixed_blocks = 4});
  for (auto group = order.begin(); group != order.end(); group += 100) {
    const std::set<int64_t> rows(group, group + 100);
    const auto starts_a_run = [&](int64_t row) {
      return !rows.contains((row + 999) % 1000);
    };
    EXPECT_LE(std::ranges::count_if(rows, starts_a_run), 4);
    EXPECT_FALSE(std::is_sorted(group, group + 25));
  }
}

TEST(LoaderTest, DroppingTheLastBatchGivesEveryRankAsMany) {
  for (int rank = 0; rank < 3; ++rank)
    EXPECT_EQ(
        FirstEpoch(
            23,
            {.batch_size = 4, .drop_last = true, .rank = rank, .world_size = 3})
            .size(),
        4U);
}

TEST(LoaderTest, ResumesInMidEpochWhateverWasPrefetched) {
  LoaderOptions options{.batch_size = 4,
                        .shuffle = Shuffle::kBlocks,
                        .block_rows = 5,
                        .prefetch = 3};
  Loader loader = Must(Loader::Create(Steps(0, 30), options));
  Epoch(loader);
  for (int i = 0; i < 3; ++i) ASSERT_OK(loader.Next());
  options.start = loader.position();
  const Numbers rest = Epoch(loader);
  EXPECT_EQ(rest.size(), 18U);
  EXPECT_EQ(FirstEpoch(30, options), rest);
}

TEST(LoaderTest, MemoryIsReusedOnlyAfterItsBatchIsDropped) {
  Loader loader = Must(Loader::Create(
      Steps(0, 100), {.batch_size = 2, .shuffle = Shuffle::kNone}));
  const auto next = [&] {
    return Must(Must(loader.Next())->rows.GetTensor({"next", "t"}));
  };
  const Tensor kept = next();
  std::set<const std::byte*> addresses;
  for (int i = 0; i < 40; ++i) addresses.insert(next().data());
  EXPECT_LE(addresses.size(), 4U);
  EXPECT_EQ(Ints(kept), Numbers({0, 1}));
}

TEST(LoaderTest, WindowsArePaddedAndMaskedAtBothEndsOfAnEpisode) {
  const LoaderOptions options{.batch_size = 9,
                              .shuffle = Shuffle::kNone,
                              .window = LoaderWindow{.before = 1, .after = 1}};
  const LoaderBatch batch =
      *Must(Must(Loader::Create(Must(LazyConcat({Steps(0, 3), Steps(3, 4)})),
                                options))
                .Next());
  EXPECT_EQ(batch.rows.batch_size(), Shape({4, 3}));
  EXPECT_EQ(IntsAt(batch.rows, {"next", "t"}),
            Numbers({0, 0, 1, 0, 1, 2, 1, 2, 2, 3, 3, 3}));
  EXPECT_EQ(Ints(*batch.mask), Numbers({0, 1, 1, 1, 1, 1, 1, 1, 0, 0, 1, 0}));
}

TEST(LoaderTest, NestedAndNonTensorLeavesComeWithTheirRows) {
  const TensorDict data =
      Dict({3}, {{"frame", Must(NestedTensor::FromComponents(
                               {Iota({1}), Iota({2}), Iota({3})}, 0))},
                 {"tag", Must(NonTensor::PerElement({"a", "b", "c"}))}});
  LoaderOptions options{
      .batch_size = 2, .shuffle = Shuffle::kNone, .start = {.batch = 1}};
  const auto first = [&] {
    return Must(Must(Loader::Create(data, options)).Next())->rows;
  };
  EXPECT_EQ(Ints(Must(first().GetNested("frame")).values()), Range(0, 3));
  options.window = {.before = 2, .episode_starts = {0, 1}};
  const TensorDict window = Must(first().Index({0}));
  EXPECT_EQ(Must(window.GetValue("tag")), Value(Value::List{"b", "b", "c"}));
  EXPECT_EQ(Ints(Must(window.GetNested("frame")).values()),
            Numbers({0, 1, 0, 1, 0, 1, 2}));
}

TEST(LoaderTest, UnlikeMembersOfALazyStackKeepTheirOwnKeys) {
  const TensorDict data = Must(
      LazyStack({Dict({}, {{"a", Iota({2})}}), Dict({}, {{"b", Iota({3})}})}));
  Loader loader =
      Must(Loader::Create(data, {.batch_size = 2, .shuffle = Shuffle::kNone}));
  EXPECT_EQ(IntsAt(Must(loader.Next())->rows.Index({1}), "b"), Range(0, 3));
}

TEST(LoaderTest, BatchThatFailedIsTriedAgain) {
  std::atomic<bool> broken = true;
  const auto open = [&](int64_t i) -> absl::StatusOr<TensorDict> {
    if (i == 1 && broken) return absl::UnavailableError("try later");
    return Steps(i, i + 1);
  };
  Loader loader =
      Must(Loader::Create(Must(LazyConcat(3, open, {.lengths = {1, 1, 1}})),
                          {.shuffle = Shuffle::kNone}));
  ASSERT_OK(loader.Next());
  EXPECT_ERROR(kUnavailable, "try later", loader.Next());
  broken = false;
  EXPECT_EQ(Epoch(loader), Numbers({1, 2}));
}

TEST(LoaderTest, ForkedChildIsToldToMakeItsOwn) {
  Loader loader = Must(Loader::Create(Steps(0, 9), {}));
  EXPECT_EQ(RunInChild([&] {
              EXPECT_ERROR(kFailedPrecondition, "fork", loader.Next());
              loader = Must(Loader::Create(
                  Steps(0, 9), {.prefetch = 0, .start = loader.position()}));
              EXPECT_EQ(Sorted(Epoch(loader)), Range(0, 9));
            }),
            0);
}

TEST(LoaderTest, WrongOptionIsNamed) {
  const TensorDict data = Steps(0, 4);
  EXPECT_ERROR(kInvalidArgument, "batch_size is 0",
               Loader::Create(data, {.batch_size = 0}));
  EXPECT_ERROR(kInvalidArgument, "rank is 2",
               Loader::Create(data, {.rank = 2, .world_size = 2}));
  EXPECT_ERROR(kInvalidArgument, "start.batch is 5",
               Loader::Create(data, {.start = {.batch = 5}}));
  EXPECT_ERROR(
      kInvalidArgument, "episode",
      Loader::Create(data, {.window = LoaderWindow{.episode_starts = {2, 1}}}));
  EXPECT_ERROR(kInvalidArgument, "batch dimension",
               Loader::Create(Dict({}), {}));
}

TEST(LoaderThreadTest, RunningOutOfThreadsIsAnErrorThatGivesTheRemedy) {
  EXPECT_EQ(RunInChild([] {
              SetMaxThreads(2);
              // No thread can have a stack of this size.
              pthread_attr_t attributes;
              pthread_attr_init(&attributes);
              pthread_attr_setstacksize(&attributes, size_t{1} << 60);
              ASSERT_EQ(pthread_setattr_default_np(&attributes), 0);
              EXPECT_ERROR(kResourceExhausted, "prefetch to 0",
                           Loader::Create(Steps(0, 3), {}));
              EXPECT_EQ(FirstEpoch(3, {.prefetch = 0}).size(), 3);
            }),
            0);
}

TEST(EpisodeStartsTest, ComeFromDoneFlagsOrFromIds) {
  const TensorDict data =
      Dict({5}, {{"done", Mask({0, 1, 1, 0, 1}, {5, 1})},
                 {"id", Must(Tensor::FromValues<int32_t>({7, 7, 7, 0, 0}))},
                 {"obs", Iota({5, 2})}});
  EXPECT_EQ(Must(EpisodeStarts(data, "done")), Numbers({0, 2, 3}));
  EXPECT_EQ(Must(EpisodeStarts(data, "id")), Numbers({0, 3}));
  EXPECT_ERROR(kInvalidArgument, "obs", EpisodeStarts(data, "obs"));
}

template <typename T>
TensorDict Marked(const std::vector<T>& marks, DType dtype = DTypeOf<T>()) {
  return Dict({std::ssize(marks)},
              {{"m", Must(Must(Tensor::FromValues<T>(marks)).To(dtype))}});
}

TEST(EpisodeStartsTest, TheCallerSaysWhetherZerosAndOnesAreFlagsOrIds) {
  for (const DType dtype : AllDTypes()) {
    SCOPED_TRACE(DTypeName(dtype));
    const TensorDict data = Marked<int64_t>({0, 0, 1, 0, 0, 1}, dtype);
    if (IsComplex(dtype)) {
      EXPECT_ERROR(kInvalidArgument, "cannot mark",
                   EpisodeStarts(data, "m", EpisodeMarks::kIds));
      continue;
    }
    EXPECT_EQ(Must(EpisodeStarts(data, "m", EpisodeMarks::kFlags)),
              Numbers({0, 3}));
    EXPECT_EQ(Must(EpisodeStarts(data, "m", EpisodeMarks::kIds)),
              Numbers({0, 2, 3, 5}));
  }
}

TEST(EpisodeStartsTest, UntoldIntegersAreIdsAndFloatsAreRefused) {
  EXPECT_EQ(Must(EpisodeStarts(Marked<uint8_t>({0, 0, 1, 0, 0, 1}), "m")),
            Numbers({0, 2, 3, 5}));
  EXPECT_ERROR(kInvalidArgument, "pass EpisodeMarks",
               EpisodeStarts(Marked<float>({0, 1}), "m"));
}

TEST(EpisodeStartsTest, ValuesAreComparedExactly) {
  constexpr uint64_t kTop = std::numeric_limits<uint64_t>::max();
  for (const TensorDict& data :
       {Marked<uint64_t>({kTop, kTop, kTop - 1}),
        Marked<float>({0.25, 0.25, 0.5}), Marked<double>({1, 1, 1 + 0x1p-52}),
        Marked<double>({0.0, -0.0, 1e300})}) {
    EXPECT_EQ(Must(EpisodeStarts(data, "m", EpisodeMarks::kIds)),
              Numbers({0, 2}));
  }
  EXPECT_EQ(Must(EpisodeStarts(Marked<float>({-0.0, 0.5, 0}), "m",
                               EpisodeMarks::kFlags)),
            Numbers({0, 2}));
}

TEST(EpisodeStartsTest, ANanIsRefusedWithItsRow) {
  const TensorDict data =
      Marked<float>({0, 0, std::numeric_limits<float>::quiet_NaN()});
  for (const EpisodeMarks marks : {EpisodeMarks::kFlags, EpisodeMarks::kIds})
    EXPECT_ERROR(kInvalidArgument, "row 2 has a NaN",
                 EpisodeStarts(data, "m", marks));
}

}  // namespace

}  // namespace tdict
