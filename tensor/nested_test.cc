#include "tdict/tensor/nested.h"

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Values = std::vector<int64_t>;
using Rows = std::vector<Values>;

Tensor Table(const Values& values, const Shape& shape = {-1}) {
  return Must(Tensor::FromValues<int64_t>(values, shape));
}

Rows RowsOf(const absl::StatusOr<NestedTensor>& nested) {
  Rows rows;
  for (const Tensor& component : Must(Must(nested).Unbind()))
    rows.push_back(Ints(component));
  return rows;
}

// The parameter is the ragged axis, or none for the strided layout.
class EachLayout : public testing::TestWithParam<std::optional<int>> {
 protected:
  // Components that hold {0, 1}, {}, {2, 3, 4, 5} and {6, 7}.
  static NestedTensor Make() {
    return Must(NestedTensor::FromComponents(
        {Piece(1, 0), Piece(0, 0), Piece(2, 2), Piece(1, 6)}, GetParam()));
  }

  static Tensor Piece(int64_t length, int64_t start) {
    return Iota(GetParam() == 1 ? Shape{2, length} : Shape{length, 2},
                DType::kInt32, start);
  }
};

INSTANTIATE_TEST_SUITE_P(Nested, EachLayout,
                         testing::Values(std::nullopt, 0, 1));

TEST_P(EachLayout, ComponentsAreViewsWithTheirOwnShapes) {
  const NestedTensor nested = Make();
  EXPECT_EQ(nested.size(), 4);
  EXPECT_EQ(nested.numel(), 8);
  EXPECT_EQ(nested.ragged_axis(), GetParam());
  EXPECT_TRUE(nested.is_packed());
  EXPECT_EQ(Must(nested.Component(1)).shape(), Piece(0, 0).shape());
  ASSERT_OK(Must(nested.Component(-1)).Fill(9));
  EXPECT_EQ(RowsOf(nested), (Rows{{0, 1}, {}, {2, 3, 4, 5}, {9, 9}}));
  EXPECT_ERROR(kOutOfRange, "index 4", nested.Component(4));
}

TEST_P(EachLayout, SlicesOfAnyStepAreViews) {
  const NestedTensor nested = Make();
  EXPECT_EQ(RowsOf(nested.Index(Slice(1, -1))), (Rows{{}, {2, 3, 4, 5}}));
  EXPECT_EQ(RowsOf(nested.Index(Slice(3, 1, 2))), Rows{});
  const NestedTensor ends = Must(nested.Index(Slice(kEnd, kBegin, -3)));
  EXPECT_EQ(RowsOf(ends), (Rows{{6, 7}, {0, 1}}));
  EXPECT_FALSE(ends.is_packed());
  ASSERT_OK(ends.Fill(9));
  EXPECT_EQ(RowsOf(nested), (Rows{{9, 9}, {}, {2, 3, 4, 5}, {9, 9}}));
}

TEST_P(EachLayout, GatherCatAndCastGivePackedCopies) {
  const NestedTensor nested = Make();
  const NestedTensor gathered = Must(nested.Gather({-1, 1, 2, 3}));
  const NestedTensor joined =
      Must(Cat({Must(nested.Index(Slice(3, 4))),
                Must(nested.Index(Slice(2, kBegin, -2)))}));
  const NestedTensor cast =
      Must(Must(nested.Index(Slice(2, 4))).To(DType::kFloat16));
  ASSERT_OK(nested.Fill(0));
  EXPECT_EQ(RowsOf(gathered), (Rows{{6, 7}, {}, {2, 3, 4, 5}, {6, 7}}));
  EXPECT_EQ(RowsOf(joined), (Rows{{6, 7}, {2, 3, 4, 5}, {0, 1}}));
  EXPECT_EQ(RowsOf(cast), (Rows{{2, 3, 4, 5}, {6, 7}}));
  EXPECT_EQ(cast.dtype(), DType::kFloat16);
  EXPECT_TRUE(gathered.is_packed() && joined.is_packed() && cast.is_packed());
  EXPECT_EQ(RowsOf(nested.Gather({})), Rows{});
  EXPECT_ERROR(kOutOfRange, "index -5", nested.Gather({-5}));
}

TEST_P(EachLayout, PackingCopiesOnlyWhenThereAreGaps) {
  const NestedTensor nested = Make();
  const NestedTensor tail = Must(Must(nested.Index(Slice(2, 4))).Packed());
  EXPECT_TRUE(tail.values().storage().Is(nested.values().storage()));
  EXPECT_EQ(tail.values().numel(), 6);
  const NestedTensor copy = Must(Must(nested.Index(Slice(0, 4, 3))).Packed());
  EXPECT_EQ(RowsOf(copy), (Rows{{0, 1}, {6, 7}}));
  EXPECT_ERROR(kFailedPrecondition, "read-only", copy.Fill(0));
}

