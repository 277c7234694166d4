// Attributes and episode boundaries of dicts in memory, and of lazy dicts.

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/tensordict/lazy_cast.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"
#include "tdict/tensordict/tensordict.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

TensorDict Annotated() {
  TensorDict dict =
      Dict({6}, {{"x", Iota({6, 2})}, {{"next", "y"}, Iota({6})}});
  Must(dict.SetAttribute({}, "robot", "arm"));
  Must(dict.SetAttribute("x", "unit", "m"));
  Must(dict.SetAttribute("next", "delay", 1));
  Must(dict.SetEpisodeStarts({0, 2, 5}));
  return dict;
}

std::string TextAt(const TensorDict& dict, const Key& key = {}) {
  return Value(Must(dict.GetAttributes(key))).ToString();
}

std::string AllText(const TensorDict& dict) {
  return TextAt(dict) + TextAt(dict, "x") + TextAt(dict, "next");
}

Numbers StartsOf(const absl::StatusOr<TensorDict>& dict) {
  return Must(Must(dict).GetEpisodeStarts());
}

TEST(AttributesTest, AreSortedReplacedAndDeleted) {
  TensorDict dict = Annotated();
  ASSERT_OK(dict.SetAttribute({}, "age", 3));
  ASSERT_OK(dict.SetAttribute({}, "robot", Value()));
  EXPECT_EQ(Must(dict.GetAttributes()),
            Value::Object({{"age", 3}, {"robot", Value()}}));
  ASSERT_OK(dict.DeleteAttribute({}, "robot"));
  EXPECT_EQ(Must(dict.GetAttributes()), Value::Object({{"age", 3}}));
  EXPECT_ERROR(kNotFound, "robot", dict.DeleteAttribute({}, "robot"));
  EXPECT_ERROR(kNotFound, "absent", dict.GetAttributes("absent"));
}

TEST(AttributesTest, BadNamesDeepValuesAndLockedDictsAreRefused) {
  TensorDict dict = Annotated();
  for (const std::string& name :
       {std::string(), std::string("tdict.x"), std::string(1025, 'a')})
    EXPECT_ERROR(kInvalidArgument, "named", dict.SetAttribute({}, name, 1));
  Value deep = 1;
  for (int i = 0; i < 65; ++i) deep = Value::List(1, deep);
  EXPECT_ERROR(kInvalidArgument, "limit", dict.SetAttribute({}, "a", deep));
  dict.Lock();
  EXPECT_ERROR(kFailedPrecondition, "locked", dict.SetAttribute("x", "a", 1));
  EXPECT_ERROR(kFailedPrecondition, "locked", dict.SetEpisodeStarts({1}));
  EXPECT_EQ(AllText(dict), AllText(Annotated()));
}

TEST(AttributesTest, ViewsCopiesAndJoinsKeepThem) {
  const TensorDict dict = Annotated();
  const TensorDict concat = Must(LazyConcat({dict, dict}));
  for (const TensorDict& derived :
       {Must(dict.Index({1})), Must(dict.Gather({3, 0})), Must(dict.Clone()),
        Must(dict.ShallowCopy()), Must(dict.Reshape({2, 3})), Must(Share(dict)),
        Must(Cat({dict, dict})), Must(Stack({dict, dict})),
        Must(LazyStack({dict, dict})), concat, Must(concat.Gather({7, 1})),
        Must(Cast(dict, DType::kFloat32)), Must(LazyCast(dict, DType::kInt8)),
        Must(Must(LazyCast(dict, DType::kInt8)).Gather({1}))})
    EXPECT_EQ(AllText(derived), R"({"robot": "arm"}{"unit": "m"}{"delay": 1})");
}

TEST(AttributesTest, AChangeToAViewStaysInTheView) {
  const TensorDict dict = Annotated();
  ASSERT_OK(Must(dict.Index({0})).SetAttribute("x", "unit", "mm"));
  EXPECT_EQ(TextAt(dict, "x"), R"({"unit": "m"})");
}

TEST(AttributesTest, FollowTheirLeafAndGoWithIt) {
  TensorDict dict = Annotated();
  ASSERT_OK(dict.Rename("x", "z"));
  ASSERT_OK(dict.Rename("z", {"deep", "down"}));
  const TensorDict flat = Must(dict.FlattenKeys());
  TensorDict updated = Dict({6});
  ASSERT_OK(updated.Update(flat));
  EXPECT_EQ(TextAt(Must(updated.UnflattenKeys()), {"deep", "down"}),
            R"({"unit": "m"})");
  ASSERT_OK(dict.Set({"deep", "down"}, Iota({6})));
  EXPECT_EQ(TextAt(dict, {"deep", "down"}), "{}");
  TensorDict without = Must(Annotated().Exclude({"x"}));
  ASSERT_OK(without.Rename({"next", "y"}, "x"));
  EXPECT_EQ(TextAt(without, "x"), "{}");
}

