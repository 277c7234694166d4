// MPI, as a user of version 0.1.0 wrote it, in a job of one rank. This file is
// frozen: if it stops compiling or passing, mend the library.

#include "tdict/parallel/mpi.h"

#include <mpi.h>

#include "gtest/gtest.h"
#include "tdict/tests/released/support.h"

namespace tdict::released {
namespace {

TEST(ReleasedMpi, EnumeratorsKeepTheirNumbers) {
  EXPECT_EQ(
      Codes(mpi::Op::kSum, mpi::Op::kProduct, mpi::Op::kMin, mpi::Op::kMax),
      Numbers({0, 1, 2, 3}));
}

TEST(ReleasedMpi, ASendInProgressMeetsAReceiveThatWaits) {
  mpi::Request first = Must(mpi::Request::Send(Steps(), 0, 1, MPI_COMM_WORLD));
  mpi::Request second = Must(mpi::Request::Send(Steps(), 0, 2, MPI_COMM_WORLD));
  EXPECT_TRUE(IsSteps(mpi::Receive(0, 1, MPI_COMM_WORLD)));
  const TensorDict out = Must(ZerosLike(Steps()));
  Must(mpi::ReceiveInto(out, 0, 2, MPI_COMM_WORLD));
  EXPECT_TRUE(IsSteps(out));
  Must(first.Wait());
  Must(second.Wait());
}

TEST(ReleasedMpi, AReceiveInProgressMeetsASendThatWaits) {
  mpi::Request fresh =
      Must(mpi::Request::Receive(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD));
  EXPECT_FALSE(fresh.Test());
  Must(mpi::Send(Steps(), 0, 3, MPI_COMM_WORLD));
  EXPECT_TRUE(IsSteps(fresh.Wait()));
  EXPECT_EQ(Numbers({fresh.peer(), fresh.tag()}), Numbers({0, 3}));

  const TensorDict out = Must(ZerosLike(Steps()));
  mpi::Request into =
      Must(mpi::Request::ReceiveInto(out, 0, 4, MPI_COMM_WORLD));
  Must(mpi::Send(Steps(), 0, 4, MPI_COMM_WORLD));
  Must(into.Wait());
  EXPECT_TRUE(IsSteps(out));
}

TEST(ReleasedMpi, CollectivesOfOneRankKeepItsValues) {
  const TensorDict dict = Steps();
  EXPECT_TRUE(IsSteps(mpi::Broadcast(dict, 0, MPI_COMM_WORLD)));
  EXPECT_TRUE(Must(Must(mpi::Broadcast({}, 0, MPI_COMM_WORLD)).Keys()).empty());
  Must(mpi::BroadcastInto(dict, 0, MPI_COMM_WORLD));
  Must(mpi::Reduce(dict, mpi::Op::kSum, 0, MPI_COMM_WORLD));
  Must(mpi::AllReduce(dict, mpi::Op::kMax, MPI_COMM_WORLD));
  EXPECT_TRUE(IsSteps(dict));
}

}  // namespace
}  // namespace tdict::released

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  ::testing::InitGoogleTest(&argc, argv);
  const int result = RUN_ALL_TESTS();
  MPI_Finalize();
  return result;
}
