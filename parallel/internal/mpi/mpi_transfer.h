// Buffers of any size over MPI, and the loop that advances all of them.

#ifndef TDICT_PARALLEL_INTERNAL_MPI_MPI_TRANSFER_H_
#define TDICT_PARALLEL_INTERNAL_MPI_MPI_TRANSFER_H_

#include <mpi.h>

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tdict/tensor/storage.h"

namespace tdict::internal {

// OK for MPI_SUCCESS. Others come back only if the caller's communicator has an
// error handler that returns.
absl::Status MpiStatus(int code);

// Refuses what MPI would answer by ending the job: a call before MPI_Init() or
// after MPI_Finalize(), MPI_COMM_NULL, and an intercommunicator.
absl::Status CheckCommunicator(MPI_Comm comm);

// Refuses a rank that `comm` does not have.
absl::Status CheckRank(int rank, MPI_Comm comm);

// One message to or from one peer. Its fields belong to this file's functions
// until IsDone().
struct Transfer {
  enum class Stage : uint8_t { kUnmatched, kMoving, kDone };

  bool receiving = false;
  MPI_Comm comm = MPI_COMM_NULL;
  int peer = 0;
  int tag = 0;
  Storage bytes;
  Stage stage = Stage::kUnmatched;
  MPI_Request request = MPI_REQUEST_NULL;
  absl::Status status;
};

std::shared_ptr<Transfer> StartSend(Storage bytes, int destination, int tag,
                                    MPI_Comm comm);

// Receives take messages in the order in which they were started.
std::shared_ptr<Transfer> StartReceive(int source, int tag, MPI_Comm comm);

// Advances every transfer of this process, without waiting.
bool IsDone(const Transfer& transfer);

// Runs `start`, which is a nonblocking call of MPI, and waits for it. Transfers
// advance meanwhile, since the other ranks may be waiting for one of them.
absl::Status Complete(absl::FunctionRef<int(MPI_Request*)> start);

// `bytes` has the same size at every rank.
absl::Status BroadcastBytes(const Storage& bytes, int root, MPI_Comm comm);

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_MPI_MPI_TRANSFER_H_
