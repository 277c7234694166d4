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

struct ChannelOptions {
  // Whether the peer may have this process open files. By default it may if it
  // runs as the same user.
  std::optional<bool> allow_paths;
  // These three are as in DeserializeOptions.
  bool allow_unsealed = false;
  bool read_only_copies = false;
  std::vector<WireCodec> codecs;
  // A region that arrives a second time stays mapped after its last tensor is
  // dropped, so that a reused slot costs no mapping. This bounds the bytes kept
  // alive in that way, and zero turns it off.
  int64_t retained_bytes = int64_t{64} << 20;
  // Whether Connect() and a Listener accept a peer that runs as another user.
  bool allow_other_users = false;
};

// One end of a two-way connection. Data in shared memory or a mapped file is
// never copied, and both sides see each other's writes. Other data is copied.
//
// A message arrives whole and in order, or not at all, so a channel is still
// usable after a timeout (DeadlineExceeded) or a refused message. Once the peer
// has closed or died, and its messages have been read, calls return
// Unavailable.
//
// Const methods may be called concurrently.
class Channel {
 public:
  // Two connected ends. After a fork, each process closes the one it leaves.
  static absl::StatusOr<std::pair<Channel, Channel>> Pair(
      const ChannelOptions& options = {});

  // Takes over `fd`, which was the fd() of a channel, and closes it on an error
  // too.
  static absl::StatusOr<Channel> Adopt(int fd,
                                       const ChannelOptions& options = {});

  // Connects to a Listener.
  static absl::StatusOr<Channel> Connect(const std::filesystem::path& path,
                                         const ChannelOptions& options = {});

  Channel(Channel&& other) noexcept;
  Channel& operator=(Channel&& other) & noexcept;
  ~Channel();

  // Polls readable when Receive() would not wait. It is closed on exec, so give
  // a new program a dup2() of it. -1 after Close().
  int fd() const;

  // Waits while the peer has too many messages unread.
  absl::Status Send(const Entry& entry,
                    absl::Duration timeout = absl::InfiniteDuration()) const;
  absl::Status Send(const Storage& storage,
                    absl::Duration timeout = absl::InfiniteDuration()) const;

  absl::StatusOr<Entry> Receive(
      absl::Duration timeout = absl::InfiniteDuration()) const;

  // These drop a message of another kind, and return an error.
  absl::StatusOr<TensorDict> ReceiveDict(
      absl::Duration timeout = absl::InfiniteDuration()) const;
  absl::StatusOr<Tensor> ReceiveTensor(
      absl::Duration timeout = absl::InfiniteDuration()) const;
  absl::StatusOr<Storage> ReceiveStorage(
      absl::Duration timeout = absl::InfiniteDuration()) const;

  // Never waits. Gives nothing if no message is there.
  absl::StatusOr<std::optional<Entry>> TryReceive() const;

  // Ends the connection in every process that holds either end, and wakes the
  // calls that wait on it. Messages already sent can still be read.
  void Shutdown() const;

  // Releases this end, as the destructor does. What was received stays valid.
  void Close();

 private:
  struct State;

  explicit Channel(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// Accepts channels at a path, which it removes when it is destroyed.
class Listener {
 public:
  // Replaces a socket that a dead process left at `path`, and nothing else.
  // `options` are those of the channels that it accepts.
  static absl::StatusOr<Listener> Listen(const std::filesystem::path& path,
                                         const ChannelOptions& options = {});

  Listener(Listener&& other) noexcept;
  Listener& operator=(Listener&& other) & noexcept;
  ~Listener();

  // Polls readable when a peer is waiting.
  int fd() const;

  // Returns PermissionDenied for a peer that it turned away. Thread-safe.
  absl::StatusOr<Channel> Accept(
      absl::Duration timeout = absl::InfiniteDuration()) const;

 private:
  struct State;

  explicit Listener(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_CHANNEL_H_
