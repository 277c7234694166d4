// Members that differ. Those that are alike are in //testing:conformance.

#include "tdict/tensordict/lazy_stack.h"

#include <optional>

#include "gtest/gtest.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;

class LazyStackTest : public ::testing::Test {
 protected:
  TensorDict first_ = Dict(
      {2}, {{"x", Iota({2})}, {"ragged", Iota({2, 1})}, {"own", Iota({2})}});
  TensorDict second_ = Dict({2}, {{"ragged", Iota({2, 2}, DType::kInt64, 20)},
                                  {"x", Iota({2}, DType::kInt64, 10)}});
  TensorDict stack_ = Must(LazyStack({first_, second_}));
};

TEST_F(LazyStackTest, NeedsMembersOfOneBatchSize) {
  EXPECT_FALSE(LazyStack({}).ok());
  EXPECT_ERROR(kInvalidArgument, "[3]", LazyStack({first_, Dict({3})}));
  EXPECT_FALSE(LazyStack({first_}, 2).ok());
  EXPECT_EQ(StackDim(Must(LazyStack({first_}, -1))), 1);
  EXPECT_EQ(StackDim(first_), std::nullopt);
}

TEST_F(LazyStackTest, HasTheKeysThatEveryMemberHasNow) {
  EXPECT_EQ(KeysOf(stack_), "x ragged");
  EXPECT_ERROR(kNotFound, "own", stack_.Get("own"));
  ASSERT_OK(second_.Set("own", Iota({2})));
  EXPECT_EQ(KeysOf(stack_), "x ragged own");
}

TEST_F(LazyStackTest, IntegerIndexGivesTheMemberItself) {
  EXPECT_TRUE(Must(stack_.Index({0})).Is(first_));
  EXPECT_TRUE(Must(stack_.Unbind())[1].Is(second_));
  EXPECT_TRUE(Must(Must(LazyStack({first_, second_}, 1)).Index({Slice(), -1}))
                  .Is(second_));
}

TEST_F(LazyStackTest, UnlikeShapesGiveANestedTensor) {
  EXPECT_EQ(Must(stack_.Describe("ragged")).shape, Shape({2, 2, -1}));
  const NestedTensor nested = Must(stack_.GetNested("ragged"));
  EXPECT_EQ(Ints(Must(nested.Component(1))), Range(20, 24));
  EXPECT_FALSE(nested.Fill(0).ok());
  EXPECT_ERROR(kFailedPrecondition, "ragged",
               Must(LazyStack({first_, second_}, 1)).Get("ragged"));
}

TEST_F(LazyStackTest, UnlikeDtypesCannotBeReadAsOneLeaf) {
  ASSERT_OK(second_.Set("x", Iota({2}, DType::kInt8)));
  EXPECT_ERROR(kFailedPrecondition, "dtype", stack_.Get("x"));
}

TEST_F(LazyStackTest, ChildrenMayDifferInBatchSize) {
  ASSERT_OK(first_.Set("agents", Dict({2, 3})));
  ASSERT_OK(second_.Set("agents", Dict({2, 5})));
  EXPECT_EQ(KeysOf(stack_), "x ragged agents");
  ASSERT_OK(stack_.SetNames({"env", "time"}));
  EXPECT_EQ(Must(second_.GetDict("agents")).names(),
            DimNames({"time", std::nullopt}));
}

TEST_F(LazyStackTest, StackDimensionFollowsViews) {
  EXPECT_EQ(StackDim(Must(stack_.Transpose(0, 1))), 1);
  EXPECT_EQ(StackDim(Must(stack_.Unsqueeze(0))), 1);
  EXPECT_THAT(
      IntsAt(Must(stack_.Index({Slice(kEnd, kBegin, -1), 1})).Index({1}),
             "own"),
      ElementsAre(1));
}

