#include "tdict/tensordict/lazy_concat.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

TensorDict Steps(int64_t from, int64_t to) {
  return Dict({to - from},
              {{{"next", "t"}, Iota({to - from}, DType::kInt64, from)}});
}

TEST(LazyConcatTest, EmptyMembersTakeNoRows) {
  const TensorDict all = Must(LazyConcat(
      {Steps(0, 0), Steps(0, 3), Steps(3, 3), Steps(3, 5), Steps(5, 5)}));
  EXPECT_EQ(IntsAt(all, {"next", "t"}), Range(0, 5));
  EXPECT_EQ(IntsAt(all.Index({Slice(kEnd, kBegin, -2)}), {"next", "t"}),
            Numbers({4, 2, 0}));
  EXPECT_EQ(IntsAt(all.Gather({4, 0, 3, 0}), {"next", "t"}),
            Numbers({4, 0, 3, 0}));
  EXPECT_EQ(ConcatStarts(all), Numbers({0, 0, 3, 3, 5}));
  EXPECT_EQ(ConcatStarts(Must(all.Index({Slice(1, 4)}))), std::nullopt);
  EXPECT_FALSE(IsShared(all));
}

TEST(LazyConcatTest, UnlikeMemberIsNamedWithItsKey) {
  const auto with = [](const TensorDict& other) {
    return LazyConcat({Steps(0, 2), Steps(2, 3), other});
  };
  EXPECT_ERROR(kInvalidArgument, "member 2: it lacks \"next\"",
               with(Dict({1})));
  EXPECT_ERROR(kInvalidArgument, "it has \"u\"",
               with(Dict({1}, {{{"next", "u"}, Iota({1})}})));
  EXPECT_ERROR(kInvalidArgument, "int8[1]",
               with(Dict({1}, {{{"next", "t"}, Iota({1}, DType::kInt8)}})));
  EXPECT_ERROR(kInvalidArgument, "int64[1, 2]",
               with(Dict({1}, {{{"next", "t"}, Iota({1, 2})}})));
  EXPECT_ERROR(kInvalidArgument, "no batch dimension", with(Dict({})));
  EXPECT_ERROR(kInvalidArgument, "at least one", LazyConcat({}));

  const TensorDict plain = Dict({}, {{{"next", "t"}, Iota({})}});
  const TensorDict richer =
      Dict({}, {{{"next", "t"}, Iota({})}, {"extra", Iota({})}});
  EXPECT_ERROR(kInvalidArgument, "different keys",
               with(Must(LazyStack({plain, richer}))));
}

TEST(LazyConcatTest, NestedAndNonTensorLeavesFollowTheirRows) {
  const auto episode = [](const char* task, const std::vector<Tensor>& frames) {
    return Dict({std::ssize(frames)},
                {{"task", Value(task)},
                 {"frame", Must(NestedTensor::FromComponents(frames, 0))}});
  };
  const TensorDict all = Must(LazyConcat(
      {episode("push", {Iota({1}), Iota({2})}), episode("pull", {Iota({3})})}));
  const TensorDict batch = Must(all.Gather({2, 0}));
  EXPECT_EQ(Must(batch.GetValue("task")), Value(Value::List{"pull", "push"}));
  EXPECT_EQ(Ints(Must(Must(batch.GetNested("frame")).Component(0))),
            Range(0, 3));
  EXPECT_EQ(Must(all.GetNested("frame")).size(), 3);
}

TEST(LazyConcatTest, ChainOfThousandsKeepsItsRowsAndItsTwoMembers) {
  constexpr int64_t kCount = 2000;
  const auto row = [](int64_t i) {
    return Dict({1}, {{{"next", "t"}, Iota({1}, DType::kInt64, i)}});
  };
  TensorDict all = row(0);
  for (int64_t i = 1; i < kCount; ++i) all = Must(LazyConcat({all, row(i)}));
  EXPECT_EQ(ConcatStarts(all), Numbers({0, kCount - 1}));
  EXPECT_EQ(IntsAt(all, {"next", "t"}), Range(0, kCount));
  EXPECT_EQ(IntsAt(all.Gather({1999, 0, 777}), {"next", "t"}),
            Numbers({1999, 0, 777}));
}

