#include "tdict/parallel/internal/stream/welcome.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/parallel/internal/channel/packet.h"
#include "tdict/parallel/internal/stream/protocol.h"
#include "tdict/parallel/internal/stream/unforked.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

// Covers the welcome, and the Board and Seat in protocol.h.
constexpr int64_t kStreamVersion = 1;
constexpr std::string_view kVersionKey = "tdict_stream";
constexpr std::string_view kInvitation = "\x89TDSTREAM\n";

// The bytes at `key`, which are in shared memory.
absl::StatusOr<Tensor> SharedBytes(const TensorDict& message, const Key& key,
                                   int rank, size_t alignment) {
  TDICT_ASSIGN_OR_RETURN(Tensor bytes, message.GetTensor(key));
  if (bytes.dtype() != DType::kUInt8 || bytes.rank() != rank ||
      !bytes.is_contiguous() || !bytes.storage().is_shared() ||
      reinterpret_cast<uintptr_t>(bytes.data()) % alignment != 0)
    return Invalid(key, " is not a block of shared memory");
  return bytes;
}

absl::StatusOr<Welcome> Unpack(const TensorDict& message) {
  Welcome welcome;
  TDICT_ASSIGN_OR_RETURN(welcome.board,
                         SharedBytes(message, "board", 1, alignof(Board)));
  TDICT_ASSIGN_OR_RETURN(welcome.seat,
                         SharedBytes(message, "seat", 1, alignof(Seat)));
  TDICT_ASSIGN_OR_RETURN(welcome.slots,
                         SharedBytes(message, "slots", 2, kLeafAlignment));
  TDICT_ASSIGN_OR_RETURN(welcome.layout, message.GetDict("layout"));
  const Shape& slots = welcome.slots.shape();
  if (welcome.board.numel() != sizeof(Board) ||
      welcome.seat.numel() != sizeof(Seat) ||
      welcome.seat.access() != Access::kReadWrite || slots[0] < 2 ||
      slots[0] > kMaxSlots || slots[1] % kLeafAlignment != 0)
    return Invalid("its shared memory has the wrong size or access");
  return welcome;
}

}  // namespace

absl::StatusOr<Welcome> Welcome::Receive(const Channel& socket,
                                         absl::Duration timeout) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict message,
                         Annotate(socket.ReceiveDict(timeout),
                                  "no stream's publisher has answered"));
  const absl::StatusOr<Value> version = message.GetValue(kVersionKey);
  if (!version.ok()) return Invalid("the peer is not a stream's publisher");
  if (*version != Value(kStreamVersion)) {
    return Unimplemented("the stream has version ", *version,
                         ", but this tdict reads version ", kStreamVersion);
  }
  return Annotate(AsDataLoss(Unpack(message)), "the stream is damaged");
}

absl::Status Welcome::Send(const Channel& socket) const {
  TDICT_ASSIGN_OR_RETURN(
      const TensorDict message,
      TensorDict::Create({}, {{kVersionKey, Value(kStreamVersion)},
                              {"board", board},
                              {"seat", seat},
                              {"slots", slots},
                              {"layout", layout}}));
  TDICT_RETURN_IF_ERROR(socket.Send(message, absl::ZeroDuration()));
  Wake(socket);
  return absl::OkStatus();
}

absl::Status SendInvitation(const Channel& channel, const Channel& socket,
                            absl::Duration timeout) {
  TDICT_ASSIGN_OR_RETURN(const int over, OpenSocket(channel.fd()));
  return SendPacket(over, BytesOf(kInvitation), {socket.fd()},
                    Deadline(timeout));
}

absl::StatusOr<std::shared_ptr<const Channel>> ReceiveInvitation(
    const Channel& channel, absl::Duration timeout) {
  TDICT_ASSIGN_OR_RETURN(const int over, OpenSocket(channel.fd()));
  std::array<std::byte, kMaxPacketBytes> buffer;
  for (const Deadline deadline(timeout);
       AwaitSocket(over, POLLIN, deadline) != 0;) {
    const ForkBarrier barrier;
    TDICT_ASSIGN_OR_RETURN(std::optional<Packet> packet,
                           ReceivePacket(over, absl::MakeSpan(buffer),
                                         Deadline(absl::ZeroDuration())));
    if (!packet) continue;
    if (TextOf(packet->bytes) != kInvitation || packet->descriptors.size() != 1)
      return Invalid("the message is not an invitation to a stream");
    TDICT_ASSIGN_OR_RETURN(Channel socket,
                           Channel::Adopt(packet->descriptors[0].Release(),
                                          {.allow_paths = false}));
    return barrier.Keep(std::move(socket));
  }
  return absl::DeadlineExceededError(absl::StrCat(
      "no invitation came within ", absl::FormatDuration(timeout)));
}

// A full socket wakes its reader anyway, and a closed one has none.
void Wake(const Channel& socket) {
  send(socket.fd(), "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool TakeWake(const Channel& socket) {
  char byte = 0;
  return recv(socket.fd(), &byte, 1, MSG_DONTWAIT) > 0;
}

}  // namespace tdict::internal
