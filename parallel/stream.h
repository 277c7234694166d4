// Streams messages of one fixed layout through shared memory, from one
// publisher to any number of subscribers on this machine. See docs/streams.md.

#ifndef TDICT_PARALLEL_STREAM_H_
#define TDICT_PARALLEL_STREAM_H_

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/internal/stream/slot_view.h"
#include "tdict/tensordict/schema.h"
#include "tdict/tensordict/struct_rows.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

namespace internal {
class Lease;
class SlotLayout;
struct Loan;
}  // namespace internal

// The keys, dtypes and shapes that every message of a stream has.
class StreamLayout {
 public:
  // NOLINTBEGIN(google-explicit-constructor): each of these is a layout.

  // The leaves of `schema`, with no batch dimensions.
  StreamLayout(const Schema& schema);
  StreamLayout(std::initializer_list<LeafSpec> schema)
      : StreamLayout(Schema(schema)) {}

  // The batch size, dimension names and leaves of `example`, whose leaves must
  // be dense tensors. Their elements are not read.
  StreamLayout(const TensorDict& example) : example_(example) {}

  // One Struct in each message, which As<Struct>() then gives in place.
  template <typename Struct>
  StreamLayout(const StructRows<Struct>& fields)
      : tag_(&internal::struct_tag<Struct>), struct_size_(sizeof(Struct)) {
    static_assert(alignof(Struct) <= 64, "a slot is aligned to 64 bytes");
    // Only its addresses are used. It may be too large for the stack.
    static Struct sample;
    example_ = fields.Row(sample);
  }
  // NOLINTEND(google-explicit-constructor)

 private:
  friend class Publisher;
  friend class Subscriber;

  absl::StatusOr<internal::SlotLayout> Place() const;

  absl::StatusOr<TensorDict> example_;
  const char* tag_ = nullptr;
  int64_t struct_size_ = 0;
};

// The place of one message, from Publisher::Borrow(), to fill in and publish.
// It holds zeros or an earlier message, so write every leaf. A slot that is
// destroyed unpublished goes back to its publisher.
class StreamSlot {
 public:
  // A locked dict whose leaves lie in the slot. They must not be written after
  // the slot is published or destroyed.
  const TensorDict& dict() const { return view_->dict; }

  // The slot as a Struct, or null unless the publisher's layout is that struct.
  template <typename Struct>
  Struct* As() const {
    return view_->As<Struct>();
  }

 private:
  friend class Publisher;

  explicit StreamSlot(std::unique_ptr<internal::Loan> loan);

  // Deletes a loan that was not published, and gives its slot back.
  struct Abandon {
    void operator()(internal::Loan* loan) const;
  };

  const internal::SlotView* view_;
  std::unique_ptr<internal::Loan, Abandon> loan_;
};

// A message that was received. It stays valid and unchanged for as long as this
// object, or any dict or tensor taken from it, exists. Then its slot goes back
// to the publisher. It may outlive its subscriber, and any thread may destroy
// it.
class StreamMessage {
 public:
  StreamMessage(StreamMessage&& other) noexcept = default;
  StreamMessage& operator=(StreamMessage other) & noexcept {
    std::swap(view_, other.view_);
    std::swap(lease_, other.lease_);
    version_ = other.version_;
    return *this;
  }
  ~StreamMessage();

  // A locked dict whose read-only leaves lie in the slot.
  const TensorDict& dict() const { return view_->dict; }

  // The message as a Struct, or null unless SubscriberOptions::layout is that
  // struct. The pointer does not keep the slot.
  template <typename Struct>
  const Struct* As() const {
    return view_->As<Struct>();
  }

  // The number of the message. A publisher's first message is 1.
  int64_t version() const { return version_; }

 private:
  friend class Subscriber;

  StreamMessage(std::shared_ptr<internal::Lease> lease, int64_t version);

  const internal::SlotView* view_;
  std::shared_ptr<internal::Lease> lease_;
  int64_t version_;
};

struct PublisherOptions {
  // Where subscribers find the stream: a Unix socket that only this user may
  // connect to. If empty, they need an Invite().
  std::filesystem::path path;
  // How many messages can exist at once, from 2 to 4,096: those that are being
  // written, unread or held, and the newest. By default 64, or as many as fit
  // in 1 GiB, but at least 4. Past the first 16 MiB, a slot takes memory only
  // once it is needed.
  std::optional<int> slots;
  // How long Borrow() polls before it sleeps. With absl::InfiniteDuration() it
  // never sleeps.
  absl::Duration poll_for = absl::Microseconds(100);
};

