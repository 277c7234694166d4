#include "tdict/tensor/tensor.h"

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/testing/allocations.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using enum DType;
using Values = std::vector<int64_t>;

std::vector<Values> EachInts(
    const absl::StatusOr<std::vector<Tensor>>& pieces) {
  std::vector<Values> all;
  for (const Tensor& piece : Must(pieces)) all.push_back(Ints(piece));
  return all;
}

static_assert(!std::is_assignable_v<Tensor, Tensor>,
              "assigning to a temporary view would write nothing");

TEST(Tensor, FactoriesGiveRowMajorTensors) {
  const Tensor full = Must(Tensor::Full(kBFloat16, {2, 3}, 1.5));
  EXPECT_EQ(full.strides(), (Shape{3, 1}));
  EXPECT_EQ(full.nbytes(), 12);
  EXPECT_EQ(Doubles(full), std::vector<double>(6, 1.5));
  EXPECT_EQ(Ints(Must(Tensor::Zeros(kInt8, {}))), Values{0});
  EXPECT_EQ(Must(Tensor::FromValues<int>({1, 2, 3, 4}, {-1, 2})).shape(),
            (Shape{2, 2}));
  EXPECT_TRUE(Ints(Tensor()).empty());
  EXPECT_ERROR(kInvalidArgument, "[3] as [2, 2]",
               Tensor::FromValues<int>({1, 2, 3}, {2, 2}));
  EXPECT_ERROR(kOutOfRange, "uint8 cannot hold -1",
               Tensor::Full(kUInt8, {2}, -1));
}

TEST(Tensor, ALayoutMustLieAlignedWithinItsStorage) {
  const Storage storage = Iota({4}).storage();
  EXPECT_EQ(Ints(Must(Tensor::FromStorage(storage, kInt64, {2}, 24, {-3}))),
            (Values{3, 0}));
  EXPECT_ERROR(kOutOfRange, "does not fit in 32 bytes",
               Tensor::FromStorage(storage, kInt64, {4}, 8));
  EXPECT_ERROR(kOutOfRange, "does not fit",
               Tensor::FromStorage(storage, kInt64, {2}, 16, {-3}));
  EXPECT_ERROR(kOutOfRange, "byte -8",
               Tensor::FromStorage(storage, kInt64, {0}, -8));
  EXPECT_ERROR(kInvalidArgument, "not aligned to 8",
               Tensor::FromStorage(storage, kInt64, {1}, 4));
  EXPECT_ERROR(kInvalidArgument, "too large",
               Tensor::FromStorage(storage, kInt64, {3}, 0, {kBegin}));
  EXPECT_ERROR(kInvalidArgument, "has strides",
               Tensor::FromStorage(storage, kInt64, {2, 2}, 0, {1}));
}

TEST(Tensor, TypedAccessChecksDTypeRankAndContiguity) {
  const Tensor tensor = Iota({2, 3});
  const Tensor transposed = Must(tensor.Transpose(0, 1));
  Must(transposed.AsAccessor<int64_t, 2>())(2, 0) = -1;
  EXPECT_EQ(Must(tensor.AsSpan<const int64_t>())[2], -1);
  EXPECT_ERROR(kInvalidArgument, "int64[2, 3] as float32",
               tensor.AsSpan<float>());
  EXPECT_ERROR(kInvalidArgument, "3 dimensions",
               tensor.AsAccessor<int64_t, 3>());
  EXPECT_ERROR(kFailedPrecondition, "not contiguous",
               transposed.AsSpan<int64_t>());
  EXPECT_ERROR(kInvalidArgument, "one element", tensor.Item({0}));
}

TEST(Tensor, ABoolThatIsAnyByteButZeroReadsAsTrue) {
  const Tensor bytes = Iota({3}, DType::kUInt8);
  const Tensor flags =
      Must(Tensor::FromStorage(bytes.storage(), DType::kBool, {3}));
  EXPECT_EQ(Must(flags.ToVector<bool>()), std::vector({false, true, true}));
}

TEST(Tensor, ViewsOfUpToSixDimensionsAllocateNothing) {
  const Tensor tensor = Iota({2, 3, 1, 2, 2, 2});
  const int64_t before = AllocationCount();
  const bool ok =
      tensor.Index({1, Slice(kEnd, kBegin, -1), kEllipsis, kNewAxis}).ok() &&
      tensor.Permute({5, 4, 3, 2, 1, 0}).ok() && tensor.Transpose(0, -1).ok() &&
      tensor.Squeeze()->Unsqueeze(0).ok() &&
      tensor.Expand({2, 3, 9, 2, 2, 2}).ok() &&
      tensor.View({3, 2, 2, 1, 2, -1}).ok() &&
      tensor.Transpose(0, 1)->Reshape({3, 2, 8}).ok() &&
      tensor.AsReadOnly().ViewAs(kFloat64).ok();
  const int64_t after_views = AllocationCount();
  const bool cloned = tensor.Clone().ok();
  const int64_t after_clone = AllocationCount();
  EXPECT_TRUE(ok && cloned);
  EXPECT_EQ(after_views, before);
  EXPECT_GT(after_clone, after_views);
}