TEST(EpisodeStartsTest, MustAscendWithinTheRows) {
  TensorDict dict = Annotated();
  EXPECT_ERROR(kInvalidArgument, "ascend", dict.SetEpisodeStarts({2, 2}));
  EXPECT_ERROR(kInvalidArgument, "row 6", dict.SetEpisodeStarts({0, 6}));
  EXPECT_ERROR(kInvalidArgument, "row -1", dict.SetEpisodeStarts({-1}));
  EXPECT_EQ(StartsOf(dict.GetDict("next")), Numbers({0, 2, 5}));
}

TEST(EpisodeStartsTest, OnlyViewsAlongTheRowsKeepThem) {
  TensorDict dict = Annotated();
  EXPECT_EQ(StartsOf(dict.Unsqueeze(1)), Numbers({0, 2, 5}));
  EXPECT_EQ(StartsOf(Share(dict)), Numbers({0, 2, 5}));
  EXPECT_EQ(StartsOf(dict.Unsqueeze(0)), Numbers());
  EXPECT_EQ(StartsOf(dict.Gather({0, 1, 2})), Numbers());
  EXPECT_EQ(StartsOf(dict.Reshape({3, 2})), Numbers());
  ASSERT_OK(dict.SetBatchSize({}));
  EXPECT_EQ(StartsOf(dict), Numbers());
}

TEST(EpisodeStartsTest, SlicesOfSlicesStartWhereTheEpisodeChanges) {
  std::mt19937_64 random(TestSeed());
  for (int round = 0; round < 500; ++round) {
    Numbers starts;
    Numbers ids;
    for (int64_t row = 0; row < 40; ++row) {
      if (random() % 4 == 0) starts.push_back(row);
      ids.push_back(std::ssize(starts));
    }
    TensorDict dict = Dict({40}, {{"id", Must(Tensor::FromVector(ids))}});
    Must(dict.SetEpisodeStarts(starts));
    if (round % 2 == 1) dict = Must(LazyConcat({dict}));
    for (int depth = 0; depth < 2; ++depth) {
      const auto step = static_cast<int64_t>(1 + random() % 3);
      const auto from = static_cast<int64_t>(random() % dict.size(0));
      const bool forward = random() % 2 == 0;
      dict = Must(dict.Index(
          {forward ? Slice(from, kEnd, step) : Slice(from, kBegin, -step)}));
    }
    ids = IntsAt(dict, "id");
    Numbers expected;
    for (int64_t row = 1; row < std::ssize(ids); ++row) {
      if (ids[row] != ids[row - 1]) expected.push_back(row);
    }
    Numbers found = StartsOf(dict);
    std::erase(found, 0);
    ASSERT_EQ(found, expected) << "round " << round;
  }
}

TEST(EpisodeStartsTest, CatRestoresWhatSplitDivided) {
  EXPECT_EQ(StartsOf(Cat(Must(Annotated().Split(4)))), Numbers({0, 2, 5}));
}

TEST(EpisodeStartsTest, EachMemberOfAConcatenationStartsOneToo) {
  const std::vector<TensorDict> parts = Must(Annotated().Split(4));
  const auto open = [&](int64_t i) { return parts[i]; };
  for (TensorDict joined : {Must(LazyConcat(parts)), Must(LazyConcat(2, open)),
                            Must(LazyConcat(2, open, {.lengths = {4, 2}}))}) {
    EXPECT_EQ(StartsOf(joined), Numbers({0, 2, 4, 5}));
    EXPECT_EQ(StartsOf(joined.Materialize()), Numbers({0, 2, 4, 5}));
    ASSERT_OK(joined.SetEpisodeStarts({3}));
    EXPECT_EQ(StartsOf(Must(joined.Index({Slice(1, 5)})).GetDict("next")),
              Numbers({2}));
  }
}

TEST(EpisodeStartsTest, AMemberCannotChangeThemUnderItsConcatenation) {
  TensorDict member = Annotated();
  const TensorDict joined = Must(LazyConcat({member}));
  EXPECT_ERROR(kFailedPrecondition, "member", member.SetEpisodeStarts({1}));
}

}  // namespace
}  // namespace tdict
