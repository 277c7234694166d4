// A message is one packet. Its bytes are a wire frame. A frame that is too
// large for that lies in shared memory instead, whose descriptor comes last in
// a packet of no bytes.

#include "tdict/parallel/channel.h"

#include <sys/socket.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/parallel/internal/channel/packet.h"
#include "tdict/parallel/internal/channel/receiver.h"
#include "tdict/parallel/internal/channel/sender.h"
#include "tdict/serialization/internal/wire/wire_cache.h"
#include "tdict/serialization/internal/wire/wire_decoder.h"
#include "tdict/serialization/internal/wire/wire_encoder.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Deadline;
using internal::Fd;
using internal::OpenSocket;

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
        regions(options.retained_bytes),
        sender(receiving.codecs, regions, options.sole_receiver),
        receiver(receiving, regions, options.sole_receiver) {}

  const Fd socket;
  const DeserializeOptions receiving;
  internal::RegionCache regions;
  internal::Sender sender;
  internal::Receiver receiver;
};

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
  TDICT_ASSIGN_OR_RETURN(const int socket, OpenSocket(fd()));
  return state_->sender.Send(socket, entry, Deadline(timeout));
}

absl::Status Channel::Send(const Storage& storage,
                           absl::Duration timeout) const {
  TDICT_ASSIGN_OR_RETURN(const Tensor bytes, internal::AsByteTensor(storage));
  return Send(bytes, timeout);
}

absl::StatusOr<Entry> Channel::Receive(absl::Duration timeout) const {
  TDICT_ASSIGN_OR_RETURN(const int socket, OpenSocket(fd()));
  TDICT_ASSIGN_OR_RETURN(std::optional<Entry> entry,
                         state_->receiver.Receive(socket, Deadline(timeout)));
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
  TDICT_ASSIGN_OR_RETURN(const int socket, OpenSocket(fd()));
  return state_->receiver.Receive(socket, Deadline(absl::ZeroDuration()));
}

void Channel::Shutdown() const {
  if (state_) shutdown(fd(), SHUT_RDWR);
}

void Channel::Close() { state_.reset(); }

}  // namespace tdict