TEST(Tensor, MoreThanFourBillionElementsAreRightAtBothEnds) {
  constexpr int64_t kRows = (int64_t{1} << 30) + 2;
  const Tensor huge = Must(Tensor::Zeros(kUInt8, {kRows, 4}));
  EXPECT_EQ(huge.numel(), (int64_t{1} << 32) + 8);
  ASSERT_OK(huge.Scatter({0, kRows - 1}, Iota({2, 4}, kUInt8, 1)));
  EXPECT_EQ(huge.data()[(int64_t{1} << 32) + 7], std::byte{8});
  EXPECT_EQ(Ints(Must(huge.Gather({-1, 1, 0}))),
            (Values{5, 6, 7, 8, 0, 0, 0, 0, 1, 2, 3, 4}));
  const Tensor flat = Must(huge.View({-1}));
  EXPECT_EQ(
      Ints(Must(flat.Index({Slice(kEnd, kBegin, -(int64_t{1} << 32) - 4)}))),
      (Values{8, 4}));
  EXPECT_EQ(flat.ToString(), "uint8[4294967304] [1, 2, 3, ..., 6, 7, 8]");
}

TEST(Tensor, ExtremeSliceBoundsAndStepsAreClamped) {
  const Tensor tensor = Iota({3});
  EXPECT_EQ(Ints(Must(tensor.Index({Slice(kBegin, kEnd, kEnd)}))), Values{0});
  EXPECT_EQ(Ints(Must(tensor.Index({Slice(kEnd, kBegin, kBegin)}))), Values{2});
  EXPECT_EQ(Ints(Must(tensor.Index({Slice(kEnd, kBegin)}))), Values{});
}

TEST(Tensor, SplitsGiveViewsOfPyTorchsSizes) {
  using Pieces = std::vector<Values>;
  const Tensor tensor = Iota({5});
  EXPECT_EQ(EachInts(tensor.Split(2)), (Pieces{{0, 1}, {2, 3}, {4}}));
  EXPECT_EQ(EachInts(tensor.Chunk(4)), (Pieces{{0, 1}, {2, 3}, {4}}));
  EXPECT_EQ(EachInts(tensor.SplitWithSizes({1, 0, 4})),
            (Pieces{{0}, {}, {1, 2, 3, 4}}));
  EXPECT_EQ(EachInts(Iota({2, 2}).Unbind(-1)), (Pieces{{0, 2}, {1, 3}}));
  ASSERT_OK(Must(tensor.Chunk(2))[1].Fill(9));
  EXPECT_EQ(Ints(tensor), (Values{0, 1, 2, 9, 9}));
}

TEST(Tensor, ABadViewNamesItsCause) {
  const Tensor tensor = Iota({2, 3});
  EXPECT_ERROR(kOutOfRange,
               "index -4 is out of range for dimension 1 of [2, 3]",
               tensor.Index({0, -4}));
  EXPECT_ERROR(kOutOfRange, "too many", tensor.Index({0, 0, 0}));
  EXPECT_ERROR(kInvalidArgument, "one ellipsis",
               tensor.Index({kEllipsis, kEllipsis}));
  EXPECT_ERROR(kInvalidArgument, "step", tensor.Index({Slice(0, 1, 0)}));
  EXPECT_ERROR(kInvalidArgument, "[0, -2] is not a permutation",
               tensor.Permute({0, -2}));
  EXPECT_ERROR(kOutOfRange, "dimension 2", tensor.Transpose(0, 2));
  EXPECT_ERROR(kOutOfRange, "dimension 3", tensor.Unsqueeze(3));
  EXPECT_ERROR(kInvalidArgument, "[2, 3] to [4, 3]", tensor.Expand({4, 3}));
  EXPECT_ERROR(kInvalidArgument, "[2, 3] as [4, -1]", tensor.View({4, -1}));
  EXPECT_ERROR(kInvalidArgument, "[-1, -1]", tensor.View({-1, -1}));
  EXPECT_ERROR(kInvalidArgument, "another size", tensor.ViewAs(kInt32));
  EXPECT_ERROR(kInvalidArgument, "size 0", tensor.Split(0));
  EXPECT_ERROR(kInvalidArgument, "0 chunks", tensor.Chunk(0));
  EXPECT_ERROR(kInvalidArgument, "do not add up",
               tensor.SplitWithSizes({3, -1}));
  EXPECT_ERROR(kResourceExhausted, "pieces",
               Must(Iota({1}).Expand({int64_t{1} << 40})).Unbind());
}

