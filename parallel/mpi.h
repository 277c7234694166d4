// Whole dicts between the ranks of an MPI job, on any intracommunicator. The
// caller initialises and finalises MPI.
//
// Data travels by value. A dict takes a constant number of messages however
// many leaves it has, and may be larger than 2 GiB.
//
// The forms that write into an existing dict need the sender's keys, in any
// order, with the same dtypes and shapes. They change nothing otherwise.
//
// As thread-safe as the level that MPI was initialised with.

#ifndef TDICT_PARALLEL_MPI_H_
#define TDICT_PARALLEL_MPI_H_

#include <mpi.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {
struct Transfer;

}  // namespace tdict::internal

namespace tdict::mpi {

// One message. If `dict` cannot be sent, the receiver gets an error too.
absl::Status Send(const TensorDict& dict, int destination, int tag,
                  MPI_Comm comm);

// `source` may be MPI_ANY_SOURCE, and `tag` MPI_ANY_TAG.
absl::StatusOr<TensorDict> Receive(int source, int tag, MPI_Comm comm);
absl::Status ReceiveInto(const TensorDict& out, int source, int tag,
                         MPI_Comm comm);

// A send or receive in progress. All of them advance during any call of this
// header, but a receive does not start during a call of plain MPI, since its
// size is not known ahead. Finish each before MPI_Finalize().
class Request {
 public:
  // `dict` is copied first, and may then be changed.
  static absl::StatusOr<Request> Send(const TensorDict& dict, int destination,
                                      int tag, MPI_Comm comm);
  static absl::StatusOr<Request> Receive(int source, int tag, MPI_Comm comm);
  // `out` is written by Wait().
  static absl::StatusOr<Request> ReceiveInto(const TensorDict& out, int source,
                                             int tag, MPI_Comm comm);

  Request(Request&&) = default;
  Request& operator=(Request&&) & = default;

  // Whether Wait() would return at once.
  bool Test() const;

  // The dict that was received, or after a send an empty one.
  absl::StatusOr<TensorDict> Wait();

  // After Wait(): the other rank, and the tag of the message.
  int peer() const;
  int tag() const;

 private:
  Request(std::shared_ptr<internal::Transfer> transfer,
          std::optional<TensorDict> out)
      : transfer_(std::move(transfer)), out_(std::move(out)) {}

  // Dropping it withdraws a receive for which nothing has come yet.
  std::shared_ptr<internal::Transfer> transfer_;
  std::optional<TensorDict> out_;
};

// Every rank of `comm` calls the collectives below, in the same order. If the
// ranks disagree about the call or the structure, or one cannot do its part,
// all of them get an error.

// Gives the root's `dict`. That of other ranks is ignored.
absl::StatusOr<TensorDict> Broadcast(const TensorDict& dict, int root,
                                     MPI_Comm comm);
absl::Status BroadcastInto(const TensorDict& dict, int root, MPI_Comm comm);

// For bool, kSum and kMax are "or", and the other two are "and".
enum class Op : uint8_t { kSum, kProduct, kMin, kMax };

// Combines the tensors of all ranks in place: at the root, or everywhere. Takes
// at most one reduction for each dtype and GiB. Non-tensor leaves stay as they
// are.
//
// With any MPI library, integer sums and products wrap, and the minimum or
// maximum is NaN if any rank has one. Float sums and products are accumulated
// in float64, in an order that MPI chooses, and then rounded to the dtype.
absl::Status Reduce(const TensorDict& dict, Op op, int root, MPI_Comm comm);
absl::Status AllReduce(const TensorDict& dict, Op op, MPI_Comm comm);

}  // namespace tdict::mpi

#endif  // TDICT_PARALLEL_MPI_H_