TEST(LazyConcatTest, ViewRefusesAChangeThatItsMembersWouldNotSee) {
  TensorDict view =
      Must(Must(LazyConcat({Steps(0, 2), Steps(2, 4)})).Index({Slice(1, 3)}));
  EXPECT_ERROR(kFailedPrecondition, "Materialize", view.Set("new", Iota({2})));
}

// Member i has the rows 3i to 3i + 2, and counts how many members are alive.
class OnDemandTest : public ::testing::Test {
 protected:
  MemberOpener Opener() {
    return [this](int64_t i) -> absl::StatusOr<TensorDict> {
      if (i == broken_) return absl::DataLossError("it is gone");
      ++opened_;
      ++alive_;
      const auto bytes = absl::MakeSpan(
          reinterpret_cast<std::byte*>(&rows_[3 * i]), 3 * sizeof(int64_t));
      const Storage storage = Storage::Wrap(bytes, [this] { --alive_; });
      return Dict(
          {3}, {{"t", Must(Tensor::FromStorage(storage, DType::kInt64, {3}))}});
    };
  }

  Numbers rows_ = Range(0, 300);
  std::atomic<int> opened_ = 0;
  std::atomic<int> alive_ = 0;
  int64_t broken_ = -1;
};

TEST_F(OnDemandTest, NoMoreMembersStayOpenThanAllowed) {
  const TensorDict all = Must(LazyConcat(100, Opener(), {.max_open = 5}));
  EXPECT_EQ(IntsAt(all, "t"), Range(0, 300));
  EXPECT_EQ(alive_, 5);
  ASSERT_OK(all.Scatter({299, 7}, Dict({2}, {{"t", Iota({2})}})));
  ASSERT_OK(all.Flush());
  EXPECT_EQ(rows_[299], 0);
  EXPECT_EQ(rows_[7], 1);
}

TEST_F(OnDemandTest, GivenLengthsSpareOpeningAndAreChecked) {
  Numbers lengths(100, 3);
  lengths[99] = 4;
  const TensorDict all = Must(LazyConcat(100, Opener(), {.lengths = lengths}));
  EXPECT_EQ(IntsAt(all.Gather({31, 200, 30}), "t"), Numbers({31, 200, 30}));
  EXPECT_EQ(opened_, 3);
  EXPECT_ERROR(kFailedPrecondition, "member 99 has 3 rows", all.Gather({-1}));
  EXPECT_ERROR(kInvalidArgument, "2 lengths",
               LazyConcat(100, Opener(), {.lengths = {3, 3}}));
}

TEST_F(OnDemandTest, MemberThatFailsToOpenSpoilsOnlyItsOwnRows) {
  TensorDict all = Must(LazyConcat(100, Opener(), {.max_open = 2}));
  broken_ = 10;
  EXPECT_ERROR(kDataLoss, "member 10: it is gone", all.Gather({0, 30}));
  EXPECT_EQ(IntsAt(all.Gather({29, 33}), "t"), Numbers({29, 33}));
  EXPECT_ERROR(kFailedPrecondition, "on demand", all.Delete("t"));
}

TEST_F(OnDemandTest, ThreadsShareTheOpenMembers) {
  const TensorDict all = Must(LazyConcat(100, Opener(), {.max_open = 3}));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int64_t t = 0; t < 4; ++t) {
    threads.emplace_back([&all, t] {
      for (int64_t i = 0; i < 100; ++i) {
        const Numbers rows = {(i * 7 + t) % 300, 299 - i};
        EXPECT_EQ(IntsAt(all.Gather(rows), "t"), rows);
      }
    });
  }
}

}  // namespace

}  // namespace tdict
