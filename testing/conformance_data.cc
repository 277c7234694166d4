// Views, copies, writes, and the operations over all leaves.
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/conformance.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

TEST_P(Conformance, IndexSelectsBatchElements) {
  const TensorDict dict = Sample();
  EXPECT_TRUE(Holds(dict.Index({-1}), {3}, {9, 10, 11}));
  EXPECT_TRUE(Holds(dict.Index({1, 2}), {}, {5}));
  EXPECT_TRUE(Holds(dict.Index({kEllipsis, 1}), {4}, {1, 4, 7, 10}));
  EXPECT_TRUE(
      Holds(dict.Index({Slice(kEnd, kBegin, -2), kNewAxis, Slice(1, 3)}),
            {2, 1, 2}, {10, 11, 4, 5}));
  EXPECT_TRUE(Holds(Must(dict.Index({Slice(2, kEnd)})).Index({Slice(0, 1)}),
                    {1, 3}, {6, 7, 8}));
  EXPECT_TRUE(Holds(dict.Index({Slice(2, 2)}), {0, 3}, {}));
  EXPECT_ERROR(kOutOfRange, "3", dict.Index({0, 3}));
  EXPECT_FALSE(dict.Index({0, 0, 0}).ok());
}

TEST_P(Conformance, BatchDimensionsMoveInEveryLeafAndChild) {
  const TensorDict dict = Sample();
  const Numbers transposed = {0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11};
  EXPECT_TRUE(Holds(dict.Transpose(0, -1), {3, 4}, transposed));
  EXPECT_TRUE(Holds(dict.Permute({1, 0}), {3, 4}, transposed));
  EXPECT_TRUE(Holds(dict.Unsqueeze(-1), {4, 3, 1}, Range(0, 12)));
  EXPECT_TRUE(
      Holds(Must(dict.Index({Slice(1, 2), Slice(2, 3)})).Squeeze(), {}, {5}));
  EXPECT_TRUE(
      Holds(Must(dict.Index({Slice(1, 2), Slice(2, 3)})).Squeeze(0), {1}, {5}));
  EXPECT_FALSE(dict.Permute({0, 0}).ok());
  EXPECT_FALSE(dict.Transpose(0, 2).ok());
}

TEST_P(Conformance, ExpandedElementsRepeatAndCannotBeWritten) {
  const TensorDict dict = Sample();
  const TensorDict expanded =
      Must(Must(dict.Index({Slice(1, 2)})).Expand({2, -1}));
  EXPECT_TRUE(Holds(expanded, {2, 3}, {3, 4, 5, 3, 4, 5}));
  EXPECT_FALSE(expanded.Write(Elements({2, 3}, Range(20, 26))).ok());
  EXPECT_FALSE(dict.Expand({4, 6}).ok());
  EXPECT_TRUE(IsUnchanged(dict));
}

TEST_P(Conformance, ReshapeKeepsRowMajorOrderAndLosesNoWrite) {
  const TensorDict dict = Sample();
  EXPECT_TRUE(Holds(dict.Reshape({2, -1}), {2, 6}, Range(0, 12)));
  EXPECT_FALSE(dict.Reshape({5}).ok());
  const TensorDict transposed = Must(dict.Transpose(0, 1));
  EXPECT_FALSE(transposed.View({12}).ok());
  const TensorDict copy = Must(transposed.Reshape({12}));
  EXPECT_TRUE(Holds(copy, {12}, {0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11}));
  EXPECT_ERROR(kFailedPrecondition, "read-only", Fill(copy, 0));
}

