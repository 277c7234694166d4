// The operations on leaves that are not dense. The rest is in
// //testing:conformance.

#include "tdict/tensordict/ops.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;

// `steps` has the components {10} and {20, 21}.
TensorDict Mixed() {
  return Dict(
      {2},
      {{"x", Iota({2})},
       {"steps",
        Must(NestedTensor::FromComponents(
            {Iota({1}, DType::kInt64, 10), Iota({2}, DType::kInt64, 20)}, 0))},
       {"tag", Must(NonTensor::PerElement({"a", "b"}))}});
}

std::vector<int64_t> Steps(const absl::StatusOr<TensorDict>& dict) {
  return Ints(Must(Must(dict).GetNested("steps")).values());
}

TEST(DictOpsTest, ApplyPassesComponentsAndCarriesValues) {
  const TensorDict reversed =
      Must(Apply(Mixed(), [](const Key&, const Tensor& tensor) {
        return tensor.Index({Slice(kEnd, kBegin, -1)});
      }));
  EXPECT_THAT(Steps(reversed), ElementsAre(10, 21, 20));
  EXPECT_EQ(Must(reversed.GetNested("steps")).ragged_axis(), 0);
  EXPECT_EQ(Must(reversed.GetValue("tag")), Value(Value::List{"a", "b"}));
}

TEST(DictOpsTest, ApplyMustStateANewBatchSize) {
  const TensorDict dict = Dict({2}, {{{"next", "x"}, Iota({2, 3})}});
  const auto last = [](const Key&, const Tensor& tensor) {
    return tensor.Index({-1});
  };
  EXPECT_ERROR(kInvalidArgument, "x", Apply(dict, last));
  const TensorDict result = Must(Apply(dict, last, {.batch_size = Shape{3}}));
  EXPECT_THAT(IntsAt(result.Index({2}), {"next", "x"}), ElementsAre(5));
}

TEST(DictOpsTest, ThreadedApplyPutsEachResultUnderItsKey) {
  TensorDict dict;
  for (int i = 0; i < 200; ++i)
    Must(dict.Set(std::to_string(i), Iota({}, DType::kInt64, i)));
  const TensorDict copy = Must(Apply(
      dict, [](const Key&, const Tensor& tensor) { return tensor.Clone(); },
      {.threaded = true}));
  for (int i = 0; i < 200; ++i)
    ASSERT_THAT(IntsAt(copy, std::to_string(i)), ElementsAre(i));
}

TEST(DictOpsTest, NestedLeavesAreCastZeroedAndFilled) {
  const TensorDict dict = Mixed();
  EXPECT_EQ(Must(Must(Cast(dict, DType::kFloat16)).Describe("steps")).dtype,
            DType::kFloat16);
  EXPECT_THAT(Steps(ZerosLike(dict)), ElementsAre(0, 0, 0));
  ASSERT_OK(MaskedFill(dict, Mask({0, 1}), 5));
  EXPECT_THAT(Steps(dict), ElementsAre(10, 5, 5));
  ASSERT_OK(Fill(dict, 6));
  EXPECT_THAT(Steps(dict), ElementsAre(6, 6, 6));
}

TEST(DictOpsTest, ReadOnlyLeafStopsAFillOfAll) {
  const TensorDict dict =
      Dict({2}, {{"a", Iota({2})}, {"b", Iota({2}).AsReadOnly()}});
  EXPECT_ERROR(kFailedPrecondition, "read-only", Fill(dict, 7));
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               MaskedFill(dict, Mask({1, 1}), 7));
  EXPECT_THAT(IntsAt(dict, "a"), ElementsAre(0, 1));
}

TEST(DictOpsTest, NonTensorValuesAreComparedOnlyForEquality) {
  TensorDict other = Mixed();
  ASSERT_OK(other.Set("tag", Value("b")));
  const TensorDict equal = Must(Compare(Mixed(), Comparison::kEqual, other));
  EXPECT_THAT(IntsAt(equal, "tag"), ElementsAre(0, 1));
  EXPECT_THAT(Steps(equal), ElementsAre(1, 1, 1));
  EXPECT_EQ(KeysOf(Compare(Mixed(), Comparison::kLess, other)), "x steps");
  EXPECT_THAT(Steps(Compare(Mixed(), Comparison::kGreater, 20)),
              ElementsAre(0, 0, 1));
}

TEST(DictOpsTest, WhereChoosesValuesToo) {
  const TensorDict a = Must(Mixed().Exclude({"steps"}));
  const TensorDict b =
      Dict({2}, {{"x", Iota({2}, DType::kInt64, 7)}, {"tag", Value("z")}});
  EXPECT_EQ(Must(Must(Where(Mask({0, 1}), a, b)).GetValue("tag")),
            Value(Value::List{"z", "b"}));
}

TEST(DictOpsTest, ReduceCoversNestedLeavesAndDropsValues) {
  const TensorDict sums = Must(Reduce(Mixed(), Reduction::kSum));
  EXPECT_EQ(KeysOf(sums), "x steps");
  EXPECT_THAT(IntsAt(sums, "steps"), ElementsAre(51));
}

TEST(DictOpsTest, DictWithoutTensorsIsAllTrueAndNoneTrue) {
  EXPECT_TRUE(Must(All(TensorDict())));
  EXPECT_FALSE(Must(Any(TensorDict())));
}

TEST(DictOpsTest, IdenticalIgnoresOnlyTheOrderOfKeys) {
  const auto identical_with = [](const Key& key, const Entry& entry) {
    TensorDict changed = Mixed();
    Must(changed.Delete(key));
    Must(changed.Set(key, entry));
    return Must(Identical(Mixed(), changed));
  };
  EXPECT_TRUE(identical_with("x", Iota({2})));
  EXPECT_FALSE(identical_with("x", Iota({2}, DType::kInt32)));
  EXPECT_FALSE(identical_with("tag", Value("a")));
  EXPECT_FALSE(identical_with(
      "steps", Must(Must(Mixed().GetNested("steps")).Gather({1, 0}))));
  EXPECT_FALSE(Must(Identical(Dict({2}), Dict({3}))));
}

TEST(DictOpsTest, UnlikeMembersStayALazyStack) {
  const TensorDict stack = Must(
      LazyStack({Dict({}, {{"a", Iota({1})}}), Dict({}, {{"b", Iota({2})}})}));
  const TensorDict cast = Must(Cast(stack, DType::kInt8));
  EXPECT_EQ(StackDim(cast), 0);
  EXPECT_EQ(Must(Must(cast.Index({1})).Describe("b")).dtype, DType::kInt8);
  EXPECT_TRUE(Must(Any(stack)));
  ASSERT_OK(Fill(stack, 4));
  EXPECT_THAT(IntsAt(stack.Index({1}), "b"), ElementsAre(4, 4));
  EXPECT_FALSE(Must(Identical(stack, Must(ZerosLike(stack)))));
}

}  // namespace

}  // namespace tdict
