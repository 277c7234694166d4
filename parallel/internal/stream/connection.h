// A subscriber's hold on its stream.

#ifndef TDICT_PARALLEL_INTERNAL_STREAM_CONNECTION_H_
#define TDICT_PARALLEL_INTERNAL_STREAM_CONNECTION_H_

#include <cstddef>
#include <memory>

#include "absl/types/span.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/internal/stream/protocol.h"
#include "tdict/parallel/internal/stream/unforked.h"
#include "tdict/parallel/internal/stream/welcome.h"

namespace tdict::internal {

// The publisher respects the seat for as long as this lives, so the messages
// that are held share it with their subscriber. Const methods are thread-safe.
class Connection {
 public:
  Connection(std::shared_ptr<const Channel> socket, Welcome welcome);

  const Board& board() const { return board_; }
  Seat& seat() const { return seat_; }
  int slots() const { return static_cast<int>(welcome_.slots.size(0)); }
  absl::Span<const std::byte> BytesOf(int slot) const;
  int fd() const { return socket_->fd(); }
  // In a forked child, the seat is still the parent's.
  bool is_inherited() const { return origin_.is_inherited(); }

  // Lets go of a slot that is held.
  void Release(int slot) const {
    if (is_inherited()) return;
    seat_.held[slot].store(0);
    WakePublisherIfAsleep();
  }
  // Stops asking for messages, and keeps those that are held.
  void Leave() const;

  void WakePublisher() const { Wake(*socket_); }
  void WakePublisherIfAsleep() const {
    if (TakeFlag(seat_.publisher_sleeps)) WakePublisher();
  }

  // To sleep, call AskToBeWoken(), find no message, and then call ForgetWakes()
  // and SleepOrHangUp(). Wakes are read only then, so the socket is readable
  // whenever there is a message.
  void AskToBeWoken();
  void ForgetWakes();
  // Waits for a wake or the deadline. Returns whether the publisher is gone.
  bool SleepOrHangUp(Deadline deadline) const;

 private:
  const std::shared_ptr<const Channel> socket_;
  const Welcome welcome_;
  const Board& board_;
  Seat& seat_;
  const Origin origin_;
  // Those that were sent before the last AskToBeWoken(), or are on their way.
  int unread_wakes_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_STREAM_CONNECTION_H_