TEST_F(LazyStackTest, ChangesReachTheMembers) {
  ASSERT_OK(stack_.Set("y", Iota({2, 2})));
  ASSERT_OK(stack_.WriteAt("x", {Slice(), 0}, Iota({2}, DType::kInt64, 7)));
  ASSERT_OK(stack_.Rename("x", "z"));
  ASSERT_OK(stack_.Delete("ragged"));
  EXPECT_EQ(KeysOf(second_), "z y");
  EXPECT_THAT(IntsAt(second_, "y"), ElementsAre(2, 3));
  EXPECT_THAT(IntsAt(second_, "z"), ElementsAre(8, 11));
}

TEST_F(LazyStackTest, RenameNeverOverwritesTheKeyOfOneMember) {
  EXPECT_ERROR(kAlreadyExists, "own", stack_.Rename("x", "own"));
  EXPECT_EQ(KeysOf(second_), "ragged x");
}

TEST_F(LazyStackTest, OneMemberThatRefusesStopsAChangeToAll) {
  second_.Lock();
  EXPECT_ERROR(kFailedPrecondition, "locked", stack_.Set("y", Iota({2, 2})));
  EXPECT_FALSE(first_.Contains("y"));
  EXPECT_ERROR(
      kNotFound, "own",
      stack_.Write(Dict({2, 2}, {{"own", Iota({2, 2}, DType::kInt64, 5)}})));
  EXPECT_THAT(IntsAt(first_, "own"), ElementsAre(0, 1));
}

TEST_F(LazyStackTest, CopiesKeepWhatOnlyOneMemberHas) {
  const TensorDict clone = Must(stack_.Clone());
  const TensorDict gathered = Must(stack_.Gather({1, 0, 0}));
  ASSERT_OK(Must(first_.GetTensor("own")).Fill(9));
  EXPECT_THAT(IntsAt(clone.Index({0}), "own"), ElementsAre(0, 1));
  EXPECT_THAT(IntsAt(gathered.Index({2}), "own"), ElementsAre(0, 1));
  ASSERT_OK(stack_.Write(clone));
  EXPECT_THAT(IntsAt(first_, "own"), ElementsAre(0, 1));
}

TEST_F(LazyStackTest, OnlyLikeMembersMaterialize) {
  EXPECT_FALSE(stack_.Materialize().ok());
  const TensorDict dense = Must(Must(stack_.Select({"x"})).Materialize());
  EXPECT_EQ(StackDim(dense), std::nullopt);
  EXPECT_THAT(IntsAt(dense, "x"), ElementsAre(0, 1, 10, 11));
}

TEST_F(LazyStackTest, StacksNestAndCanBeChildren) {
  const TensorDict parent = Dict(
      {2}, {{"stacks", Must(LazyStack({stack_, Must(stack_.Clone())}, 1))}});
  ASSERT_OK(
      parent.WriteAt({"stacks", "x"}, {1, 0}, Iota({2}, DType::kInt64, 30)));
  EXPECT_THAT(IntsAt(parent, {"stacks", "x"}),
              ElementsAre(0, 1, 0, 1, 30, 31, 10, 11));
  EXPECT_THAT(IntsAt(second_, "x"), ElementsAre(30, 31));
}

TEST_F(LazyStackTest, MemberCannotHoldItsOwnStack) {
  TensorDict member;
  TensorDict stack = Must(LazyStack({member}));
  EXPECT_ERROR(kInvalidArgument, "itself", member.Set("stack", stack));
  EXPECT_ERROR(kInvalidArgument, "itself",
               stack.Set("again", Must(LazyStack({member}))));
}

TEST_F(LazyStackTest, MemberKeepsItsBatchSizeWhileTheStackLasts) {
  EXPECT_ERROR(kFailedPrecondition, "member", first_.SetBatchSize({}));
  stack_ = TensorDict();
  EXPECT_OK(first_.SetBatchSize({}));
}

TEST_F(LazyStackTest, SourceOfAWriteMayBeWhatTheMembersView) {
  const TensorDict dense = Dict({3}, {{{"next", "x"}, Iota({3})}});
  ASSERT_OK(Must(LazyStack(Must(dense.Unbind())))
                .Write(Must(dense.Index({Slice(kEnd, kBegin, -1)}))));
  EXPECT_THAT(IntsAt(dense, {"next", "x"}), ElementsAre(2, 1, 0));
}

}  // namespace
}  // namespace tdict
