// Holds what a replay buffer draws to the distribution that a naive model
// gives, with and without priorities and windows.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <tuple>
#include <vector>

#include "absl/types/span.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

// Each leaf but "done" holds the id of its row.
const Schema& StepSchema() {
  static const auto* const schema =
      new Schema{{"id", DType::kInt64},
                 {"frame", DType::kInt64},
                 {{"next", "reward"}, DType::kInt64},
                 {"done", DType::kBool}};
  return *schema;
}

TensorDict Steps(int64_t first_id, const Numbers& done) {
  const int64_t count = std::ssize(done);
  const Tensor ids = Iota({count}, DType::kInt64, first_id);
  return Dict({count}, {{"id", ids},
                        {"frame", ids},
                        {{"next", "reward"}, ids},
                        {"done", Mask(done)}});
}

// Remembers every step, and finds windows by searching.
struct Model {
  struct Step {
    int64_t episode;
    bool done;
    float priority;
  };

  int64_t oldest() const {
    return std::max<int64_t>(std::ssize(steps) - capacity, 0);
  }

  // The ids of a window, or nothing if a step of it is overwritten or to come.
  std::optional<Numbers> Window(int64_t id, int64_t before,
                                int64_t after) const {
    const Numbers& episode = episodes.at(steps[id].episode);
    const int64_t drawn = std::ranges::find(episode, id) - episode.begin();
    Numbers window;
    for (int64_t i = drawn - before; i <= drawn + after; ++i) {
      if (i >= std::ssize(episode) && !steps[episode.back()].done)
        return std::nullopt;
      window.push_back(
          episode[std::clamp<int64_t>(i, 0, std::ssize(episode) - 1)]);
    }
    return window[0] < oldest() ? std::nullopt : std::optional(window);
  }

  int64_t capacity;
  std::vector<Step> steps;
  std::map<int64_t, Numbers> episodes;
};

// Pearson's test, at about six standard deviations.
void ExpectProportional(const Numbers& drawn,
                        const std::map<int64_t, double>& weights) {
  std::map<int64_t, double> counts;
  for (const int64_t id : drawn) {
    ASSERT_TRUE(weights.contains(id)) << id << " must not be drawn";
    ++counts[id];
  }
  double total = 0;
  for (const auto& [id, weight] : weights) total += weight;
  double chi_square = 0;
  for (const auto& [id, weight] : weights) {
    const double expected = static_cast<double>(drawn.size()) * weight / total;
    chi_square += std::pow(counts[id] - expected, 2) / expected;
  }
  const auto freedom = static_cast<double>(weights.size());
  EXPECT_LT(chi_square, freedom + 6 * std::sqrt(2 * freedom) + 10);
}

// With priorities or not, and the capacity. The largest has two levels of sums.
class ReplaySamplingTest
    : public ::testing::TestWithParam<std::tuple<bool, int64_t>> {
 protected:
  static constexpr int64_t kEnvironments = 3;

  // Steps all the environments until `rows` more have been appended. Some
  // episodes are given up before they are done.
  void Play(int64_t rows) {
    for (int64_t n = 0; n < rows; n += kEnvironments) {
      const int64_t first = std::ssize(model_.steps);
      Numbers done;
      std::vector<float> priorities;
      for (int64_t i = 0; i < kEnvironments; ++i) {
        if (!trajectories_[i].last_id) episode_[i] = first + i;
        done.push_back(int64_t{random_() % 7 == 0});
        priorities.push_back(prioritized_ ? RandomPriority() : 1);
        model_.steps.push_back({episode_[i], done[i] != 0, priorities[i]});
        model_.episodes[episode_[i]].push_back(first + i);
      }
      if (!prioritized_) priorities.clear();
      Must(buffer_.Append(Steps(first, done),
                          {.trajectories = absl::MakeSpan(trajectories_),
                           .priorities = priorities}));
      for (int64_t i = 0; i < kEnvironments; ++i) {
        if (done[i] != 0 || random_() % 40 == 0) trajectories_[i] = {};
      }
    }
    // Many of these ids have been overwritten.
    for (int64_t n = 0; prioritized_ && n < rows; ++n) {
      const auto id = static_cast<int64_t>(random_() % model_.steps.size());
      model_.steps[id].priority = RandomPriority();
      Must(buffer_.UpdatePriorities({id}, {model_.steps[id].priority}));
    }
  }

  float RandomPriority() { return static_cast<float>(random_() % 8) * 0.37F; }

  std::map<int64_t, double> Weights(int64_t before, int64_t after) const {
    std::map<int64_t, double> weights;
    for (int64_t id = model_.oldest(); id < std::ssize(model_.steps); ++id) {
      if (model_.steps[id].priority > 0 && model_.Window(id, before, after))
        weights[id] = model_.steps[id].priority;
    }
    return weights;
  }

  void ExpectWindows(const ReplayBatch& batch, const KeyWindow& window) const {
    const Numbers found = IntsAt(batch.rows, window.key);
    const Numbers mask = IntsAt(batch.rows.GetDict("mask"), window.key);
    const int64_t length = window.before + 1 + window.after;
    for (int64_t i = 0; i < 1000; ++i) {
      const int64_t id = batch.ids[i];
      const auto first = found.begin() + i * length;
      ASSERT_EQ(Numbers(first, first + length),
                model_.Window(id, window.before, window.after));
      const Numbers& episode = model_.episodes.at(model_.steps[id].episode);
      int64_t step =
          std::ranges::find(episode, id) - episode.begin() - window.before;
      for (int64_t j = 0; j < length; ++j, ++step)
        ASSERT_EQ(mask[i * length + j] != 0,
                  step >= 0 && step < std::ssize(episode));
    }
  }

  const bool prioritized_ = std::get<0>(GetParam());
  Model model_{.capacity = std::get<1>(GetParam())};
  const int64_t draws_ = 20'000 + 30 * model_.capacity;
  const ReplayBuffer buffer_ = Must(ReplayBuffer::Create(
      model_.capacity, StepSchema(), {.prioritized = prioritized_}));
  std::mt19937_64 random_{TestSeed()};
  std::vector<Trajectory> trajectories_{kEnvironments};
  Numbers episode_ = Numbers(kEnvironments);
};

