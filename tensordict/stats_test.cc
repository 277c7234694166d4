#include "tdict/tensordict/stats.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <string_view>
#include <tuple>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/tensor/threads.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Reals = std::vector<double>;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Reals Figure(const TensorDict& stats, std::string_view name) {
  return Doubles(Must(stats.GetTensor({name, "x"})));
}

TensorDict StatsOf(const Tensor& x, const Shape& batch_size) {
  return Must(Stats(Dict(batch_size, {{"x", x}})));
}

TEST(StatsTest, EachTrailingElementHasItsOwnAndNansAreLeftOut) {
  const TensorDict stats = StatsOf(
      Must(Tensor::FromValues<double>({1, kNaN, kNaN, 3, -4, kNaN}, {2, 3})),
      {2});
  EXPECT_EQ(KeysOf(stats, {}), "count mean std min max");
  EXPECT_EQ(Figure(stats, "count"), Reals({2, 1, 0}));
  for (const auto& [name, first, second] :
       {std::tuple("mean", 2, -4), std::tuple("std", 1, 0),
        std::tuple("min", 1, -4), std::tuple("max", 3, -4)}) {
    const Reals figure = Figure(stats, name);
    EXPECT_EQ(figure[0], first) << name;
    EXPECT_EQ(figure[1], second) << name;
    EXPECT_TRUE(std::isnan(figure[2])) << name;
  }
}

TEST(StatsTest, AgreesWithTwoPassesForAnyWidthDespiteALargeMean) {
  std::mt19937_64 random(TestSeed());
  std::normal_distribution<double> noise;
  for (const int64_t width : {1, 7, 129, 5000, 200'003}) {
    const int64_t rows = 400'000 / width + 2;
    Reals values(rows * width);
    for (double& value : values) value = 1e9 + noise(random);
    const TensorDict stats =
        StatsOf(Must(Tensor::FromVector(values, {rows, width})), {rows});
    const Reals means = Figure(stats, "mean");
    const Reals deviations = Figure(stats, "std");
    for (int64_t column = 0; column < width; ++column) {
      long double sum = 0;
      long double squares = 0;
      for (int64_t row = 0; row < rows; ++row)
        sum += values[row * width + column];
      for (int64_t row = 0; row < rows; ++row) {
        const long double distance = values[row * width + column] - sum / rows;
        squares += distance * distance;
      }
      ASSERT_NEAR(means[column], sum / rows, 1e-5) << width;
      ASSERT_NEAR(deviations[column], std::sqrt(squares / rows), 1e-5) << width;
    }
  }
}

TEST(StatsTest, DoesNotDependOnTheNumberOfThreads) {
  const Tensor x = Iota({300'000, 3}, DType::kFloat32);
  const int before = MaxThreads();
  SetMaxThreads(1);
  const Reals alone = Figure(StatsOf(x, {300'000}), "std");
  SetMaxThreads(4);
  EXPECT_EQ(Figure(StatsOf(x, {300'000}), "std"), alone);
  SetMaxThreads(before);
}

TEST(StatsTest, ExtremesKeepTheirDTypeAndEveryDigit) {
  constexpr int64_t kLarge = (int64_t{1} << 62) + 1;
  const TensorDict stats = StatsOf(Iota({2, 2}, DType::kInt64, kLarge), {2, 2});
  EXPECT_EQ(IntsAt(stats, {"min", "x"}), Range(kLarge, kLarge + 1));
  EXPECT_EQ(IntsAt(stats, {"max", "x"}), Range(kLarge + 3, kLarge + 4));
  const Tensor wide = Must(Tensor::FromValues<uint64_t>({~uint64_t{0}, 1}));
  EXPECT_EQ(Must(StatsOf(wide, {2}).GetSpan<uint64_t>({"max", "x"}))[0],
            ~uint64_t{0});
}

TEST(StatsTest, AConstantHasNoSpreadAndAnInfinityStaysOne) {
  const Tensor tenths = Must(Tensor::Full(DType::kFloat64, {999}, 0.1));
  EXPECT_EQ(Figure(StatsOf(tenths, {999}), "std"), Reals({0}));
  ASSERT_OK(tenths.WriteAt({5}, kInfinity));
  EXPECT_EQ(Figure(StatsOf(tenths, {999}), "mean"), Reals({kInfinity}));
}

TEST(StatsTest, ReadsLazyDictsAndNestedLeavesAndSkipsTheRest) {
  const auto episode = [](int64_t rows) {
    return Dict({rows}, {{"x", Iota({rows})}, {"task", Value("push")}});
  };
  const TensorDict joined =
      Must(Stats(Must(LazyConcat({episode(2), episode(3)}))));
  EXPECT_EQ(KeysOf(joined.GetDict("mean")), "x");
  EXPECT_DOUBLE_EQ(Figure(joined, "mean")[0], 0.8);
  const TensorDict ragged = Must(Stats(Must(LazyStack(
      {Dict({}, {{"x", Iota({2})}}), Dict({}, {{"x", Iota({3})}})}))));
  EXPECT_EQ(Figure(ragged, "count"), Reals({5}));
  EXPECT_ERROR(kInvalidArgument, "no batch", Stats(TensorDict()));
}

}  // namespace
}  // namespace tdict
