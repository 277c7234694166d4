// The ids of a replay buffer: getting them from an append, and reading by them.

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

TensorDict Rows(int64_t from, int64_t count) {
  return Dict({count}, {{"t", Iota({count}, DType::kInt64, from)}});
}

TEST(ReplayIds, AppendReportsThemAndGatherReadsByThem) {
  const ReplayBuffer buffer =
      Must(ReplayBuffer::Create(4, Schema{{"t", DType::kInt64}}));
  ASSERT_OK(buffer.Append(Rows(100, 3)));
  Numbers ids(2);
  Trajectory trajectory;
  ASSERT_OK(buffer.Append(Rows(103, 2), {.trajectories = {&trajectory, 1},
                                         .ids = absl::MakeSpan(ids)}));
  EXPECT_EQ(ids, Numbers({3, 4}));
  EXPECT_EQ(trajectory.last_id, 4);
  EXPECT_EQ(IntsAt(buffer.Gather({4, 1, 4}), "t"), Numbers({104, 101, 104}));
  for (const int64_t absent : {-1, 0, 5})
    EXPECT_ERROR(kNotFound, absl::StrCat("id ", absent),
                 buffer.Gather({1, absent}));

  EXPECT_ERROR(kInvalidArgument, "room for 2",
               buffer.Append(Rows(0, 3), {.ids = absl::MakeSpan(ids)}));
  EXPECT_EQ(buffer.next_id(), 5);
}

TEST(ReplayIds, RowThatIsOverwrittenWhileItIsGatheredIsAnErrorAndNeverTorn) {
  constexpr int64_t kWidth = 4096;
  const ReplayBuffer buffer =
      Must(ReplayBuffer::Create(2, Schema{{"t", DType::kInt64, {kWidth}}}));
  const Child writer([&] {
    const TensorDict row = Dict({}, {{"t", Iota({kWidth})}});
    for (int64_t id = 0;; ++id) {
      Must(row.Write("t", id));
      Must(buffer.Append(row));
    }
  });
  for (int whole = 0; whole < 200;) {
    const int64_t id = buffer.next_id() - 2;
    const absl::StatusOr<TensorDict> rows = buffer.Gather({id});
    if (absl::IsNotFound(rows.status())) continue;
    ASSERT_EQ(IntsAt(rows, "t"), Numbers(kWidth, id));
    ++whole;
  }
}

}  // namespace

}  // namespace tdict
