// A message is one packet. Its bytes are a wire frame. A frame that is too
// large for that lies in shared memory instead, whose descriptor comes last in
// a packet of no bytes.

#include "tdict/parallel/channel.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/memmap/handler.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/memmap/internal/prefault.h"
#include "tdict/parallel/internal/channel/packet.h"
#include "tdict/serialization/internal/wire/wire_cache.h"
#include "tdict/serialization/internal/wire/wire_decoder.h"
#include "tdict/serialization/internal/wire/wire_encoder.h"
#include "tdict/serialization/internal/wire/wire_frame.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Deadline;
using internal::Fd;
using internal::Frame;

constexpr absl::Duration kBriskWait = absl::Microseconds(150);

absl::Status Closed() {
  return internal::Precondition("this end of the channel is closed");
}

absl::StatusOr<Handler> CopyToHandler(const Frame& frame) {
  TDICT_ASSIGN_OR_RETURN(Handler handler, Handler::Create(frame.size()));
  TDICT_ASSIGN_OR_RETURN(const Storage storage,
                         internal::LoadHandler(handler, Access::kReadWrite));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> zeros,
                         storage.MutableBytes());
  internal::PrefaultForWriting(storage, zeros);
  TDICT_RETURN_IF_ERROR(frame.CopyTo(zeros));
  return handler;
}

// The bytes of a frame that came in shared memory. They hold no descriptor.
absl::StatusOr<Storage> LoadFrame(Fd fd) {
  const bool sealed = internal::CannotShrink(fd.get());
  const internal::File file(std::move(fd), "a message in shared memory");
  TDICT_ASSIGN_OR_RETURN(const internal::FileInfo info,
                         internal::StatRegular(file));
  if (sealed) {
    return internal::LoadFile(file, info, info.size,
                              {.access = Access::kReadWrite});
  }
  return internal::LoadFile(
      file, info, info.size,
      {.access = Access::kCopyOnWrite, .loading = Loading::kRead});
}

int SocketOption(int fd, int name) {
  int value = -1;
  socklen_t size = sizeof(value);
  return getsockopt(fd, SOL_SOCKET, name, &value, &size) == 0 ? value : -1;
}

}  // namespace

struct Channel::State {
  State(Fd its_socket, const ChannelOptions& options, bool same_user)
      : socket(std::move(its_socket)),
        receiving{.allow_paths = options.allow_paths.value_or(same_user),
                  .allow_unsealed = options.allow_unsealed,
                  .read_only_copies = options.read_only_copies,
                  .codecs = options.codecs},
        regions(options.retained_bytes) {}

  absl::StatusOr<std::optional<internal::Packet>> AwaitPacket(
      absl::Span<std::byte> buffer, Deadline deadline);
  absl::StatusOr<std::optional<Entry>> Receive(Deadline deadline);

  const Fd socket;
  const DeserializeOptions receiving;
  internal::RegionCache regions;
  // Whether the last message came within kBriskWait.
  std::atomic<bool> brisk = false;
};

// Going to sleep and being woken takes longer than a small message does. So
// while messages follow each other closely, the receiver stays awake between
// them.
absl::StatusOr<std::optional<internal::Packet>> Channel::State::AwaitPacket(
    absl::Span<std::byte> buffer, Deadline deadline) {
  const Deadline soon(kBriskWait);
  const auto is_due = [](const Deadline& end) {
    return end.left() == absl::ZeroDuration();
  };
  while (brisk && !is_due(soon) && !is_due(deadline)) {
    auto packet = internal::ReceivePacket(socket.get(), buffer,
                                          Deadline(absl::ZeroDuration()));
    if (!packet.ok() || packet->has_value()) return packet;
    std::this_thread::yield();
  }
  auto packet = internal::ReceivePacket(socket.get(), buffer, deadline);
  brisk = !is_due(soon);
  return packet;
}

absl::StatusOr<std::optional<Entry>> Channel::State::Receive(
    Deadline deadline) {
  std::array<std::byte, internal::kMaxPacketBytes> buffer;
  TDICT_ASSIGN_OR_RETURN(std::optional<internal::Packet> packet,
                         AwaitPacket(absl::MakeSpan(buffer), deadline));
  if (!packet) return std::nullopt;

  internal::ReceivedFrame frame{.bytes = packet->bytes};
  if (frame.bytes.empty() && !packet->descriptors.empty()) {
    TDICT_ASSIGN_OR_RETURN(Storage storage,
                           LoadFrame(std::move(packet->descriptors.back())));
    packet->descriptors.pop_back();
    frame.bytes = storage.bytes();
    frame.owner = std::move(storage);
  }
  std::vector<Handler> handlers;
  for (Fd& fd : packet->descriptors) {
    TDICT_ASSIGN_OR_RETURN(Handler handler, Handler::Adopt(fd.Release()));
    handlers.push_back(std::move(handler));
  }
  frame.handlers = handlers;
  return internal::DecodeFrame(frame, receiving, &regions);
}

