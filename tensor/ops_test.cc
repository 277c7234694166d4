#include "tdict/tensor/ops.h"

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using enum DType;
using enum Comparison;
using enum Reduction;
using Values = std::vector<int64_t>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename T>
Tensor Of(std::initializer_list<T> values, const Shape& shape = {-1}) {
  return Must(Tensor::FromValues<T>(values, shape));
}

void ExpectTensor(const absl::StatusOr<Tensor>& result, DType dtype,
                  const Shape& shape, const Values& values) {
  ASSERT_OK(result);
  EXPECT_EQ(result->dtype(), dtype);
  EXPECT_EQ(result->shape(), shape);
  EXPECT_EQ(Ints(*result), values);
}

TEST(Ops, CatAndStackJoinStridedTensorsAlongAnyDimension) {
  const Tensor a = Iota({2, 2});
  const Tensor b = Must(Iota({2, 2}, kInt64, 4).Transpose(0, 1));
  ExpectTensor(Cat({a, Iota({0, 2}), b}), kInt64, {4, 2},
               {0, 1, 2, 3, 4, 6, 5, 7});
  ExpectTensor(Cat({a, b}, -1), kInt64, {2, 4}, {0, 1, 4, 6, 2, 3, 5, 7});
  ExpectTensor(Stack({a, b}, -1), kInt64, {2, 2, 2}, {0, 4, 1, 6, 2, 5, 3, 7});
  ExpectTensor(Stack({Iota({}, kInt8, 3), Iota({}, kInt8)}), kInt8, {2},
               {3, 0});
}

TEST(Ops, AJoinNamesTheTensorThatDoesNotFit) {
  EXPECT_ERROR(kInvalidArgument, "no tensors", Stack({}));
  EXPECT_ERROR(kInvalidArgument, "int64[3] at position 1",
               Stack({Iota({2}), Iota({3})}));
  EXPECT_ERROR(kInvalidArgument, "int8[2]", Cat({Iota({2}), Iota({2}, kInt8)}));
  EXPECT_ERROR(kOutOfRange, "dimension 0", Cat({Iota({})}));
}

TEST(Ops, TakeAlongAndPutAlongFollowAnIndexTensor) {
  const Tensor tensor = Iota({2, 3});
  const Tensor index = Of<int64_t>({2, 0, -2, 1}, {2, 2});
  ExpectTensor(TakeAlong(tensor, index, 1), kInt64, {2, 2}, {2, 0, 4, 4});
  ASSERT_OK(PutAlong(tensor, index, Of<int64_t>({8, 9}), -1));
  EXPECT_ERROR(kOutOfRange, "index 2", PutAlong(tensor, index, Iota({}), 0));
  EXPECT_ERROR(kInvalidArgument, "int64[3, 1] cannot index",
               TakeAlong(tensor, Iota({3, 1}), 1));
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               PutAlong(tensor.AsReadOnly(), index, Iota({}), 1));
  EXPECT_EQ(Ints(tensor), (Values{9, 1, 8, 3, 9, 5}));
}

TEST(Ops, WhereBroadcastsAllThreeOperands) {
  ExpectTensor(Where(Of({true, false}, {2, 1}), Iota({3}), Iota({}, kInt64, 7)),
               kInt64, {2, 3}, {0, 1, 2, 7, 7, 7});
  EXPECT_ERROR(kInvalidArgument, "must be bool",
               Where(Iota({1}), Iota({1}), Iota({1})));
  EXPECT_ERROR(kInvalidArgument, "int64 and int8",
               Where(Of({true}), Iota({1}), Iota({1}, kInt8)));
}

TEST(Ops, MaskedFillReadsAnOverlappingMaskBeforeItWrites) {
  const Tensor flags = Of({false, false, true});
  ASSERT_OK(
      MaskedFill(flags, Must(flags.Index({Slice(kEnd, kBegin, -1)})), true));
  EXPECT_EQ(Ints(flags), (Values{1, 0, 1}));
  ASSERT_OK(
      MaskedFill(flags, Must(flags.Index({Slice(kEnd, kBegin, -1)})), false));
  EXPECT_EQ(Ints(flags), (Values{0, 0, 0}));
  EXPECT_ERROR(kOutOfRange, "300", MaskedFill(Iota({3}, kUInt8), flags, 300));
  EXPECT_ERROR(kInvalidArgument, "[3] to [2]", MaskedFill(Iota({2}), flags, 0));
}

TEST(Ops, NanIsUnequalToEverything) {
  const Tensor tensor = Of({0.0, 1.0, 2.0, kNan});
  ExpectTensor(Compare(tensor, kEqual, 1), kBool, {4}, {0, 1, 0, 0});
  ExpectTensor(Compare(tensor, kNotEqual, 1), kBool, {4}, {1, 0, 1, 1});
  ExpectTensor(Compare(tensor, kLess, 1), kBool, {4}, {1, 0, 0, 0});
  ExpectTensor(Compare(tensor, kLessEqual, 1), kBool, {4}, {1, 1, 0, 0});
  ExpectTensor(Compare(tensor, kGreater, 1), kBool, {4}, {0, 0, 1, 0});
  ExpectTensor(Compare(tensor, kGreaterEqual, 1), kBool, {4}, {0, 1, 1, 0});
}