INSTANTIATE_TEST_SUITE_P(, ReplaySamplingTest,
                         ::testing::Combine(::testing::Bool(),
                                            ::testing::Values(50, 2101)));

TEST_P(ReplaySamplingTest, RowsFollowTheModelAsTheRingGoesRound) {
  for (int round = 0; round < 4; ++round) {
    Play(model_.capacity * 2 / 3);
    const ReplayBatch batch = Must(buffer_.Sample(draws_, random_()));
    ASSERT_EQ(IntsAt(batch.rows, "id"), batch.ids);
    ExpectProportional(batch.ids, Weights(0, 0));
  }
}

TEST_P(ReplaySamplingTest, WindowsFollowTheModelAsTheRingGoesRound) {
  const SampleOptions options = {
      .windows = {{"frame", 3, 1}, {{"next", "reward"}, 0, 2}},
      .done_key = "done"};
  for (int round = 0; round < 4; ++round) {
    Play(model_.capacity * 2 / 3);
    const ReplayBatch batch = Must(buffer_.Sample(draws_, random_(), options));
    ASSERT_EQ(IntsAt(batch.rows, "id"), batch.ids);
    ExpectProportional(batch.ids, Weights(3, 2));
    for (const KeyWindow& window : options.windows)
      ExpectWindows(batch, window);
  }
}

TEST(ReplayPriorities, AnyScaleIsDrawnInProportion) {
  const ReplayBuffer buffer =
      Must(ReplayBuffer::Create(3, StepSchema(), {.prioritized = true}));
  Must(buffer.Append(Steps(0, {0, 0, 0})));
  for (const float scale : {2e8F, 1e-9F, 1e-30F, 1.0F}) {
    Must(buffer.UpdatePriorities({0, 1, 2}, {scale, 2 * scale, 5 * scale}));
    ExpectProportional(Must(buffer.Sample(20'000, TestSeed())).ids,
                       {{0, 1}, {1, 2}, {2, 5}});
  }
}

TEST(ReplayWindows, RareCompleteOnesAreDrawnByPriority) {
  const ReplayBuffer buffer =
      Must(ReplayBuffer::Create(5000, StepSchema(), {.prioritized = true}));
  // Each of these waits for a successor.
  Must(buffer.Append(Steps(0, Numbers(7000))));
  const SampleOptions options = {.windows = {{"frame", 0, 1}},
                                 .done_key = "done"};
  EXPECT_ERROR(kFailedPrecondition, "whose window is complete",
               buffer.Sample(1, 0, options));
  Must(buffer.Append(Steps(7000, {1, 1}), {.priorities = {1, 3}}));
  ExpectProportional(Must(buffer.Sample(5000, TestSeed(), options)).ids,
                     {{7000, 1}, {7001, 3}});
}

TEST(ReplayWindows, TrajectoryThatGoesOnAfterDoneStartsAnEpisode) {
  const ReplayBuffer buffer = Must(ReplayBuffer::Create(8, StepSchema()));
  Trajectory trajectory;
  Must(buffer.Append(Steps(0, {0, 1, 0, 0}), trajectory));
  const ReplayBatch batch = Must(
      buffer.Sample(99, 0, {.windows = {{"frame", 1, 1}}, .done_key = "done"}));
  const Numbers frames = IntsAt(batch.rows, "frame");
  std::map<int64_t, Numbers> windows;
  for (int64_t i = 0; i < 99; ++i)
    windows[batch.ids[i]].assign(&frames[3 * i], &frames[3 * i] + 3);
  EXPECT_EQ(windows, (std::map<int64_t, Numbers>{
                         {0, {0, 0, 1}}, {1, {0, 1, 1}}, {2, {2, 2, 3}}}));
}

TEST(ReplayWindows, BadOptionsAreRefusedByName) {
  const ReplayBuffer buffer = Must(ReplayBuffer::Create(8, StepSchema()));
  Must(buffer.Append(Steps(0, {1, 1})));
  EXPECT_ERROR(kInvalidArgument, "needs done_key",
               buffer.Sample(1, 0, {.windows = {{"frame", 0, 1}}}));
  EXPECT_ERROR(kNotFound, "pixels",
               buffer.Sample(1, 0, {.windows = {{"pixels", 1, 0}}}));
  EXPECT_ERROR(kNotFound, "over", buffer.Sample(1, 0, {.done_key = "over"}));
  EXPECT_ERROR(kInvalidArgument, "beta is 2", buffer.Sample(1, 0, {.beta = 2}));
  EXPECT_ERROR(kResourceExhausted, "the limit is",
               buffer.Sample(1 << 20, 0, {.windows = {{"frame", 1 << 12, 0}}}));
  std::vector<Trajectory> three(3);
  EXPECT_ERROR(
      kInvalidArgument, "2 rows, but 3 trajectories",
      buffer.Append(Steps(2, {0, 0}), {.trajectories = absl::MakeSpan(three)}));
  EXPECT_EQ(buffer.next_id(), 2);
}

}  // namespace

}  // namespace tdict
