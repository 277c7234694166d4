// Channels that meet at a path.
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/internal/channel/packet.h"
#include "tdict/parallel/internal/channel/socket_path.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::ErrnoError;
using internal::Fd;
using internal::NewSocket;
using internal::Printable;
using internal::SocketAddress;

absl::StatusOr<Channel> Admit(Fd socket, const std::string& path,
                              const ChannelOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const uid_t peer, internal::PeerUser(socket.get()));
  if (peer != geteuid() && !options.allow_other_users) {
    return absl::PermissionDeniedError(
        absl::StrCat("the peer at ", Printable(path), " runs as user ", peer,
                     ", and allow_other_users is off"));
  }
  return Channel::Adopt(socket.Release(), options);
}

}  // namespace

absl::StatusOr<Channel> Channel::Connect(const std::filesystem::path& path,
                                         const ChannelOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const SocketAddress address, SocketAddress::Of(path));
  // Without blocking, so that a listener that has stopped cannot hang us.
  TDICT_ASSIGN_OR_RETURN(Fd socket, NewSocket(SOCK_SEQPACKET | SOCK_NONBLOCK));
  if (const int error = address.Connect(socket))
    return ErrnoError(error, "connect to", path.native());
  return Admit(std::move(socket), path, options);
}

struct Listener::State {
  ~State() {
    // Not in a forked child, and not a path that has been given to another.
    if (getpid() != owner) return;
    const absl::StatusOr<internal::FileInfo> now = internal::Stat(path);
    if (now.ok() && now->id == id) internal::RemoveFile(path).IgnoreError();
  }

  Fd socket;
  std::string path;
  internal::FileId id;
  pid_t owner = getpid();
  ChannelOptions options;
};

Listener::Listener(std::unique_ptr<State> state) : state_(std::move(state)) {}
Listener::Listener(Listener&& other) noexcept = default;
Listener& Listener::operator=(Listener&& other) & noexcept = default;
Listener::~Listener() = default;

absl::StatusOr<Listener> Listener::Listen(const std::filesystem::path& path,
                                          const ChannelOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const SocketAddress address, SocketAddress::Of(path));
  auto state = std::make_unique<State>();
  state->options = options;
  TDICT_ASSIGN_OR_RETURN(state->path, internal::AbsolutePath(path));
  TDICT_ASSIGN_OR_RETURN(state->socket,
                         NewSocket(SOCK_SEQPACKET | SOCK_NONBLOCK));

  int error = address.Bind(state->socket);
  if (error == EADDRINUSE) {
    internal::RemoveIfAbandoned(path, absl::Seconds(1));
    error = address.Bind(state->socket);
  }
  if (error != 0)
    return ErrnoError(error == EADDRINUSE ? EEXIST : error, "listen at",
                      path.native());
  TDICT_ASSIGN_OR_RETURN(const internal::FileInfo info, internal::Stat(path));
  state->id = info.id;

  // Nobody can connect before listen(), so the mode is set in time.
  TDICT_RETURN_IF_ERROR(
      internal::ChangeMode(path, options.allow_other_users ? 0666 : 0600));
  if (listen(state->socket.get(), SOMAXCONN) != 0)
    return ErrnoError(errno, "listen at", path.native());
  return Listener(std::move(state));
}

int Listener::fd() const { return state_->socket.get(); }

absl::StatusOr<Channel> Listener::Accept(absl::Duration timeout) const {
  const internal::Deadline deadline(timeout);
  while (internal::AwaitSocket(fd(), POLLIN, deadline) != 0) {
    Fd socket(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket.valid())
      return Admit(std::move(socket), state_->path, state_->options);
    if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
      return ErrnoError(errno, "accept at", state_->path);
  }
  return absl::DeadlineExceededError(
      absl::StrCat("nobody connected to ", Printable(state_->path), " within ",
                   absl::FormatDuration(timeout)));
}

}  // namespace tdict