TEST_P(Conformance, PiecesAreViewsThatCoverTheDict) {
  const TensorDict dict = Sample();
  const std::vector<TensorDict> columns = Must(dict.Unbind(1));
  ASSERT_EQ(columns.size(), 3U);
  EXPECT_TRUE(Holds(columns[2], {4}, {2, 5, 8, 11}));
  const std::vector<TensorDict> split = Must(dict.Split(3));
  ASSERT_EQ(split.size(), 2U);
  EXPECT_TRUE(Holds(split[1], {1, 3}, {9, 10, 11}));
  EXPECT_TRUE(
      Holds(Must(dict.SplitWithSizes({1, 3})).at(1), {3, 3}, Range(3, 12)));
  EXPECT_TRUE(Holds(Must(dict.Chunk(2, 1)).at(1), {4, 1}, {2, 5, 8, 11}));
  EXPECT_FALSE(dict.SplitWithSizes({1, 2}).ok());
  if (GetParam().read_only) return;
  ASSERT_OK(split[1].Write(Elements({1, 3}, {20, 21, 22})));
  EXPECT_TRUE(Holds(columns[2], {4}, {2, 5, 8, 22}));
}

TEST_P(Conformance, GatherCopiesRowsInTheGivenOrder) {
  const TensorDict dict = Sample();
  const TensorDict batch = Must(dict.Gather({3, 1, 1, -4}));
  EXPECT_TRUE(Holds(batch, {4, 3}, {9, 10, 11, 3, 4, 5, 3, 4, 5, 0, 1, 2}));
  EXPECT_TRUE(
      Holds(dict.Gather({2, 0}, -1), {4, 2}, {2, 0, 5, 3, 8, 6, 11, 9}));
  EXPECT_TRUE(Holds(dict.Gather({}), {0, 3}, {}));
  EXPECT_ERROR(kOutOfRange, "4", dict.Gather({0, 4}));
  ASSERT_OK(Must(batch.GetTensor("obs")).Fill(9));
  EXPECT_TRUE(IsUnchanged(dict));
}

TEST_P(Conformance, GatherIntoFillsTheLeavesThatAreThere) {
  const TensorDict dict = Sample();
  TensorDict out = Elements({2, 3}, Range(20, 26));
  const Tensor reward = Must(out.GetTensor("reward"));
  ASSERT_OK(dict.GatherInto({2, 0}, out));
  EXPECT_TRUE(Holds(out, {2, 3}, {6, 7, 8, 0, 1, 2}));
  EXPECT_EQ(Ints(reward), Numbers({106, 107, 108, 100, 101, 102}));

  EXPECT_FALSE(dict.GatherInto({1}, out).ok());
  ASSERT_OK(out.Set({"agents", "id"}, Iota({2, 3, 2}, DType::kInt8)));
  EXPECT_ERROR(kInvalidArgument, "id", dict.GatherInto({1, 1}, out));
  EXPECT_EQ(Ints(reward), Numbers({106, 107, 108, 100, 101, 102}));
}

TEST_P(Conformance, MaskSelectsOverLeadingBatchDimensions) {
  const TensorDict dict = Sample();
  const Tensor cells = Mask({0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0}, {4, 3});
  EXPECT_TRUE(Holds(dict.MaskedSelect(Mask({0, 1, 0, 1})), {2, 3},
                    {3, 4, 5, 9, 10, 11}));
  EXPECT_TRUE(Holds(dict.MaskedSelect(cells), {3}, {1, 6, 8}));
  TensorDict out = Elements({3}, {20, 21, 22});
  ASSERT_OK(dict.MaskedSelectInto(cells, out));
  EXPECT_TRUE(Holds(out, {3}, {1, 6, 8}));
  EXPECT_ERROR(kInvalidArgument, "", dict.MaskedSelect(Mask({0, 1, 0})));
  EXPECT_ERROR(kInvalidArgument, "bool", dict.MaskedSelect(Iota({4})));
}

TEST_P(Conformance, StackAndCatJoinEveryLeaf) {
  const TensorDict dict = Sample();
  const TensorDict last = Must(dict.Index({3}));
  const TensorDict other = Elements({3}, {20, 21, 22});
  EXPECT_TRUE(Holds(Stack({last, other}), {2, 3}, {9, 10, 11, 20, 21, 22}));
  EXPECT_TRUE(Holds(Stack({other, last}, -1), {3, 2}, {20, 9, 21, 10, 22, 11}));
  EXPECT_TRUE(
      Holds(Cat({dict, Elements({1, 3}, {12, 13, 14})}), {5, 3}, Range(0, 15)));
  EXPECT_ERROR(kInvalidArgument, "", Stack({dict, last}));
  EXPECT_FALSE(Stack({last, Must(other.Exclude({"reward"}))}).ok());
  EXPECT_FALSE(Stack({Must(other.Exclude({"reward"})), last}).ok());
}

