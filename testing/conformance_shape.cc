// A shape never changes under those who index it.
#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/testing/conformance.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

TEST_P(Conformance, ChildCannotDropTheBatchDimensionsOfItsParent) {
  const TensorDict dict = Sample();
  EXPECT_FALSE(Must(dict.GetDict("next")).SetBatchSize({}).ok());
  EXPECT_FALSE(Must(dict.GetDict("agents")).SetBatchSize({4}).ok());
  EXPECT_TRUE(Holds(dict.Gather({3}), {1, 3}, Range(9, 12)));
}

TEST_P(Conformance, ChildOfADictInMemoryKeepsItsBatchSize) {
  TensorDict child = Sample();
  const TensorDict parent = Dict({4, 3}, {{"child", child}});
  EXPECT_FALSE(child.SetBatchSize({4}).ok());
  EXPECT_TRUE(IsUnchanged(Must(parent.GetDict("child"))));
}

TEST_P(Conformance, ParentThatIsGoneRestrictsNothing) {
  const bool can_shorten = Sample().SetBatchSize({4}).ok();
  TensorDict orphan = Sample();
  Dict({4, 3}, {{"child", orphan}});
  EXPECT_EQ(orphan.SetBatchSize({4}).ok(), can_shorten);
}

TEST_P(Conformance, MemberKeepsItsBatchSizeWhileItIsJoined) {
  const bool can_shorten = Sample().SetBatchSize({4}).ok();
  TensorDict member = Sample();
  for (const bool stacked : {false, true}) {
    const TensorDict all = Must(stacked ? LazyStack({PlainSample(), member}, 0)
                                        : LazyConcat({PlainSample(), member}));
    EXPECT_FALSE(member.SetBatchSize({4}).ok());
    EXPECT_TRUE(IsUnchanged(member));
  }
  EXPECT_EQ(member.SetBatchSize({4}).ok(), can_shorten);
}

TEST_P(Conformance, NarrowerLeafInOneMemberIsAnErrorAndNotStrayBytes) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  const TempDir temp;
  for (const bool first : {false, true}) {
    TensorDict member = Sample();
    const TensorDict all = Must(first ? LazyConcat({member, PlainSample()})
                                      : LazyConcat({PlainSample(), member}));
    ASSERT_OK(member.Set("obs", Iota({4, 3, 1}, DType::kFloat32)));
    for (const absl::Status& status :
         {all.Get("obs").status(), all.Gather({0, 7}).status(),
          SaveDirectory(all, temp / "all")})
      EXPECT_THAT(status.message(), ::testing::HasSubstr("\"obs\""));
  }
}

TEST_P(Conformance, GatherIntoRebindsNothingInALockedDict) {
  const TensorDict dict = Make(
      Dict({2, 1}, {{"x", Iota({2, 1})},
                    {"tag", Must(NonTensor::PerElement({"a", "b"}, {2, 1}))}}));
  TensorDict out = Must(dict.Gather({0}));
  const Value before = Must(out.GetValue("tag"));
  out.Lock();
  EXPECT_ERROR(kFailedPrecondition, "locked", dict.GatherInto({1}, out));
  EXPECT_EQ(Must(out.GetValue("tag")), before);
  EXPECT_EQ(IntsAt(out, "x"), Range(0, 1));
}

}  // namespace

}  // namespace tdict
