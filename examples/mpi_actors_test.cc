#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/examples/pendulum.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/parallel/stream.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/mpi_job.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

TEST(MpiActorsExample, ActorRanksFeedTheBufferAndGetTheWeights) {
  const std::filesystem::path program =
      std::filesystem::absolute("examples/mpi_actors");
  const WorkingDir directory;
  Publisher learner = Must(Publisher::Create(pendulum::PolicyRows().schema(),
                                             {.path = "replay.weights"}));
  pendulum::Policy policy{.updates = 7};
  policy.last.bias = {0, 0, 1};
  Must(learner.Publish(Must(pendulum::PolicyRows().Row(policy))));
  ASSERT_EQ(RunInChild([&] { ExecMpiJob(3, {program, "replay", "5"}); }), 0);

  const ReplayBuffer buffer = Must(ReplayBuffer::Open("replay"));
  ASSERT_EQ(buffer.next_id(), 2 * 5 * 200);
  // Each actor plays its first episode before it has any weights.
  EXPECT_EQ(
      std::ranges::count(IntsAt(buffer.Gather(Range(0, 2000)), "updates"), 7),
      1600);
  EXPECT_GT(
      std::ranges::count(IntsAt(buffer.Gather(Range(1800, 2000)), "action"), 2),
      170);
  EXPECT_EQ(IntsAt(Must(buffer.SampleWindows(1, 200, 0)).rows, "done").back(),
            1);
}

}  // namespace

}  // namespace tdict