TEST_P(Conformance, NumberIsWrittenInTheDTypeOfItsLeafOrRefused) {
  const TensorDict dict = Sample();
  EXPECT_ERROR(kOutOfRange, "obs", dict.Write({"next", "obs"}, 1e10));
  EXPECT_ERROR(kInvalidArgument, "a dict", dict.Write("next", 1));
  const absl::Status status = dict.WriteAt("reward", {Slice(1, kEnd)}, 7.0);
  if (GetParam().read_only) {
    EXPECT_ERROR(kFailedPrecondition, "read-only", status);
    EXPECT_TRUE(IsUnchanged(dict));
    return;
  }
  ASSERT_OK(status);
  EXPECT_EQ(IntsAt(dict, "reward"),
            Numbers({100, 101, 102, 7, 7, 7, 7, 7, 7, 7, 7, 7}));
  ASSERT_OK(dict.Write({"next", "obs"}, true));
  EXPECT_EQ(IntsAt(dict, {"next", "obs"}), Numbers(24, 1));
}

TEST_P(Conformance, SpanOutlivesItsDictAndLosesNoWrite) {
  const OwningSpan<const int64_t> reward =
      Must(Sample().GetSpan<const int64_t>("reward"));
  EXPECT_EQ(Numbers(reward.begin(), reward.end()), Range(100, 112));

  const TensorDict dict = Sample();
  EXPECT_ERROR(kInvalidArgument, "reward", dict.GetSpan<const float>("reward"));
  if (const auto span = dict.GetSpan<int64_t>("reward"); span.ok()) {
    (*span)[1] = 7;
    EXPECT_EQ(IntsAt(dict, "reward")[1], 7);
  } else {
    EXPECT_ERROR(kFailedPrecondition, "reward", span);
  }
}

TEST_P(Conformance, GatherTakesATensorOfIndices) {
  EXPECT_TRUE(Holds(Sample().Gather(Iota({2}, DType::kInt8, -1), 1), {4, 2},
                    {2, 0, 5, 3, 8, 6, 11, 9}));
}

TEST_P(Conformance, LoopVisitsEachEntryOfOneLevelInOrder) {
  std::string seen;
  for (const auto& [key, entry] : Sample())
    seen +=
        key.names()[0] + (Must(entry).kind() == EntryKind::kDict ? "/ " : " ");
  EXPECT_EQ(seen, "obs reward next/ agents/ ");
}

TEST_P(Conformance, WriteAtBroadcastsItsSource) {
  if (GetParam().read_only) GTEST_SKIP();
  const TensorDict dict = Sample();
  ASSERT_OK(dict.WriteAt({1}, Elements({3}, {20, 21, 22})));
  ASSERT_OK(dict.WriteAt({Slice(2, 4), 0}, Elements({}, {30})));
  EXPECT_TRUE(Holds(dict, {4, 3}, {0, 1, 2, 20, 21, 22, 30, 7, 8, 30, 10, 11}));
}

TEST_P(Conformance, WriteLeavesOtherKeysAlone) {
  if (GetParam().read_only) GTEST_SKIP();
  const TensorDict dict = Sample();
  ASSERT_OK(dict.Write(Dict({4, 3}, {{"reward", Iota({4, 3})}})));
  EXPECT_EQ(IntsAt(dict, "reward"), Range(0, 12));
  EXPECT_EQ(IntsAt(dict, {"next", "obs"}), Range(200, 224));
}

