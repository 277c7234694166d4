#include "tdict/tensordict/struct_rows.h"

#include <array>
#include <complex>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

enum class Mode : uint8_t { kIdle, kMoving };

struct Pose {
  double x;
  int16_t cell[2][2];  // NOLINT(modernize-avoid-c-arrays)
};

struct Stamped {
  int64_t tick;
};

struct Step : Stamped {
  bool done;
  std::array<float, 3> joints;
  Mode mode;
  Pose pose;
  Float16 gain;
  int unlisted;
};

StructRows<Step> Steps() {
  const StructRows<Pose> poses = {{"x", &Pose::x}, {"cell", &Pose::cell}};
  return {{"tick", &Step::tick},        {{"next", "done"}, &Step::done},
          {"joints", &Step::joints},    {"mode", &Step::mode},
          {"pose", &Step::pose, poses}, {"gain", &Step::gain}};
}

std::vector<Step> TwoSteps() {
  return {{{1}, false, {2, 3, 4}, Mode::kIdle, {5, {{6, 7}, {8, 9}}}, 0.5F, -1},
          {{11},
           true,
           {12, 13, 14},
           Mode::kMoving,
           {15, {{16, 17}, {18, 19}}},
           1.5F,
           -2}};
}

TEST(StructRows, SchemaHasTheDTypeAndShapeOfEachMember) {
  const StructRows<Step> steps = Steps();
  std::string text;
  for (const auto& [key, dtype, shape] : steps.schema())
    absl::StrAppend(&text, key.names().back(), ":", dtype, ShapeToString(shape),
                    " ");
  EXPECT_EQ(text,
            "tick:int64[] done:bool[] joints:float32[3] mode:uint8[] "
            "x:float64[] cell:int16[2, 2] gain:float16[] ");
}

TEST(StructRows, ArrayOfStructsIsADictOverTheSameMemory) {
  std::vector<Step> steps = TwoSteps();
  const TensorDict dict = Must(Steps().Rows(steps));
  EXPECT_EQ(dict.batch_size(), Shape({2}));
  EXPECT_EQ(KeysOf(dict),
            "tick next next/done joints mode pose pose/x pose/cell gain");
  EXPECT_EQ(IntsAt(dict, "tick"), Numbers({1, 11}));
  EXPECT_EQ(IntsAt(dict, {"next", "done"}), Numbers({0, 1}));
  EXPECT_EQ(IntsAt(dict, "joints"), Numbers({2, 3, 4, 12, 13, 14}));
  EXPECT_EQ(IntsAt(dict, {"pose", "cell"}),
            Numbers({6, 7, 8, 9, 16, 17, 18, 19}));
  EXPECT_EQ(Doubles(Must(dict.GetTensor("gain"))), std::vector({0.5, 1.5}));

  steps[0].tick = 21;
  ASSERT_OK(dict.WriteAt({1}, Must(dict.Index({0}))));
  EXPECT_EQ(steps[1].tick, 21);
  EXPECT_EQ(steps[1].pose.cell[1][0], 8);
  EXPECT_EQ(steps[1].mode, Mode::kIdle);
  EXPECT_EQ(steps[1].unlisted, -2);
}

TEST(StructRows, OneStructIsARow) {
  Step step = TwoSteps()[1];
  const TensorDict row = Must(Steps().Row(step));
  EXPECT_EQ(row.rank(), 0);
  ASSERT_OK(row.WriteAt("joints", {2}, 7));
  EXPECT_EQ(step.joints, (std::array<float, 3>{12, 13, 7}));
}

TEST(StructRows, ConstStructsAreReadOnlyAndSpansAreNot) {
  std::vector<Step> steps = TwoSteps();
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               Must(Steps().Rows(std::as_const(steps))).Write("tick", 0));
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               Must(Steps().Row(std::as_const(steps[0]))).Write("tick", 0));
  ASSERT_OK(Must(Steps().Rows(absl::MakeSpan(steps).last(1))).Write("tick", 0));
  EXPECT_EQ(steps[0].tick, 1);
  EXPECT_EQ(steps[1].tick, 0);
}

TEST(StructRows, VectorThatIsMovedInLivesAsLongAsALeaf) {
  std::vector<Step> steps = TwoSteps();
  const void* first = &steps[0].tick;
  const Tensor ticks =
      Must(Must(Steps().Rows(std::move(steps))).GetTensor("tick"));
  EXPECT_EQ(ticks.data(), first);
  EXPECT_EQ(Ints(ticks), Numbers({1, 11}));
  EXPECT_EQ(Must(Steps().Rows(std::vector<Step>())).size(0), 0);
}

template <typename Argument>
concept IsRow = requires(StructRows<Pose> poses) {
  Must(poses.Row(std::declval<Argument>()));
};
template <typename Argument>
concept IsRows =
    requires(StructRows<Pose> poses) { poses.Rows(std::declval<Argument>()); };
// A temporary would be gone before the dict was used.
static_assert(IsRow<Pose&> && !IsRow<Pose> && !IsRow<const Pose>);
static_assert(IsRows<std::array<Pose, 2>&> && !IsRows<std::array<Pose, 2>>);

TEST(StructRows, DictIsCopiedBackIntoStructs) {
  TensorDict dict = Must(Must(Steps().Rows(TwoSteps())).Gather({1, 0, 1}));
  ASSERT_OK(dict.Set("task", "reach"));
  const std::vector<Step> steps = Must(Steps().ToVector(dict));
  ASSERT_EQ(steps.size(), 3);
  EXPECT_EQ(steps[1].tick, 1);
  EXPECT_EQ(steps[2].pose.x, 15);
  EXPECT_EQ(steps[2].unlisted, 0);
  EXPECT_EQ(Must(Steps().ToVector(Must(dict.Expand({2, 3}))))[4].tick, 1);

  EXPECT_ERROR(kResourceExhausted, "",
               Steps().ToVector(Must(dict.Expand({int64_t{1} << 48, 3}))));
  // It would broadcast to the member.
  ASSERT_OK(dict.Set("joints", Iota({3, 1}, DType::kFloat32)));
  EXPECT_ERROR(kInvalidArgument, "needs float32[3, 3]", Steps().ToVector(dict));
  ASSERT_OK(dict.Delete("tick"));
  EXPECT_ERROR(kNotFound, "tick", Steps().ToVector(dict));
}

TEST(StructRows, FieldsThatNoDictCanShowAreRefusedByKey) {
  Pose pose{};
  EXPECT_ERROR(kInvalidArgument, "\"a\"",
               StructRows<Pose>{{"a", &Pose::x}, {"a", &Pose::cell}}.Row(pose));
  EXPECT_ERROR(
      kInvalidArgument, "\"a\"",
      StructRows<Pose>{{"a", &Pose::x}, {{"a", "b"}, &Pose::cell}}.Row(pose));

  struct Odd {
    std::complex<float> wave;
    float level;
  };
  std::vector<Odd> odd(2);
  EXPECT_ERROR(kInvalidArgument, "alignas(8)",
               StructRows<Odd>{{"wave", &Odd::wave}}.Rows(odd));
}

}  // namespace

}  // namespace tdict