// The sending end of a stream. Destroying it ends the stream and removes its
// path. A thread of its own admits subscribers and notices their deaths.
//
// One thread at a time may use it. In a forked child, its methods return
// FailedPrecondition.
class Publisher {
 public:
  // Starts a stream. Replaces the path of a publisher that has died, but
  // returns AlreadyExists for a live one's, or for any other file.
  static absl::StatusOr<Publisher> Create(const StreamLayout& layout,
                                          const PublisherOptions& options = {});

  Publisher(Publisher&& other) noexcept;
  Publisher& operator=(Publisher&& other) & noexcept;
  ~Publisher();

  // Sends one message over `channel`, with which the peer can call
  // Subscriber::Subscribe(). The channel is free for other use afterwards.
  absl::Status Invite(const Channel& channel,
                      absl::Duration timeout = absl::InfiniteDuration());

  // Waits until the stream has at least `count` subscribers, so that they get
  // the next message. Returns DeadlineExceeded after `timeout`.
  absl::Status AwaitSubscribers(
      int count, absl::Duration timeout = absl::InfiniteDuration());

  // Takes a free slot. Waits while all are held, or unread by a subscriber with
  // Delivery::kEvery. Returns DeadlineExceeded after `timeout`.
  absl::StatusOr<StreamSlot> Borrow(
      absl::Duration timeout = absl::InfiniteDuration());

  // Makes a slot from Borrow() the newest message, and returns its version.
  // Never waits.
  absl::StatusOr<int64_t> Publish(StreamSlot slot);

  // Borrows a slot, copies `data` into it, and publishes it. `data` must have
  // exactly the keys, dtypes and shapes of the layout. Returns the version, or
  // DeadlineExceeded if no slot is free within `timeout`.
  absl::StatusOr<int64_t> Publish(
      const TensorDict& data,
      absl::Duration timeout = absl::InfiniteDuration());

 private:
  struct State;

  explicit Publisher(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// Which messages a subscriber gets. It never gets one twice or out of order.
enum class Delivery : uint8_t {
  // Every message that is published after it subscribed. When it falls behind
  // by all the slots, the publisher waits.
  kEvery,
  // Every message that is published after it subscribed, except that when it
  // falls behind by all the slots, its oldest unread messages are dropped.
  kDropOldest,
  // The newest message, even if that was published before it subscribed.
  kLatest,
};

struct SubscriberOptions {
  Delivery delivery = Delivery::kEvery;
  // If set, a stream with other keys, dtypes or shapes is refused. For a
  // struct, each field must also lie at the same offset.
  std::optional<StreamLayout> layout;
  // How long Receive() polls before it sleeps. With absl::InfiniteDuration() it
  // never sleeps.
  absl::Duration poll_for = absl::Microseconds(100);
  // How long Subscribe() waits for a publisher to start at the path, or for an
  // invitation to come over the channel.
  absl::Duration timeout = absl::Seconds(10);
};

// A receiving end of a stream. Once the publisher has closed the stream or
// died, and its messages have been read, calls return Unavailable. Subscribe
// again to follow a publisher that was restarted.
//
// One thread at a time may use it. In a forked child, its methods return
// FailedPrecondition, and the messages that were held at the fork may change.
class Subscriber {
 public:
  // Subscribes to the stream at `path`. Returns DeadlineExceeded if there is no
  // publisher within `options.timeout`, and InvalidArgument, with the key that
  // differs, if the stream does not have `options.layout`.
  static absl::StatusOr<Subscriber> Subscribe(
      const std::filesystem::path& path, const SubscriberOptions& options = {});

  // Subscribes through the next message on `channel`, which must come from
  // Publisher::Invite(). A message of another kind is discarded, and an error
  // is returned.
  static absl::StatusOr<Subscriber> Subscribe(
      const Channel& channel, const SubscriberOptions& options = {});

  Subscriber(Subscriber&& other) noexcept;
  Subscriber& operator=(Subscriber&& other) & noexcept;
  ~Subscriber();

  // Waits for a message that is newer than the last one received. Returns
  // DeadlineExceeded after `timeout`.
  absl::StatusOr<StreamMessage> Receive(
      absl::Duration timeout = absl::InfiniteDuration());

  // The message that Receive() would return, or nullopt if it would wait.
  absl::StatusOr<std::optional<StreamMessage>> TryReceive();

  // How many messages were dropped or skipped before the last one received.
  int64_t missed() const;

  // A descriptor for an event loop, which the subscriber keeps owning. It polls
  // as readable when Receive() would not wait, and stays so until TryReceive()
  // has returned nullopt. Once this has been called, the subscriber counts as
  // asleep whenever it has found no message.
  int fd();

 private:
  struct State;

  explicit Subscriber(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_STREAM_H_