TEST_P(Conformance, WriteOfOneLeafCanIndexItsOwnDimensions) {
  if (GetParam().read_only) GTEST_SKIP();
  const TensorDict dict = Sample();
  ASSERT_OK(
      dict.WriteAt({"next", "obs"}, {0, Slice(), 1}, Iota({3}, DType::kInt32)));
  EXPECT_EQ(IntsAt(dict.Index({0}), {"next", "obs"}),
            Numbers({200, 0, 202, 1, 204, 2}));
  ASSERT_OK(dict.Write("reward", Iota({3})));
  EXPECT_EQ(IntsAt(dict, "reward"),
            Numbers({0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2}));
  EXPECT_ERROR(kInvalidArgument, "float32",
               dict.Write("reward", Iota({4, 3}, DType::kFloat32)));
  EXPECT_ERROR(kNotFound, "absent", dict.Write("absent", Iota({4, 3})));
}

TEST_P(Conformance, LastOfEqualRowsWinsAScatter) {
  if (GetParam().read_only) GTEST_SKIP();
  const TensorDict dict = Sample();
  ASSERT_OK(dict.Scatter({3, 0, -1}, Elements({3, 3}, Range(20, 29))));
  ASSERT_OK(dict.Scatter({1}, Elements({4, 1}, Range(40, 44)), 1));
  EXPECT_TRUE(
      Holds(dict, {4, 3}, {23, 40, 25, 3, 41, 5, 6, 42, 8, 26, 43, 28}));
}

TEST_P(Conformance, SourceOfAWriteMayOverlapItsTarget) {
  if (GetParam().read_only) GTEST_SKIP();
  const TensorDict dict = Sample();
  ASSERT_OK(dict.WriteAt({Slice(1, 4)}, Must(dict.Index({Slice(0, 3)}))));
  EXPECT_TRUE(Holds(dict, {4, 3}, {0, 1, 2, 0, 1, 2, 3, 4, 5, 6, 7, 8}));
  ASSERT_OK(dict.Write(Must(dict.Index({Slice(), Slice(kEnd, kBegin, -1)}))));
  EXPECT_TRUE(Holds(dict, {4, 3}, {2, 1, 0, 2, 1, 0, 5, 4, 3, 8, 7, 6}));
}

TEST_P(Conformance, SourceOfAWriteMaySwapTwoChildrenOfItsTarget) {
  if (GetParam().read_only) GTEST_SKIP();
  const TensorDict dict =
      Make(Dict({2, 2}, {{{"a", "x"}, Iota({2, 2})},
                         {{"b", "x"}, Iota({2, 2}, DType::kInt64, 4)}}));
  const TensorDict swapped = Dict(
      {2, 2}, {{"a", Must(dict.GetDict("b"))}, {"b", Must(dict.GetDict("a"))}});
  ASSERT_OK(dict.Write(swapped));
  EXPECT_EQ(IntsAt(dict, {"a", "x"}), Range(4, 8));
  EXPECT_EQ(IntsAt(dict, {"b", "x"}), Range(0, 4));
  ASSERT_OK(dict.Scatter({1}, Must(swapped.Index({Slice(1, 2)}))));
  ASSERT_OK(dict.WriteAt({0}, Must(swapped.Index({0}))));
  EXPECT_EQ(IntsAt(dict, {"a", "x"}), Range(0, 4));
  EXPECT_EQ(IntsAt(dict, {"b", "x"}), Range(4, 8));
}

TEST_P(Conformance, WriteChecksEveryLeafBeforeItChangesAny) {
  if (GetParam().read_only) GTEST_SKIP();
  const TensorDict dict = Sample();
  const std::vector<std::pair<Key, Entry>> faults = {
      {{"agents", "id"}, Iota({4, 3, 2}, DType::kInt32)},
      {{"agents", "id"}, Iota({4, 3, 2, 5})},
      {{"agents", "id"}, Value("text")},
      {{"agents", "id"}, Dict({4, 3, 2})},
      {{"agents", "absent"}, Iota({4, 3, 2})},
  };
  for (const auto& [key, entry] : faults) {
    TensorDict source = Elements({4, 3}, Range(20, 32));
    Must(source.Set(key, entry));
    for (const absl::Status& status :
         {dict.Write(source), dict.WriteAt({2}, Must(source.Index({0}))),
          dict.Scatter({3, 2, 1, 0}, source)}) {
      EXPECT_THAT(std::string(status.message()),
                  ::testing::HasSubstr(key.names()[1]));
    }
    EXPECT_TRUE(IsUnchanged(dict));
  }
  EXPECT_ERROR(kOutOfRange, "4",
               dict.Scatter({0, 4}, Elements({2, 3}, Range(20, 26))));
  EXPECT_ERROR(kInvalidArgument, "",
               dict.Write(Elements({4, 2}, Range(20, 28))));
  // The first leaf, a float32, could hold it.
  EXPECT_FALSE(Fill(dict, int64_t{1} << 40).ok());
  EXPECT_FALSE(MaskedFill(dict, Mask({1, 0, 0, 1}), int64_t{1} << 40).ok());
  EXPECT_TRUE(IsUnchanged(dict));
}

