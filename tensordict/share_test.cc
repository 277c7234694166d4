#include "tdict/tensordict/share.h"

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;

TEST(ShareTest, AllLeavesLieAlignedInOneRegion) {
  const TensorDict dict =
      Dict({3}, {{"a", Iota({3}, DType::kUInt8)},
                 {{"next", "b"}, Must(Iota({2, 3}).Transpose(0, 1))},
                 {"empty", Iota({3, 0})}});
  const TensorDict shared = Must(Share(dict));
  EXPECT_FALSE(IsShared(dict));
  EXPECT_TRUE(IsShared(shared));
  const Tensor b = Must(shared.GetTensor({"next", "b"}));
  EXPECT_TRUE(b.storage().Is(Must(shared.GetTensor("a")).storage()));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(b.data()) % 64, 0U);
  EXPECT_THAT(Ints(b), ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST(ShareTest, AnotherProcessWritesTheCopyAndNotTheOriginal) {
  const TensorDict dict = Dict({2}, {{"x", Iota({2})}});
  const TensorDict shared = Must(Share(dict));
  EXPECT_EQ(RunInChild([&] {
              EXPECT_OK(shared.Write("x", Iota({2}, DType::kInt64, 7)));
            }),
            0);
  EXPECT_THAT(IntsAt(shared, "x"), ElementsAre(7, 8));
  EXPECT_THAT(IntsAt(dict, "x"), ElementsAre(0, 1));
}

TEST(ShareTest, KeysThatHoldOneTensorStillDo) {
  const Tensor tensor = Iota({2});
  const TensorDict shared =
      Must(Share(Dict({2}, {{"a", tensor}, {{"next", "a"}, tensor}})));
  ASSERT_OK(shared.Write("a", Iota({2}, DType::kInt64, 7)));
  EXPECT_THAT(IntsAt(shared, {"next", "a"}), ElementsAre(7, 8));
}

TEST(ShareTest, RegionIsAsSmallAsTheView) {
  const TensorDict row =
      Must(Share(Must(Dict({10000}, {{"x", Iota({10000})}}).Index({5}))));
  EXPECT_LE(Must(row.GetTensor("x")).storage().size(), 64);
}

TEST(ShareTest, KeepsNamesLocksAndEveryKindOfEntry) {
  TensorDict dict = Dict(
      {2},
      {{"task", Value("reach")},
       {"steps", Must(NestedTensor::FromComponents({Iota({1}), Iota({2})}, 0))},
       {"agents", Must(LazyStack({Dict({}, {{"a", Iota({1})}}),
                                  Dict({}, {{"b", Iota({3})}})}))}});
  ASSERT_OK(dict.SetNames({"env"}));
  dict.Lock();
  const TensorDict shared = Must(Share(dict));
  EXPECT_TRUE(shared.is_locked());
  EXPECT_EQ(shared.names(), DimNames({"env"}));
  EXPECT_EQ(Must(shared.GetValue("task")), Value("reach"));
  const NestedTensor steps = Must(shared.GetNested("steps"));
  EXPECT_THAT(Ints(steps.values()), ElementsAre(0, 0, 1));
  const Tensor b = Must(Must(shared.Index({1})).GetTensor({"agents", "b"}));
  EXPECT_THAT(Ints(b), ElementsAre(0, 1, 2));
  EXPECT_TRUE(b.storage().is_shared() &&
              b.storage().Is(steps.values().storage()));
}

TEST(ShareTest, ViewsAreSharedAndCopiesAndNewLeavesAreNot) {
  TensorDict shared = Must(Share(Dict({2}, {{"x", Iota({2})}})));
  EXPECT_TRUE(IsShared(Must(shared.Index({1}))));
  EXPECT_FALSE(IsShared(Must(shared.Gather({1}))));
  ASSERT_OK(shared.Set({"next", "y"}, Iota({2})));
  EXPECT_FALSE(IsShared(shared));
}

TEST(ShareTest, HundredThousandLeavesNeedOneDescriptorAndOneMapping) {
  constexpr int kLeaves = 100000;
  const Tensor values = Iota({kLeaves, 2});
  TensorDict dict = Dict({2});
  for (int i = 0; i < kLeaves; ++i)
    Must(dict.Set(absl::StrCat(i), Must(values.Index({i}))));
  EXPECT_EQ(RunInChild([&] {
              LimitDescriptors(256);
              const int before = CountDescriptors();
              const TensorDict shared = Must(Share(dict));
              const TensorDict row = Must(shared.Index({1}));
              const TensorDict sample = Must(shared.Gather({0}));
              EXPECT_EQ(CountDescriptors(), before + 1);
              EXPECT_EQ(CountMappings("memfd:tdict"), 1);
              EXPECT_THAT(IntsAt(row, "99999"), ElementsAre(199999));
              EXPECT_THAT(IntsAt(sample, "50000"), ElementsAre(100000));
            }),
            0);
}

}  // namespace

}  // namespace tdict