TEST(Ops, ComparisonsAreExactAcrossSignsAndTakeAFloatTensorsPrecision) {
  const Tensor sign = Of<int64_t>({-1, -1, 5, 5});
  const Tensor wide = Of<uint64_t>({~uint64_t{0}, 0, uint64_t{1} << 63, 4});
  ExpectTensor(Compare(sign, kLess, wide), kBool, {4}, {1, 1, 1, 0});
  ExpectTensor(Compare(wide, kLess, sign), kBool, {4}, {0, 0, 0, 1});
  ExpectTensor(Compare(Of({0.1F}), kEqual, 0.1), kBool, {1}, {1});
  ExpectTensor(Compare(Iota({3}), kLess, 1.5), kBool, {3}, {1, 1, 0});
  EXPECT_ERROR(kInvalidArgument, "no order",
               Compare(Iota({1}, kComplex64), kLess, 0));
  EXPECT_ERROR(kInvalidArgument, "[2] and [3]",
               Compare(Iota({2}), kLess, Iota({3})));
}

TEST(Ops, LogicTreatsEveryNonZeroAsTrue) {
  const Tensor a = Of({0, 256}, {2, 1});
  const Tensor b = Of({-0.0, 0.5});
  ExpectTensor(Logical(a, Logic::kAnd, b), kBool, {2, 2}, {0, 0, 0, 1});
  ExpectTensor(Logical(a, Logic::kOr, b), kBool, {2, 2}, {0, 1, 1, 1});
  ExpectTensor(Logical(a, Logic::kXor, b), kBool, {2, 2}, {0, 1, 1, 0});
  ExpectTensor(LogicalNot(Of({0.0, kNan})), kBool, {2}, {1, 0});
}

TEST(Ops, ReductionsCoverTheChosenDimensions) {
  const Tensor tensor = Iota({2, 3}, kInt8, 100);
  ExpectTensor(Reduce(tensor, kSum), kInt64, {}, {615});
  ExpectTensor(Reduce(tensor, kMean, {.dims = {{-1}}}), kFloat64, {2},
               {101, 104});
  ExpectTensor(Reduce(tensor, kMax, {.dims = {{0}}, .keep_dims = true}), kInt8,
               {1, 3}, {103, 104, 105});
  ExpectTensor(Reduce(tensor, kMin, {.dims = {{1, 0}}}), kInt8, {}, {100});
  ExpectTensor(Reduce(Iota({2, 2}), kAll, {.dims = {{1}}}), kBool, {2}, {0, 1});
  ExpectTensor(Reduce(Iota({2, 1}), kAny, {.dims = {{1}}}), kBool, {2}, {0, 1});
  EXPECT_ERROR(kInvalidArgument, "twice",
               Reduce(tensor, kSum, {.dims = {{0, -2}}}));
  EXPECT_ERROR(kInvalidArgument, "no order",
               Reduce(Iota({1}, kComplex64), kMin));
}

TEST(Ops, ReducingNoElementsGivesTheIdentityIfThereIsOne) {
  const Tensor empty = Iota({0}, kFloat32);
  ExpectTensor(Reduce(empty, kSum), kFloat32, {}, {0});
  ExpectTensor(Reduce(empty, kAll), kBool, {}, {1});
  ExpectTensor(Reduce(empty, kAny), kBool, {}, {0});
  EXPECT_TRUE(std::isnan(Doubles(Must(Reduce(empty, kMean)))[0]));
  EXPECT_ERROR(kInvalidArgument, "no elements", Reduce(empty, kMax));
}

TEST(Ops, FloatsAreSummedWithoutLossAndExtremesKeepNan) {
  ExpectTensor(Reduce(Must(Tensor::Full(kFloat16, {5000}, 1)), kSum), kFloat16,
               {}, {5000});
  for (const Reduction extreme : {kMin, kMax})
    EXPECT_TRUE(
        std::isnan(Doubles(Must(Reduce(Of({1.0, kNan, 2.0}), extreme)))[0]));
}

TEST(Ops, IdenticalComparesDTypeShapeAndBitsButNotStrides) {
  EXPECT_TRUE(Identical(Must(Iota({2, 2}).Transpose(0, 1)),
                        Of<int64_t>({0, 2, 1, 3}, {2, 2})));
  EXPECT_TRUE(Identical(Of({kNan}), Of({kNan})));
  EXPECT_FALSE(Identical(Of({1.0, 0.0}), Of({1.0, -0.0})));
  EXPECT_FALSE(Identical(Iota({2}), Iota({1, 2})));
  EXPECT_FALSE(Identical(Iota({2}), Iota({2}, kUInt64)));
}

}  // namespace

}  // namespace tdict