TEST_P(Conformance, FillReachesEveryTensorAtOrBelowItsKey) {
  if (GetParam().read_only) GTEST_SKIP();
  const TensorDict dict = Sample();
  ASSERT_OK(Fill(dict, 1));
  ASSERT_OK(Fill(dict, "next", 2));
  ASSERT_OK(Fill(dict, "reward", 3));
  ASSERT_OK(Fill(Must(dict.Index({0, 0})), 4));
  EXPECT_EQ(IntsAt(dict.Index({0}), {"agents", "id"}),
            Numbers({4, 4, 1, 1, 1, 1}));
  EXPECT_EQ(IntsAt(dict.Index({0}), {"next", "obs"}),
            Numbers({4, 4, 2, 2, 2, 2}));
  EXPECT_EQ(IntsAt(dict.Index({0}), "reward"), Numbers({4, 3, 3}));
  EXPECT_ERROR(kNotFound, "absent", Fill(dict, "absent", 0));
}

TEST_P(Conformance, MaskedFillWritesWholeBatchElements) {
  if (GetParam().read_only) GTEST_SKIP();
  const TensorDict dict = Sample();
  ASSERT_OK(MaskedFill(dict, Mask({0, 1, 0, 0}), -1));
  ASSERT_OK(
      MaskedFill(dict, Mask({0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}, {4, 3}), -2));
  EXPECT_EQ(IntsAt(dict, "reward"),
            Numbers({100, -2, 102, -1, -1, -1, 106, 107, 108, 109, 110, -2}));
  EXPECT_EQ(IntsAt(dict.Index({0}), {"agents", "id"}),
            Numbers({300, 301, -2, -2, 304, 305}));
}

TEST_P(Conformance, WhereChoosesWholeBatchElements) {
  EXPECT_TRUE(Holds(
      Where(Mask({1, 0, 0, 1}), Sample(), Elements({4, 3}, Range(20, 32))),
      {4, 3}, {0, 1, 2, 23, 24, 25, 26, 27, 28, 9, 10, 11}));
}

TEST_P(Conformance, ApplyReplacesEachTensorOnAnyThread) {
  const TensorDict dict = Sample();
  for (const bool threaded : {false, true}) {
    const auto is_seven = [](const Key&, const Tensor& tensor) {
      return Compare(tensor, Comparison::kEqual, 7);
    };
    const TensorDict sevens =
        Must(Apply(dict, is_seven, {.threaded = threaded}));
    EXPECT_EQ(IntsAt(sevens.Index({1}), "obs"), Numbers({0, 1, 0, 0, 0, 0}));
    EXPECT_EQ(IntsAt(sevens, {"next", "obs"}), Numbers(24, 0));
    const auto refuse = [](const Key& key,
                           const Tensor& tensor) -> absl::StatusOr<Tensor> {
      if (key == Key{"next", "obs"}) return absl::AbortedError("not this one");
      return tensor;
    };
    EXPECT_ERROR(kAborted, "not this one",
                 Apply(dict, refuse, {.threaded = threaded}));
  }
}