TEST_P(EachLayout, PaddingPutsEachComponentInACorner) {
  const NestedTensor nested = Must(Make().Index(Slice(1, 4)));
  const Tensor padded = Must(nested.ToPadded(9));
  EXPECT_EQ(padded.shape(), (Shape{3, 2, 2}));
  EXPECT_EQ(Ints(padded), GetParam() == 1
                              ? (Values{9, 9, 9, 9, 2, 3, 4, 5, 6, 9, 7, 9})
                              : (Values{9, 9, 9, 9, 2, 3, 4, 5, 6, 7, 9, 9}));
  EXPECT_EQ(RowsOf(NestedTensor::FromPadded(padded, Must(nested.Shapes()),
                                            GetParam())),
            (Rows{{}, {2, 3, 4, 5}, {6, 7}}));
  EXPECT_ERROR(kOutOfRange, "length 3",
               NestedTensor::FromPadded(
                   padded, Table({2, 2, 2, 2, 3, 2}, {3, 2}), GetParam()));
}

TEST_P(EachLayout, WriteChecksEveryComponentFirstAndAllowsOverlap) {
  const NestedTensor nested = Make();
  const NestedTensor ends = Must(nested.Index(Slice(0, 4, 3)));
  EXPECT_ERROR(kInvalidArgument, "component 1",
               ends.Write(Must(nested.Gather({3, 2}))));
  EXPECT_ERROR(kFailedPrecondition, "read-only", ends.AsReadOnly().Write(ends));
  ASSERT_OK(ends.Write(Must(ends.Index(Slice(kEnd, kBegin, -1)))));
  EXPECT_EQ(RowsOf(nested), (Rows{{6, 7}, {}, {2, 3, 4, 5}, {0, 1}}));
}

TEST(Nested, JaggedLengthsLeaveHoles) {
  const NestedTensor nested =
      Must(NestedTensor::Jagged(Iota({6}), Table({0, 3, 6}), 0, Table({2, 1})));
  EXPECT_EQ(RowsOf(nested), (Rows{{0, 1}, {3}}));
  EXPECT_EQ(nested.numel(), 3);
  ASSERT_OK(nested.Fill(9));
  EXPECT_EQ(Ints(nested.values()), (Values{9, 9, 2, 9, 4, 5}));
  EXPECT_EQ(nested.ToString(), "jagged int64[2, *]");
}

TEST(Nested, StridedComponentsMayDifferInEveryDimensionOverStridedValues) {
  const Tensor values = Must(Iota({12}).Index({Slice(kEnd, kBegin, -2)}));
  const NestedTensor nested =
      Must(NestedTensor::Strided(values, Table({1, 2, 4, 1}, {2, 2})));
  EXPECT_EQ(RowsOf(nested.Clone()), (Rows{{11, 9}, {7, 5, 3, 1}}));
  EXPECT_EQ(Must(nested.ToPadded()).shape(), (Shape{2, 4, 2}));
}

TEST(Nested, ChangingATableAfterwardsCannotMoveAComponent) {
  const Tensor offsets = Table({0, 1, 3});
  const NestedTensor nested = Must(NestedTensor::Jagged(Iota({3}), offsets, 0));
  ASSERT_OK(offsets.Fill(1000));
  EXPECT_EQ(RowsOf(nested), (Rows{{0}, {1, 2}}));
}

TEST(Nested, ValuesAreCountedPastThirtyTwoBits) {
  EXPECT_EQ(Must(NestedTensor::CountValues(Table({1 << 30, 4, 5, 1}, {2, 2}))),
            (int64_t{1} << 32) + 5);
}

TEST(Nested, ABadLayoutNamesItsCause) {
  const Tensor values = Iota({4});
  EXPECT_ERROR(kOutOfRange, "offset 5",
               NestedTensor::Jagged(values, Table({0, 5}), 0));
  EXPECT_ERROR(kOutOfRange, "length -2",
               NestedTensor::Jagged(values, Table({3, 1}), 0));
  EXPECT_ERROR(kOutOfRange, "ragged axis",
               NestedTensor::Jagged(values, Table({0}), 1));
  EXPECT_ERROR(kInvalidArgument, "one offset",
               NestedTensor::Jagged(values, Table({}), 0));
  EXPECT_ERROR(kInvalidArgument, "need 1 lengths",
               NestedTensor::Jagged(values, Table({0, 4}), 0, Table({1, 1})));
  EXPECT_ERROR(kInvalidArgument, "integers",
               NestedTensor::Jagged(values, Iota({2}, DType::kFloat32), 0));
  EXPECT_ERROR(kOutOfRange, "component 1",
               NestedTensor::Strided(values, Table({2, 3}, {2, 1})));
  EXPECT_ERROR(kInvalidArgument, "negative",
               NestedTensor::Strided(values, Table({-1, -1}, {1, 2})));
  EXPECT_ERROR(kInvalidArgument, "component 1 is int64[2, 3]",
               NestedTensor::FromComponents({Iota({1, 2}), Iota({2, 3})}, 0));
  EXPECT_ERROR(kInvalidArgument, "cannot join",
               Cat({Must(NestedTensor::FromComponents({values})),
                    Must(NestedTensor::FromComponents({values}, 0))}));
}

}  // namespace

}  // namespace tdict
