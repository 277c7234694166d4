// Windows for each key, weights for episodes, and transforms.

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "tdict/parallel/loader.h"
#include "tdict/tensor/threads.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

// Two episodes, of the rows 0 to 2 and 3 to 4.
TensorDict Steps() {
  TensorDict steps = Dict({5}, {{{"obs", "t"}, Iota({5})},
                                {{"obs", "u"}, Iota({5}, DType::kInt64, 100)},
                                {"action", Iota({5}, DType::kInt64, 10)},
                                {"reward", Iota({5}, DType::kInt64, 20)}});
  Must(steps.SetEpisodeStarts({0, 3}));
  return steps;
}

LoaderBatch Whole(const TensorDict& data, LoaderOptions options) {
  options.batch_size = data.size(0);
  options.shuffle = Shuffle::kNone;
  return *Must(Must(Loader::Create(data, options)).Next());
}

TEST(LoaderWindowsTest, RecordedBoundariesNeedNoOption) {
  const LoaderBatch batch =
      Whole(Steps(), {.window = LoaderWindow{.after = 1}});
  EXPECT_EQ(IntsAt(batch.rows, {"obs", "t"}),
            Numbers({0, 1, 1, 2, 2, 2, 3, 4, 4, 4}));
}

TEST(LoaderWindowsTest, EachKeyHasItsOwnStepsAndMask) {
  const LoaderBatch batch =
      Whole(Steps(), {.windows = {{"action", 0, 2}, {{"obs", "t"}, 1, 0}}});
  EXPECT_EQ(
      KeysOf(batch.rows),
      "obs obs/t obs/u action reward mask mask/action mask/obs mask/obs/t");
  EXPECT_EQ(batch.rows.batch_size(), Shape({5}));
  EXPECT_EQ(IntsAt(batch.rows, {"obs", "t"}),
            Numbers({0, 0, 0, 1, 1, 2, 3, 3, 3, 4}));
  EXPECT_EQ(IntsAt(batch.rows, {"mask", "obs", "t"}),
            Numbers({0, 1, 1, 1, 1, 1, 0, 1, 1, 1}));
  EXPECT_EQ(
      IntsAt(batch.rows, "action"),
      Numbers({10, 11, 12, 11, 12, 12, 12, 12, 12, 13, 14, 14, 14, 14, 14}));
  EXPECT_EQ(IntsAt(batch.rows, {"mask", "action"}),
            Numbers({1, 1, 1, 1, 1, 0, 1, 0, 0, 1, 1, 0, 1, 0, 0}));
  EXPECT_EQ(IntsAt(batch.rows, {"obs", "u"}), Range(100, 105));
  EXPECT_EQ(IntsAt(batch.rows, "reward"), Range(20, 25));
}

TEST(LoaderWindowsTest, AChildTakesTheWindowAsABatchDimension) {
  const LoaderBatch batch = Whole(Steps(), {.windows = {{"obs", 1, 1}}});
  EXPECT_EQ(Must(batch.rows.GetDict("obs")).batch_size(), Shape({5, 3}));
  EXPECT_EQ(IntsAt(batch.rows.Index({3}), {"obs", "u"}),
            Numbers({103, 103, 104}));
}

TEST(LoaderWindowsTest, EachWindowOfANestedLeafHasItsOwnComponents) {
  TensorDict steps = Steps();
  Must(steps.Set(
      {"obs", "jpeg"},
      Must(NestedTensor::FromComponents(
          {Iota({1}), Iota({2}), Iota({3}), Iota({4}), Iota({5})}, 0))));
  for (const Key& key : {Key("obs"), Key({"obs", "jpeg"})}) {
    const LoaderBatch batch = Whole(steps, {.windows = {{key, 1, 0}}});
    const NestedTensor frames =
        Must(Must(batch.rows.Index({2})).GetNested({"obs", "jpeg"}));
    EXPECT_EQ(Ints(Must(frames.Shapes())), Numbers({2, 3}));
    EXPECT_EQ(IntsAt(batch.rows, "reward"), Range(20, 25));
  }
}

