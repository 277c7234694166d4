// What the two ends of a stream say over their socket.
//
// The publisher sends one message, the welcome, which has the shared memory and
// the layout. After that, each side sends only packets of one byte, to wake the
// other, and learns of the other's death when the socket hangs up.

#ifndef TDICT_PARALLEL_INTERNAL_STREAM_WELCOME_H_
#define TDICT_PARALLEL_INTERNAL_STREAM_WELCOME_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tdict/parallel/channel.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// All its tensors are uint8 and contiguous, and only the seat is writable.
struct Welcome {
  // Returns DataLoss unless the sizes, alignments and access are right.
  static absl::StatusOr<Welcome> Receive(const Channel& socket,
                                         absl::Duration timeout);
  // Also wakes the subscriber once, so that it starts as one that was woken.
  absl::Status Send(const Channel& socket) const;

  Tensor board;
  Tensor seat;
  // A row for each slot, from the start of its storage.
  Tensor slots;
  // A dict over the first slot.
  TensorDict layout;
};

// Sends `socket` over `channel`, as one message.
absl::Status SendInvitation(const Channel& channel, const Channel& socket,
                            absl::Duration timeout);

// The socket that SendInvitation() sent, which forked children do not keep.
absl::StatusOr<std::shared_ptr<const Channel>> ReceiveInvitation(
    const Channel& channel, absl::Duration timeout);

// Wakes the other side. Never waits.
void Wake(const Channel& socket);

// Reads one packet that Wake() sent, and returns whether there was one.
bool TakeWake(const Channel& socket);

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_STREAM_WELCOME_H_
