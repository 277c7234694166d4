// Actors on any number of machines. Rank 0 appends the episodes of the other
// ranks to its replay buffer, and answers each with the newest weights of the
// learner. Run learner.py on the machine of rank 0, with the same directory.
//
//   tools/bazel build //examples:mpi_actors
//   PATH=$(tools/environment build)/bin:$PATH
//   mpiexec -n 3 bazel-bin/examples/mpi_actors DIRECTORY
//   EPISODES_FOR_EACH_ACTOR
#include <mpi.h>

#include <cstdint>
#include <iostream>
#include <random>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "tdict/examples/pendulum.h"
#include "tdict/parallel/mpi.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/tensor/status_macros.h"

namespace {

using tdict::TensorDict;
namespace mpi = tdict::mpi;

constexpr int kLearner = 0;
constexpr int kTag = 0;

absl::Status Act(int rank, int64_t episodes) {
  std::mt19937 random(rank);
  pendulum::Policy policy{};
  pendulum::Episode episode{};
  // These are views of the two variables.
  TDICT_ASSIGN_OR_RETURN(const TensorDict weights,
                         pendulum::PolicyRows().Row(policy));
  TDICT_ASSIGN_OR_RETURN(const TensorDict steps,
                         pendulum::StepRows().Rows(episode));
  for (int64_t i = 0; i < episodes; ++i) {
    episode = pendulum::Play(policy, random);
    TDICT_RETURN_IF_ERROR(mpi::Send(steps, kLearner, kTag, MPI_COMM_WORLD));
    TDICT_RETURN_IF_ERROR(
        mpi::ReceiveInto(weights, kLearner, kTag, MPI_COMM_WORLD));
  }
  return absl::OkStatus();
}

absl::Status Collect(const char* path, int64_t episodes) {
  TDICT_ASSIGN_OR_RETURN(const tdict::ReplayBuffer buffer,
                         pendulum::OpenBuffer(path));
  pendulum::PolicyFeed feed(path);
  pendulum::Policy policy{};
  TDICT_ASSIGN_OR_RETURN(const TensorDict weights,
                         pendulum::PolicyRows().Row(policy));
  for (int64_t i = 0; i < episodes; ++i) {
    TDICT_ASSIGN_OR_RETURN(
        mpi::Request request,
        mpi::Request::Receive(MPI_ANY_SOURCE, kTag, MPI_COMM_WORLD));
    TDICT_ASSIGN_OR_RETURN(const TensorDict steps, request.Wait());
    tdict::Trajectory trajectory;
    TDICT_RETURN_IF_ERROR(buffer.Append(steps, trajectory));
    TDICT_RETURN_IF_ERROR(feed.Update(policy));
    TDICT_RETURN_IF_ERROR(
        mpi::Send(weights, request.peer(), kTag, MPI_COMM_WORLD));
  }
  return buffer.Flush();
}

}  // namespace

int main(int argc, char** argv) {
  int32_t episodes = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[2], &episodes)) {
    std::cerr << "usage: mpiexec -n RANKS mpi_actors DIRECTORY EPISODES\n";
    return 2;
  }
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const absl::Status status =
      rank == kLearner ? Collect(argv[1], int64_t{episodes} * (ranks - 1))
                       : Act(rank, episodes);
  if (!status.ok()) {
    std::cerr << "rank " << rank << ": " << status.message() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
