// Packets of bytes and descriptors on a Unix socket of type SOCK_SEQPACKET. The
// kernel delivers each whole or not at all, and closes the descriptors of those
// that are never read.

#ifndef TDICT_PARALLEL_INTERNAL_CHANNEL_PACKET_H_
#define TDICT_PARALLEL_INTERNAL_CHANNEL_PACKET_H_

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"

namespace tdict::internal {

// Well below the default size of a socket's buffer.
inline constexpr size_t kMaxPacketBytes = size_t{32} << 10;

absl::StatusOr<std::pair<Fd, Fd>> SocketPair();

// The user that the other end ran as when it was connected.
absl::StatusOr<uid_t> PeerUser(int socket);

// `fd`, the result of Channel::fd(), or an error if that channel is closed.
absl::StatusOr<int> OpenSocket(int fd);

// Waits for one of the poll() `events`, or a hang-up. Returns those that came,
// which is none at the deadline.
int AwaitSocket(int socket, int events, Deadline deadline);

// Takes any number of descriptors, and at most kMaxPacketBytes.
absl::Status SendPacket(int socket, absl::Span<const std::byte> bytes,
                        absl::Span<const int> descriptors, Deadline deadline);

struct Packet {
  absl::Span<const std::byte> bytes;  // Within the caller's buffer.
  std::vector<Fd> descriptors;
};

// Gives nothing if the deadline passes.
absl::StatusOr<std::optional<Packet>> ReceivePacket(
    int socket, absl::Span<std::byte> buffer, Deadline deadline);

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_CHANNEL_PACKET_H_
