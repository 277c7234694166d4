#include "tdict/parallel/internal/channel/packet.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

// The kernel's SCM_MAX_FD. More than these wait in packets on a socket of their
// own, which is sent in their place, so a message is still one packet.
constexpr size_t kMaxDescriptors = 253;

// Starts every packet: how many descriptors belong to it.
using Count = uint64_t;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes;
};

absl::Status PeerGone() {
  return absl::UnavailableError("the other end of the channel is closed");
}

// Returns zero or the errno, and never waits.
int TrySend(int socket, Count count, absl::Span<const std::byte> bytes,
            absl::Span<const int> descriptors) {
  std::array<iovec, 2> pieces = {
      {{.iov_base = &count, .iov_len = sizeof(count)},
       {.iov_base = const_cast<std::byte*>(bytes.data()),
        .iov_len = bytes.size()}}};
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  ControlBuffer control{};
  if (const size_t size = descriptors.size() * sizeof(int); size > 0) {
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(size);
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(size);
    std::memcpy(CMSG_DATA(rights), descriptors.data(), size);
  }
  return Attempt("send", [&] {
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  });
}

// Sends any number of descriptors. Returns zero or the errno, and never waits.
int TrySendAll(int socket, absl::Span<const std::byte> bytes,
               absl::Span<const int> descriptors) {
  if (descriptors.size() <= kMaxDescriptors)
    return TrySend(socket, descriptors.size(), bytes, descriptors);
  const absl::StatusOr<std::pair<Fd, Fd>> carrier = SocketPair();
  if (!carrier.ok()) return EMFILE;
  for (size_t at = 0; at < descriptors.size(); at += kMaxDescriptors) {
    const int error = TrySend(carrier->first.get(), 0, {},
                              descriptors.subspan(at, kMaxDescriptors));
    // Nobody reads the carrier yet, so waiting for room in it would not help.
    if (error != 0) return error == EAGAIN ? ENOBUFS : error;
  }
  return TrySend(socket, descriptors.size(), bytes, {carrier->second.get()});
}

bool HasUnreadPackets(int socket) {
  int bytes = 0;
  return ioctl(socket, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

// One packet as the kernel gives it.
struct RawPacket {
  Count count = 0;
  Packet packet;
};

// Gives nothing if no packet is there.
absl::StatusOr<std::optional<RawPacket>> ReceiveRaw(
    int socket, absl::Span<std::byte> buffer, int flags) {
  RawPacket raw;
  std::array<iovec, 2> pieces = {
      {{.iov_base = &raw.count, .iov_len = sizeof(raw.count)},
       {.iov_base = buffer.data(), .iov_len = buffer.size()}}};
  ControlBuffer control{};
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  message.msg_control = &control;
  message.msg_controllen = sizeof(control);
  ssize_t size = 0;
  // A reset says that the peer left ours unread. Its own may still be waiting.
  do {
    size = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
  } while (size < 0 && (errno == EINTR || errno == ECONNRESET));
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  if (size < 0) return ErrnoError(errno, "receive from", "the channel");

  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
      continue;
    for (size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
      raw.packet.descriptors.emplace_back(fd);
    }
  }
  if (size == 0) return PeerGone();
  if ((message.msg_flags & MSG_CTRUNC) != 0)
    return ErrnoError(EMFILE, "receive the descriptors of", "a message");
  if ((message.msg_flags & MSG_TRUNC) != 0 ||
      std::cmp_less(size, sizeof(Count))) {
    return DataLoss("the peer sent a packet that is not a tdict message");
  }
  raw.packet.bytes = buffer.first(size - sizeof(Count));
  return raw;
}

// Stops early if the carrier runs dry.
absl::StatusOr<std::vector<Fd>> Unload(int carrier, Count count) {
  std::vector<Fd> descriptors;
  while (descriptors.size() < count) {
    absl::StatusOr<std::optional<RawPacket>> raw =
        ReceiveRaw(carrier, {}, MSG_DONTWAIT);
    if (absl::IsResourceExhausted(raw.status())) return raw.status();
    std::optional<RawPacket> load = raw.ok() ? *std::move(raw) : std::nullopt;
    if (!load || load->packet.descriptors.empty()) break;
    for (Fd& fd : load->packet.descriptors)
      descriptors.push_back(std::move(fd));
  }
  return descriptors;
}

}  // namespace

absl::StatusOr<std::pair<Fd, Fd>> SocketPair() {
  std::array<int, 2> ends{};
  TDICT_RETURN_IF_ERROR(Perform("create", "a channel", [&] {
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  }));
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

absl::StatusOr<uid_t> PeerUser(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    return ErrnoError(errno, "identify", "the peer of a channel");
  return peer.uid;
}

absl::StatusOr<int> OpenSocket(int fd) {
  if (fd < 0) return Precondition("this end of the channel is closed");
  return fd;
}

int AwaitSocket(int socket, int events, Deadline deadline) {
  pollfd watched{.fd = socket, .events = static_cast<int16_t>(events)};
  while (true) {
    const timespec left = absl::ToTimespec(deadline.left());
    const int ready =
        ppoll(&watched, 1, deadline.is_infinite() ? nullptr : &left, nullptr);
    if (ready >= 0) return watched.revents;
    if (errno != EINTR) return events;  // The call that follows tells more.
  }
}

absl::Status SendPacket(int socket, absl::Span<const std::byte> bytes,
                        absl::Span<const int> descriptors, Deadline deadline) {
  bool peer_may_read = true;
  while (true) {
    const int error = TrySendAll(socket, bytes, descriptors);
    if (error == 0) return absl::OkStatus();
    if (error == EPIPE || error == ECONNRESET) return PeerGone();
    if (error == EAGAIN) {
      if (AwaitSocket(socket, POLLOUT, deadline) == 0) break;
    } else if (error == ETOOMANYREFS && peer_may_read) {
      // A user may have only so many descriptors in transit, and no event tells
      // when some arrive. Waiting helps only if some of them are ours.
      peer_may_read =
          HasUnreadPackets(socket) &&
          AwaitSocket(socket, 0, Deadline(absl::Milliseconds(1))) == 0;
      if (peer_may_read && deadline.left() == absl::ZeroDuration()) break;
    } else {
      return ErrnoError(error == ETOOMANYREFS ? EMFILE : error, "send",
                        "a message");
    }
  }
  return absl::DeadlineExceededError(
      "cannot send: the peer has too many messages unread");
}

absl::StatusOr<std::optional<Packet>> ReceivePacket(
    int socket, absl::Span<std::byte> buffer, Deadline deadline) {
  std::optional<RawPacket> raw;
  while (true) {
    TDICT_ASSIGN_OR_RETURN(
        raw,
        ReceiveRaw(socket, buffer, deadline.is_infinite() ? 0 : MSG_DONTWAIT));
    if (raw) break;
    if (deadline.left() == absl::ZeroDuration() ||
        AwaitSocket(socket, POLLIN, deadline) == 0)
      return std::nullopt;
  }
  std::vector<Fd>& descriptors = raw->packet.descriptors;
  if (raw->count > kMaxDescriptors && descriptors.size() == 1) {
    TDICT_ASSIGN_OR_RETURN(descriptors,
                           Unload(descriptors[0].get(), raw->count));
  }
  if (descriptors.size() != raw->count) {
    return DataLoss("a message should have ", raw->count,
                    " descriptors, but has ", descriptors.size());
  }
  return std::move(raw->packet);
}

}  // namespace tdict::internal
