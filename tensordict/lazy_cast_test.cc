#include "tdict/tensordict/lazy_cast.h"

#include <cstdint>
#include <filesystem>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/conformance.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

TEST(LazyCast, ConvertsWhatTheSourceHoldsWhenItIsRead) {
  const TensorDict source =
      Dict({3}, {{{"next", "x"}, Iota({3})}, {"task", Value("reach")}});
  const TensorDict cast = Must(LazyCast(source, DType::kUInt8));
  ASSERT_OK(source.WriteAt({"next", "x"}, {2}, 260));
  EXPECT_EQ(Must(cast.Describe({"next", "x"})).dtype, DType::kUInt8);
  EXPECT_EQ(IntsAt(cast, {"next", "x"}), Numbers({0, 1, 4}));
  EXPECT_EQ(Must(cast.GetValue("task")), Value("reach"));
}

TEST(LazyCast, ReadsOnlyTheRowsThatAreAskedFor) {
  const TensorDict huge =
      Must(Dict({2}, {{"x", Iota({2})}}).Expand({int64_t{1} << 50, 2}));
  EXPECT_EQ(IntsAt(Must(LazyCast(huge, DType::kInt8)).Gather({-1}), "x"),
            Numbers({0, 1}));
}

TEST(LazyCast, ChoosesADTypeForEachKey) {
  const NestedTensor ragged =
      Must(NestedTensor::FromComponents({Iota({1}), Iota({3})}, 0));
  const TensorDict source =
      Dict({2}, {{"kept", Iota({2})}, {{"a", "ragged"}, ragged}});
  const TensorDict cast = Must(LazyCast(source, [](const Key& key, DType own) {
    return key == Key{"a", "ragged"} ? DType::kFloat32 : own;
  }));
  EXPECT_EQ(Must(cast.GetTensor("kept")).dtype(), DType::kInt64);
  const Tensor second =
      Must(Must(cast.GetNested({"a", "ragged"})).Component(1));
  EXPECT_EQ(second.dtype(), DType::kFloat32);
  EXPECT_EQ(Ints(second), Numbers({0, 1, 2}));
  // Whether a write arrived must not depend on the dtype that was chosen.
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               Must(cast.GetTensor("kept")).Fill(0));
  EXPECT_ERROR(kFailedPrecondition, "read-only", cast.Write("kept", 0));
  EXPECT_ERROR(kFailedPrecondition, "read-only", second.Fill(0));
}

TEST(LazyCast, LazyStackKeepsMembersThatDiffer) {
  const TensorDict stack = Must(
      LazyStack({Dict({}, {{"x", Iota({1})}}), Dict({}, {{"y", Iota({2})}})}));
  const TensorDict cast = Must(LazyCast(stack, DType::kInt8));
  EXPECT_EQ(StackDim(cast), 0);
  EXPECT_EQ(Must(Must(cast.Index({1})).GetTensor("y")).dtype(), DType::kInt8);
}

// The leaves are stored as float64, and cast back to what they were.
absl::StatusOr<TensorDict> CastBack(const TensorDict& plain,
                                    const std::filesystem::path& /*path*/) {
  return LazyCast(
      Must(Cast(plain, DType::kFloat64)),
      [&](const Key& key, DType) { return Must(plain.Describe(key)).dtype; });
}

INSTANTIATE_TEST_SUITE_P(Dicts, Conformance,
                         ::testing::Values(DictKind{.name = "LazyCast",
                                                    .make = CastBack,
                                                    .structure_is_fixed = true,
                                                    .read_only = true}),
                         ::testing::PrintToStringParamName());

}  // namespace

}  // namespace tdict
