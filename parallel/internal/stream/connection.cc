#include "tdict/parallel/internal/stream/connection.h"

#include <poll.h>

#include <cstddef>
#include <memory>
#include <utility>

#include "absl/types/span.h"
#include "tdict/parallel/internal/channel/packet.h"
#include "tdict/tensor/internal/tensor_access.h"

namespace tdict::internal {

Connection::Connection(std::shared_ptr<const Channel> socket, Welcome welcome)
    : socket_(std::move(socket)),
      welcome_(std::move(welcome)),
      board_(*reinterpret_cast<const Board*>(welcome_.board.data())),
      seat_(*reinterpret_cast<Seat*>(WritableData(welcome_.seat))) {}

absl::Span<const std::byte> Connection::BytesOf(int slot) const {
  const int64_t stride = welcome_.slots.size(1);
  return internal::BytesOf(welcome_.slots).subspan(slot * stride, stride);
}

void Connection::Leave() const {
  seat_.joined.store(0);
  seat_.role.store(Role::kAbsent);
  WakePublisherIfAsleep();
}

// The publisher sends exactly one wake each time that it clears the flag, and
// one with the welcome, when the flag starts clear.
void Connection::AskToBeWoken() {
  if (seat_.subscriber_sleeps.exchange(1) == 0) ++unread_wakes_;
}

void Connection::ForgetWakes() {
  while (unread_wakes_ > 0 && TakeWake(*socket_)) --unread_wakes_;
}

bool Connection::SleepOrHangUp(Deadline deadline) const {
  return (AwaitSocket(fd(), POLLIN, deadline) & ~POLLIN) != 0;
}

}  // namespace tdict::internal
