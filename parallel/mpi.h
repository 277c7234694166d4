// Sends, broadcasts and reduces whole dicts among the ranks of an MPI job, on
// any intracommunicator. The caller initializes and finalizes MPI.
//
// Data is sent by value. A dict takes the same number of messages however many
// leaves it has, and may be larger than 2 GiB.
//
// Thread safety is that of the level that MPI was initialized with.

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

// Sends `dict` to the rank `destination` as one message, and waits as MPI_Send
// does. If `dict` cannot be serialized, the receiver gets an error too.
absl::Status Send(const TensorDict& dict, int destination, int tag,
                  MPI_Comm comm);

// Waits for a dict from the rank `source`. `source` may be MPI_ANY_SOURCE, and
// `tag` may be MPI_ANY_TAG.
absl::StatusOr<TensorDict> Receive(int source, int tag, MPI_Comm comm);

// Waits for a dict from the rank `source`, and copies it into `out`. `source`
// may be MPI_ANY_SOURCE, and `tag` may be MPI_ANY_TAG. Unless `out` has the
// sender's keys (in any order), dtypes and shapes, returns an error and changes
// nothing.
absl::Status ReceiveInto(const TensorDict& out, int source, int tag,
                         MPI_Comm comm);

// A nonblocking send or receive. Finish each one before MPI_Finalize().
// Destroying a receive for which no message has arrived cancels it.
//
// All requests make progress during any call declared in this header. A receive
// cannot start during a plain MPI call, since the size of its message is not
// known in advance.
class Request {
 public:
  // Starts sending `dict`. It is copied first, so the caller may change it as
  // soon as this returns.
  static absl::StatusOr<Request> Send(const TensorDict& dict, int destination,
                                      int tag, MPI_Comm comm);

  // Starts receiving a dict, which Wait() returns. `source` may be
  // MPI_ANY_SOURCE, and `tag` may be MPI_ANY_TAG.
  static absl::StatusOr<Request> Receive(int source, int tag, MPI_Comm comm);

  // Starts receiving a dict, which Wait() copies into `out`. Unless `out` has
  // the sender's keys (in any order), dtypes and shapes, Wait() returns an
  // error and changes nothing.
  static absl::StatusOr<Request> ReceiveInto(const TensorDict& out, int source,
                                             int tag, MPI_Comm comm);

  Request(Request&&) = default;
  Request& operator=(Request&&) & = default;

  // Advances the transfer, and returns whether Wait() would return at once.
  bool Test() const;

  // Waits for the transfer to finish. Returns the dict that was received, or an
  // empty dict for a send.
  absl::StatusOr<TensorDict> Wait();

  // The rank at the other end. Valid after Wait().
  int peer() const;

  // The tag of the message. Valid after Wait().
  int tag() const;

 private:
  Request(std::shared_ptr<internal::Transfer> transfer,
          std::optional<TensorDict> out)
      : transfer_(std::move(transfer)), out_(std::move(out)) {}

  // Releasing it cancels a receive for which no message has arrived.
  std::shared_ptr<internal::Transfer> transfer_;
  std::optional<TensorDict> out_;
};

// Collectives. Every rank of `comm` must call them in the same order. If the
// ranks disagree about the call or the structure of the dict, or one rank
// cannot do its part, all of them get an error.

// Returns the root's `dict` on every rank. The other ranks' `dict` is ignored.
// Every rank of `comm` must call it.
absl::StatusOr<TensorDict> Broadcast(const TensorDict& dict, int root,
                                     MPI_Comm comm);

// Copies the root's `dict` into `dict` on every other rank, in place. Every
// rank of `comm` must call it. Unless all the dicts have the same keys (in any
// order), dtypes and shapes, all ranks get an error and nothing changes.
absl::Status BroadcastInto(const TensorDict& dict, int root, MPI_Comm comm);

// How Reduce() and AllReduce() combine elements. For bool, kSum and kMax are
// "or", and kProduct and kMin are "and".
//
// With any MPI library, integer sums and products wrap around, and a minimum or
// maximum is NaN if any rank has a NaN. Float sums and products are accumulated
// in float64, in an order that MPI chooses, and then rounded to the dtype.
enum class Op : uint8_t { kSum, kProduct, kMin, kMax };

// Combines the tensors of all ranks element by element, and writes the result
// into `dict` on the rank `root`. Non-tensor leaves are unchanged. Every rank
// of `comm` must call it, with the same keys, dtypes and shapes. Takes at most
// one MPI reduction for each dtype and GiB of data.
absl::Status Reduce(const TensorDict& dict, Op op, int root, MPI_Comm comm);

// Combines the tensors of all ranks element by element, and writes the result
// into `dict` on every rank. Non-tensor leaves are unchanged. Every rank of
// `comm` must call it, with the same keys, dtypes and shapes. Takes at most one
// MPI reduction for each dtype and GiB of data.
absl::Status AllReduce(const TensorDict& dict, Op op, MPI_Comm comm);

}  // namespace tdict::mpi

#endif  // TDICT_PARALLEL_MPI_H_