TEST_P(Conformance, CastAndZerosAndEmptyStructureKeepTheTree) {
  const TensorDict dict = Sample();
  const TensorDict bytes = Must(Cast(dict, DType::kUInt8));
  EXPECT_EQ(Must(bytes.Describe("obs")).dtype, DType::kUInt8);
  EXPECT_EQ(IntsAt(bytes, {"agents", "id"}), Range(300 - 256, 324 - 256));
  const TensorDict zeros = Must(ZerosLike(dict));
  EXPECT_EQ(IntsAt(zeros, {"next", "obs"}), Numbers(24, 0));
  ASSERT_OK(zeros.Write(dict));
  EXPECT_TRUE(IsUnchanged(zeros));
  EXPECT_EQ(KeysOf(EmptyStructure(dict)), "next agents");
}

TEST_P(Conformance, ComparesLeafByLeaf) {
  const TensorDict dict = Sample();
  const TensorDict fives = Elements({4, 3}, Numbers(12, 5));
  const TensorDict less = Must(Compare(dict, Comparison::kLess, fives));
  const TensorDict large = Must(Compare(dict, Comparison::kGreaterEqual, 103));
  EXPECT_EQ(IntsAt(less, "reward"),
            Numbers({1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(IntsAt(large, "obs"), Numbers(24, 0));
  EXPECT_EQ(IntsAt(Logical(less, Logic::kAnd, large), "reward"),
            Numbers({0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(IntsAt(Logical(dict, Logic::kXor, large), "reward"),
            Numbers({1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(IntsAt(Must(LogicalNot(dict)).Index({0, 0}), "obs"),
            Numbers({1, 0}));
  EXPECT_FALSE(
      Compare(dict, Comparison::kEqual, Must(fives.Exclude({"reward"}))).ok());
  EXPECT_FALSE(
      Compare(Must(dict.Exclude({"reward"})), Comparison::kEqual, fives).ok());
}

TEST_P(Conformance, AllAndAnyLookAtEveryElement) {
  const TensorDict dict = Sample();
  EXPECT_FALSE(Must(All(dict)));
  EXPECT_TRUE(Must(All(Must(dict.Index({Slice(1, 4)})))));
  if (GetParam().read_only) return;
  ASSERT_OK(Fill(dict, 0));
  EXPECT_FALSE(Must(Any(dict)));
  ASSERT_OK(
      dict.WriteAt({"agents", "id"}, {3, 2, 1}, Iota({}, DType::kInt64, 1)));
  EXPECT_TRUE(Must(Any(dict)));
}

TEST_P(Conformance, ReducesAlongBatchDimensionsOrToOneElement) {
  const TensorDict dict = Sample();
  EXPECT_EQ(IntsAt(Reduce(dict, Reduction::kSum), "obs"), Numbers({276}));
  EXPECT_EQ(IntsAt(Reduce(dict, Reduction::kMin), {"agents", "id"}),
            Numbers({300}));
  EXPECT_TRUE(Holds(Reduce(dict, Reduction::kMax, {.dims = std::vector{0}}),
                    {3}, {9, 10, 11}));
  EXPECT_TRUE(Holds(Reduce(dict, Reduction::kMin,
                           {.dims = std::vector{-1}, .keep_dims = true}),
                    {4, 1}, {0, 3, 6, 9}));
  EXPECT_EQ(IntsAt(Reduce(dict, Reduction::kMean, {.dims = std::vector{1}}),
                   "reward"),
            Numbers({101, 104, 107, 110}));
  EXPECT_FALSE(Reduce(dict, Reduction::kSum, {.dims = std::vector{2}}).ok());
}

TEST_P(Conformance, IdenticalSeesOneElementOrKeyThatDiffers) {
  const TensorDict dict = Sample();
  const TensorDict plain = PlainSample();
  EXPECT_TRUE(Must(Identical(dict, plain)));
  EXPECT_TRUE(Must(Identical(plain, dict)));
  EXPECT_FALSE(Must(Identical(Must(dict.Exclude({"reward"})), plain)));
  ASSERT_OK(plain.WriteAt({"agents", "id"}, {3, 2, 1}, Iota({})));
  EXPECT_FALSE(Must(Identical(dict, plain)));
}

}  // namespace

}  // namespace tdict
