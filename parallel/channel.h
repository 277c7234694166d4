// Hands tensors and dicts to another process on this machine.

#ifndef TDICT_PARALLEL_CHANNEL_H_
#define TDICT_PARALLEL_CHANNEL_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Options for one end of a Channel.
struct ChannelOptions {
  // Whether messages from the peer may make this process open files, even for
  // writing. By default they may if the peer runs as the same user.
  std::optional<bool> allow_paths;
  // Whether to map shared memory that is not sealed against shrinking. The peer
  // could shrink it, and so crash this process with SIGBUS.
  bool allow_unsealed = false;
  // Whether tensors that were sent by value arrive read-only, so that a write
  // fails instead of going unseen by the peer.
  bool read_only_copies = false;
  // Codecs for dicts that are sent as a reference to their file. To send an
  // HDF5 dict, both ends need H5WireCodec() here; without it, Send() refuses
  // one.
  std::vector<WireCodec> codecs;
  // A shared region that is received a second time stays mapped after its last
  // tensor is destroyed, so that a buffer which the peer reuses is not mapped
  // again for every message. This limits the bytes kept alive in that way. The
  // default is 64 MiB, and 0 keeps none.
  int64_t retained_bytes = int64_t{64} << 20;
  // Whether Connect() and a Listener accept a peer that runs as another user.
  bool allow_other_users = false;
  // A promise that this object alone will ever receive on its end: not a copy
  // in a forked process as well, nor a channel that adopts its descriptor. If
  // both ends make it, a message whose layout and retained regions the receiver
  // has is sent as a number, without its description or descriptors.
  bool sole_receiver = false;
};

// One end of a two-way connection over a Unix socket. Data in shared memory or
// a mapped file is sent without a copy, and both sides see each other's writes
// to it. All other data is copied.
//
// A message arrives whole and in order, or not at all, so the channel is still
// usable after a timeout (DeadlineExceeded) or a refused message. Once the peer
// has closed its end or died, and its messages have been read, calls return
// Unavailable.
//
// Const methods may be called concurrently.
class Channel {
 public:
  // Creates two connected ends. After a fork, each process must close the end
  // that it does not use, or it will not notice when its peer exits.
  static absl::StatusOr<std::pair<Channel, Channel>> Pair(
      const ChannelOptions& options = {});

  // Takes ownership of `fd`, a descriptor for one end of a channel, such as a
  // duplicate of fd(). Closes it on an error too.
  static absl::StatusOr<Channel> Adopt(int fd,
                                       const ChannelOptions& options = {});

  // Connects to the Listener at `path`.
  static absl::StatusOr<Channel> Connect(const std::filesystem::path& path,
                                         const ChannelOptions& options = {});

  Channel(Channel&& other) noexcept;
  Channel& operator=(Channel&& other) & noexcept;
  ~Channel();

  // The socket, which the channel keeps owning, or -1 after Close(). It polls
  // as readable when Receive() would not wait. It is closed on exec, so pass a
  // new program a dup2() of it.
  int fd() const;

  // Sends a dict, a tensor or any other entry. Waits while the peer has too
  // many unread messages, and returns DeadlineExceeded after `timeout`.
  absl::Status Send(const Entry& entry,
                    absl::Duration timeout = absl::InfiniteDuration()) const;

  // Sends a storage, for ReceiveStorage(). Waits while the peer has too many
  // unread messages, and returns DeadlineExceeded after `timeout`.
  absl::Status Send(const Storage& storage,
                    absl::Duration timeout = absl::InfiniteDuration()) const;

  // Waits for the next message. Returns DeadlineExceeded after `timeout`.
  absl::StatusOr<Entry> Receive(
      absl::Duration timeout = absl::InfiniteDuration()) const;

  // Waits for the next message, which must be a dict. A message of another kind
  // is discarded, and an error is returned.
  absl::StatusOr<TensorDict> ReceiveDict(
      absl::Duration timeout = absl::InfiniteDuration()) const;

  // Waits for the next message, which must be a dense tensor. A message of
  // another kind is discarded, and an error is returned.
  absl::StatusOr<Tensor> ReceiveTensor(
      absl::Duration timeout = absl::InfiniteDuration()) const;

  // Waits for the next message, which must be a storage. A message of another
  // kind is discarded, and an error is returned.
  absl::StatusOr<Storage> ReceiveStorage(
      absl::Duration timeout = absl::InfiniteDuration()) const;

  // The next message, or nullopt if none has arrived. Never waits.
  absl::StatusOr<std::optional<Entry>> TryReceive() const;

  // Ends the connection for every process that holds either end, and wakes the
  // calls that are waiting on it. Messages that were already sent can still be
  // read.
  void Shutdown() const;

  // Closes this process's descriptor, as the destructor does. Data that was
  // received stays valid.
  void Close();

 private:
  struct State;

  explicit Channel(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// A Unix socket at a path, which accepts channels from Channel::Connect(). The
// destructor removes the path.
class Listener {
 public:
  // Starts listening at `path`. Replaces a socket that a dead process left
  // there, but never any other file. `options` apply to the accepted channels.
  static absl::StatusOr<Listener> Listen(const std::filesystem::path& path,
                                         const ChannelOptions& options = {});

  Listener(Listener&& other) noexcept;
  Listener& operator=(Listener&& other) & noexcept;
  ~Listener();

  // The socket, which the listener keeps owning. It polls as readable when a
  // peer is waiting.
  int fd() const;

  // Waits for a peer to connect. Returns DeadlineExceeded after `timeout`, and
  // PermissionDenied if it rejected a peer that runs as another user (see
  // `allow_other_users`). Thread-safe.
  absl::StatusOr<Channel> Accept(
      absl::Duration timeout = absl::InfiniteDuration()) const;

 private:
  struct State;

  explicit Listener(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_CHANNEL_H_
