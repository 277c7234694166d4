// An MPI job in which each rank fills its rows of one dataset. The ranks may be
// on several machines that share a file system.
//
//   tools/bazel build //examples:mpi_fill
//   $(tools/environment build)/bin/mpiexec -n 3 bazel-bin/examples/mpi_fill DIR
#include <mpi.h>

#include <cstdint>
#include <filesystem>
#include <iostream>

#include "absl/status/status.h"
#include "tdict/parallel/mpi.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/tensordict.h"

namespace {

using tdict::DType;
using tdict::Tensor;
using tdict::TensorDict;

constexpr int64_t kRowsPerRank = 1000;

absl::Status Run(const std::filesystem::path& path, int rank, int ranks) {
  if (rank == 0) {
    const tdict::Schema schema = {{"obs", DType::kFloat32, {17}},
                                  {"reward", DType::kFloat32}};
    TDICT_RETURN_IF_ERROR(
        tdict::CreateDirectory(path, {ranks * kRowsPerRank}, schema).status());
  }
  MPI_Barrier(MPI_COMM_WORLD);

  TDICT_ASSIGN_OR_RETURN(
      const TensorDict data,
      tdict::OpenDirectory(path, {.access = tdict::Access::kReadWrite}));
  TDICT_ASSIGN_OR_RETURN(const TensorDict mine,
                         data.Index({tdict::Slice(rank * kRowsPerRank,
                                                  (rank + 1) * kRowsPerRank)}));
  TDICT_RETURN_IF_ERROR(tdict::Fill(mine, rank));
  TDICT_RETURN_IF_ERROR(mine.Flush());

  // The root has these sums only once every rank has flushed.
  TDICT_ASSIGN_OR_RETURN(const TensorDict sums,
                         tdict::Reduce(mine, tdict::Reduction::kSum));
  TDICT_RETURN_IF_ERROR(
      tdict::mpi::Reduce(sums, tdict::mpi::Op::kSum, 0, MPI_COMM_WORLD));
  if (rank != 0) return absl::OkStatus();

  TDICT_ASSIGN_OR_RETURN(const Tensor reward, sums.GetTensor("reward"));
  std::cout << data << "\ntotal reward: " << reward << '\n';
  return tdict::SealDirectory(path);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: mpiexec -n RANKS mpi_fill DIRECTORY\n";
    return 2;
  }
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (const absl::Status status = Run(argv[1], rank, ranks); !status.ok()) {
    std::cerr << "rank " << rank << ": " << status.message() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