TEST(LoaderWindowsTest, BadWindowsAndWeightsAreRefused) {
  const auto create = [](const LoaderOptions& options) {
    return Loader::Create(Steps(), options);
  };
  EXPECT_ERROR(kNotFound, "pixels", create({.windows = {{"pixels"}}}));
  EXPECT_ERROR(kInvalidArgument, "-1", create({.windows = {{"obs", -1}}}));
  EXPECT_ERROR(kInvalidArgument, "overlap",
               create({.windows = {{"obs"}, {{"obs", "t"}}}}));
  EXPECT_ERROR(kInvalidArgument, "both",
               create({.window = LoaderWindow(), .windows = {{"obs"}}}));
  EXPECT_ERROR(kInvalidArgument, "2 episodes",
               create({.episode_weights = {1}}));
  EXPECT_ERROR(kInvalidArgument, "negative",
               create({.episode_weights = {1, -1}}));
  EXPECT_ERROR(kInvalidArgument, "add up", create({.episode_weights = {0, 0}}));
}

TEST(LoaderWindowsTest, EachRowGetsItsShareOfAWeightedEpoch) {
  TensorDict steps = Dict({1000}, {{"t", Iota({1000})}});
  Must(steps.SetEpisodeStarts({0, 100, 400}));
  Loader loader = Must(Loader::Create(
      steps, {.batch_size = 1000, .episode_weights = {14, 0, 1}}));
  Numbers in_all_epochs(1000);
  for (int epoch = 0; epoch < 30; ++epoch) {
    Numbers counts(1000);
    for (const int64_t row : IntsAt(Must(loader.Next())->rows, "t")) {
      ++counts[row];
      ++in_all_epochs[row];
    }
    ASSERT_FALSE(Must(loader.Next()));
    for (int64_t row = 0; row < 1000; ++row) {
      const double share = row < 100 ? 7 : row < 400 ? 0 : 0.5;
      ASSERT_NEAR(static_cast<double>(counts[row]), share, 0.5) << row;
    }
  }
  EXPECT_EQ(std::ranges::count(in_all_epochs, 0), 300);
}

TEST(LoaderWindowsTest, EqualWeightsChangeNothing) {
  const auto first = [](std::vector<double> weights) {
    return Must(Must(Loader::Create(Steps(),
                                    {.batch_size = 5,
                                     .episode_weights = std::move(weights)}))
                    .Next())
        ->positions;
  };
  EXPECT_EQ(first({0.3, 0.3}), first({}));
}

TEST(LoaderWindowsTest, TransformsRunTogetherAndBatchesKeepTheirOrder) {
  SetMaxThreads(4);
  std::atomic<int> entered = 0;
  const auto transform = [&](LoaderBatch& batch) {
    // Only three threads at once get past this.
    for (++entered; entered < 3;) sched_yield();
    return batch.rows.Rename("reward", "r");
  };
  Loader loader = Must(Loader::Create(
      Steps(),
      {.shuffle = Shuffle::kNone, .transform = transform, .threads = 3}));
  for (int epoch = 0; epoch < 20; ++epoch) {
    for (int64_t row = 0; row < 5; ++row)
      ASSERT_EQ(IntsAt(Must(loader.Next())->rows, "r"), Numbers({20 + row}));
    ASSERT_FALSE(Must(loader.Next()));
  }
}

TEST(LoaderWindowsTest, ABatchWhoseTransformFailedIsTriedAgain) {
  SetMaxThreads(4);
  std::atomic<bool> broken = true;
  const auto transform = [&](const LoaderBatch& batch) {
    return broken && batch.positions[0] == 1 ? absl::DataLossError("bad frame")
                                             : absl::OkStatus();
  };
  Loader loader = Must(Loader::Create(
      Steps(),
      {.shuffle = Shuffle::kNone, .transform = transform, .threads = 2}));
  EXPECT_EQ(Must(loader.Next())->positions, Numbers({0}));
  EXPECT_ERROR(kDataLoss, "bad frame", loader.Next());
  EXPECT_ERROR(kDataLoss, "bad frame", loader.Next());
  broken = false;
  for (int64_t row = 1; row < 5; ++row)
    EXPECT_EQ(Must(loader.Next())->positions, Numbers({row}));
}

}  // namespace
}  // namespace tdict