TEST(Tensor, ARefusedWriteNamesItsCauseAndChangesNothing) {
  const Tensor tensor = Iota({2, 2});
  EXPECT_ERROR(kInvalidArgument, "int64[3] to int64[2, 2]",
               tensor.Write(Iota({3})));
  EXPECT_ERROR(kInvalidArgument, "convert it",
               tensor.WriteAt({0}, Iota({2}, kFloat32)));
  EXPECT_ERROR(kOutOfRange, "index 2", tensor.Scatter({1, 2}, Iota({2, 2})));
  EXPECT_ERROR(kOutOfRange, "index -3",
               Iota({2, 2}, kInt64, 9).GatherInto({0, -3}, tensor));
  EXPECT_ERROR(kInvalidArgument, "the output is int64[2, 2]",
               Iota({2, 2}).GatherInto({1}, tensor));
  EXPECT_ERROR(kOutOfRange, "1e+30", tensor.Fill(1e30));
  EXPECT_ERROR(kFailedPrecondition, "repeats",
               Must(tensor.Expand({3, 2, 2})).Fill(7));
  EXPECT_EQ(Ints(tensor), (Values{0, 1, 2, 3}));
}

TEST(Tensor, ViewsOfAReadOnlyTensorRefuseEveryWrite) {
  const Tensor view =
      Must(Must(Must(Iota({2, 2}).AsReadOnly().View({4})).ViewAs(kUInt64))
               .Index({Slice(2, 4)}));
  const Tensor source = Must(view.Clone());
  for (const absl::Status& status :
       {view.Write(source), view.WriteCast(source),
        view.Scatter({1, 0}, source), view.Fill(0),
        source.GatherInto({1, 0}, view), view.MutableData().status(),
        view.AsSpan<uint64_t>().status()}) {
    EXPECT_ERROR(kFailedPrecondition, "read-only", status);
  }
  EXPECT_EQ(Ints(view), (Values{2, 3}));
  EXPECT_OK(source.Fill(0));
}

TEST(Tensor, AnImplicitCopyIsReadOnlySoThatNoWriteIsLost) {
  const Tensor tensor = Iota({2, 3});
  const Tensor transposed = Must(tensor.Transpose(0, 1));
  EXPECT_EQ(Must(tensor.Contiguous()).data(), tensor.data());
  EXPECT_EQ(Must(transposed.Contiguous()).access(), Access::kReadOnly);
  EXPECT_EQ(Must(transposed.Reshape({6})).access(), Access::kReadOnly);
}

TEST(Tensor, AMaskSelectsFromTheLeadingDimensions) {
  const Tensor tensor = Must(Iota({2, 2, 2}).Transpose(0, 1));
  const Tensor mask =
      Must(Tensor::FromValues<bool>({false, true, false, true}, {2, 2}));
  const Tensor out = Must(Tensor::Zeros(kInt64, {2, 2}));
  ASSERT_OK(tensor.MaskedSelectInto(mask, out));
  EXPECT_EQ(Ints(out), (Values{4, 5, 6, 7}));
  EXPECT_EQ(Must(tensor.MaskedSelect(Must(Tensor::Zeros(kBool, {2})))).shape(),
            (Shape{0, 2, 2}));
  EXPECT_ERROR(kInvalidArgument, "bool[3]",
               tensor.MaskedSelect(Iota({3}, kBool)));
  EXPECT_ERROR(kInvalidArgument, "must be bool",
               tensor.MaskedSelect(Iota({2})));
}

TEST(Tensor, RowsMayLieInTheTensorThatIsWritten) {
  const Tensor order = Must(Tensor::FromValues<int64_t>({1, 2, 0}));
  const absl::Span<const int64_t> rows = Must(order.AsSpan<const int64_t>());
  ASSERT_OK(order.Scatter(rows, Iota({3})));
  EXPECT_EQ(Ints(order), (Values{2, 0, 1}));
  ASSERT_OK(
      Iota({3}, kInt64, 1000)
          .GatherInto(rows, Must(order.Index({Slice(kEnd, kBegin, -1)}))));
  EXPECT_EQ(Ints(order), (Values{1001, 1000, 1002}));
}

TEST(Tensor, ACastMayOverwriteItsOwnSource) {
  const Tensor tensor = Iota({3000}, kInt32);
  const Tensor floats = Must(tensor.ViewAs(kFloat32));
  ASSERT_OK(floats.WriteCast(Must(tensor.Index({Slice(kEnd, kBegin, -1)}))));
  Values expected(3000);
  std::iota(expected.rbegin(), expected.rend(), 0);
  EXPECT_EQ(Ints(floats), expected);
}

TEST(Tensor, PrintingShowsOnlyTheEdgesOfALargeTensor) {
  EXPECT_EQ(Iota({2, 2}, kFloat32).ToString(),
            "float32[2, 2]\n[[0, 1],\n [2, 3]]");
  EXPECT_EQ(Iota({}).ToString(), "int64[] 0");
  EXPECT_EQ(Iota({2, 0}).ToString(), "int64[2, 0]");
  EXPECT_LT(Must(Iota({}).Expand(Shape(40, 2))).ToString().size(), 5000U);
}

}  // namespace

}  // namespace tdict