Channel::Channel(std::unique_ptr<State> state) : state_(std::move(state)) {}
Channel::Channel(Channel&& other) noexcept = default;
Channel& Channel::operator=(Channel&& other) & noexcept = default;
Channel::~Channel() = default;

absl::StatusOr<std::pair<Channel, Channel>> Channel::Pair(
    const ChannelOptions& options) {
  TDICT_ASSIGN_OR_RETURN(auto ends, internal::SocketPair());
  TDICT_ASSIGN_OR_RETURN(Channel first, Adopt(ends.first.Release(), options));
  TDICT_ASSIGN_OR_RETURN(Channel second, Adopt(ends.second.Release(), options));
  return std::pair(std::move(first), std::move(second));
}

absl::StatusOr<Channel> Channel::Adopt(int fd, const ChannelOptions& options) {
  Fd socket(fd);
  if (SocketOption(fd, SO_DOMAIN) != AF_UNIX ||
      SocketOption(fd, SO_TYPE) != SOCK_SEQPACKET ||
      internal::SetCloseOnExec(fd) != 0) {
    return internal::Invalid("descriptor ", fd,
                             " is not the end of a channel, which is a Unix "
                             "socket of type SOCK_SEQPACKET");
  }
  TDICT_ASSIGN_OR_RETURN(const uid_t peer, internal::PeerUser(fd));
  return Channel(
      std::make_unique<State>(std::move(socket), options, peer == geteuid()));
}

int Channel::fd() const { return state_ ? state_->socket.get() : -1; }

absl::Status Channel::Send(const Entry& entry, absl::Duration timeout) const {
  if (!state_) return Closed();
  const Deadline deadline(timeout);
  TDICT_ASSIGN_OR_RETURN(
      Frame frame,
      internal::EncodeFrame(entry, internal::References::kDescriptors,
                            state_->receiving.codecs));
  for (const Storage& storage : frame.referenced)
    state_->regions.Remember(storage);

  std::string bytes;
  if (std::cmp_less_equal(frame.size(), internal::kMaxPacketBytes)) {
    TDICT_ASSIGN_OR_RETURN(bytes, frame.ToString());
  } else {
    TDICT_ASSIGN_OR_RETURN(Handler carrier, CopyToHandler(frame));
    frame.handlers.push_back(std::move(carrier));
  }
  absl::InlinedVector<int, 8> descriptors;
  for (const Handler& handler : frame.handlers)
    descriptors.push_back(handler.fd());
  return internal::SendPacket(fd(), internal::BytesOf(bytes), descriptors,
                              deadline);
}

absl::Status Channel::Send(const Storage& storage,
                           absl::Duration timeout) const {
  TDICT_ASSIGN_OR_RETURN(const Tensor bytes, internal::AsByteTensor(storage));
  return Send(bytes, timeout);
}

absl::StatusOr<Entry> Channel::Receive(absl::Duration timeout) const {
  if (!state_) return Closed();
  TDICT_ASSIGN_OR_RETURN(std::optional<Entry> entry,
                         state_->Receive(Deadline(timeout)));
  if (entry) return *std::move(entry);
  return absl::DeadlineExceededError(
      absl::StrCat("no message came within ", absl::FormatDuration(timeout)));
}

absl::StatusOr<TensorDict> Channel::ReceiveDict(absl::Duration timeout) const {
  return internal::ExpectDict(Receive(timeout));
}

absl::StatusOr<Tensor> Channel::ReceiveTensor(absl::Duration timeout) const {
  return internal::ExpectTensor(Receive(timeout));
}

absl::StatusOr<Storage> Channel::ReceiveStorage(absl::Duration timeout) const {
  return internal::ExpectStorage(Receive(timeout));
}

absl::StatusOr<std::optional<Entry>> Channel::TryReceive() const {
  if (!state_) return Closed();
  return state_->Receive(Deadline(absl::ZeroDuration()));
}

void Channel::Shutdown() const {
  if (state_) shutdown(fd(), SHUT_RDWR);
}

void Channel::Close() { state_.reset(); }

}  // namespace tdict
