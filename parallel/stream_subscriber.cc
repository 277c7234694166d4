#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/parallel/internal/channel/socket_path.h"
#include "tdict/parallel/internal/stream/connection.h"
#include "tdict/parallel/internal/stream/lease.h"
#include "tdict/parallel/internal/stream/polling.h"
#include "tdict/parallel/internal/stream/protocol.h"
#include "tdict/parallel/internal/stream/slot_layout.h"
#include "tdict/parallel/internal/stream/unforked.h"
#include "tdict/parallel/internal/stream/welcome.h"
#include "tdict/parallel/stream.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Deadline;
using internal::Lease;
using internal::Role;
using internal::SlotLayout;

// The least time that a publisher is given to answer, once it has been found.
constexpr absl::Duration kAnswerTime = absl::Seconds(1);
// How long a stream must be silent before a subscriber that does not sleep
// asks the system whether the publisher is alive.
constexpr absl::Duration kSilence = absl::Milliseconds(100);

Role RoleOf(Delivery delivery) {
  if (delivery == Delivery::kLatest) return Role::kLatest;
  return delivery == Delivery::kDropOldest ? Role::kDropOldest : Role::kEvery;
}

absl::StatusOr<std::shared_ptr<const Channel>> ConnectTo(
    const std::filesystem::path& path) {
  const internal::ForkBarrier barrier;
  TDICT_ASSIGN_OR_RETURN(Channel socket,
                         Channel::Connect(path, {.allow_paths = false}));
  return barrier.Keep(std::move(socket));
}

}  // namespace

struct Subscriber::State {
  static absl::StatusOr<Subscriber> Join(
      absl::StatusOr<std::shared_ptr<const Channel>> socket,
      const SubscriberOptions& options, Deadline deadline);

  State(std::shared_ptr<internal::Connection> its_connection,
        SlotLayout its_layout, const SubscriberOptions& options)
      : connection(std::move(its_connection)),
        layout(std::move(its_layout)),
        poll_for(options.poll_for),
        reader(connection->board(), connection->seat(), connection->slots(),
               RoleOf(options.delivery)),
        leases(connection->slots()) {
    connection->WakePublisher();
  }
  ~State();

  // Whether there is a message now. Prepares for a sleep if there is none.
  bool ArmAndLook();
  // Updates `hung_up` if the stream has been silent for a while.
  void CheckIfSilent();
  // Whether a message for Take() comes within `timeout`. Returns Unavailable if
  // none ever will.
  absl::StatusOr<bool> Await(absl::Duration timeout) {
    if (!connection->is_inherited() && reader.HasNext()) return true;
    return AwaitSlowly(timeout);
  }
  absl::StatusOr<bool> AwaitSlowly(absl::Duration timeout);
  absl::StatusOr<StreamMessage> Take();
  absl::Status Ended() const;

  const std::shared_ptr<internal::Connection> connection;
  const SlotLayout layout;
  const absl::Duration poll_for;
  internal::SlotReader reader;
  // Null for a slot that has not been received yet.
  std::vector<std::shared_ptr<Lease>> leases;
  std::string path;  // Absolute, or empty after an invitation.
  bool in_event_loop = false;
  bool hung_up = false;
  Deadline silence{kSilence};
  int64_t silent_at = 0;  // What reader.next() was when `silence` began.
};

Subscriber::State::~State() {
  if (connection->is_inherited()) return;
  connection->Leave();
  // A publisher that was killed could not do this itself.
  if (!path.empty()) internal::RemoveIfAbandoned(path, absl::ZeroDuration());
}

absl::StatusOr<Subscriber> Subscriber::State::Join(
    absl::StatusOr<std::shared_ptr<const Channel>> socket,
    const SubscriberOptions& options, Deadline deadline) {
  TDICT_RETURN_IF_ERROR(socket.status());
  TDICT_ASSIGN_OR_RETURN(internal::Welcome welcome,
                         internal::Welcome::Receive(
                             **socket, std::max(deadline.left(), kAnswerTime)));
  TDICT_ASSIGN_OR_RETURN(
      SlotLayout layout,
      SlotLayout::AsPlaced(welcome.layout, welcome.slots.size(1), nullptr));
  if (options.layout) {
    TDICT_ASSIGN_OR_RETURN(const SlotLayout expected, options.layout->Place());
    TDICT_RETURN_IF_ERROR(layout.Expect(expected));
  }
  return Subscriber(
      std::make_unique<State>(std::make_shared<internal::Connection>(
                                  *std::move(socket), std::move(welcome)),
                              std::move(layout), options));
}

bool Subscriber::State::ArmAndLook() {
  connection->AskToBeWoken();
  if (reader.HasNext()) return true;
  connection->ForgetWakes();
  return false;
}

void Subscriber::State::CheckIfSilent() {
  if (silence.left() > absl::ZeroDuration()) return;
  if (silent_at == reader.next())
    hung_up = connection->SleepOrHangUp(Deadline(absl::ZeroDuration()));
  silent_at = reader.next();
  silence = Deadline(kSilence);
}

absl::StatusOr<bool> Subscriber::State::AwaitSlowly(absl::Duration timeout) {
  if (connection->is_inherited()) {
    return internal::Precondition(
        "a subscriber does not survive a fork; subscribe in the process that "
        "receives");
  }
  const auto ready = [&] { return reader.HasNext(); };
  if (std::min(timeout, poll_for) > absl::ZeroDuration() &&
      internal::PollBriefly(ready))
    return true;
  const Deadline deadline(timeout);
  const Deadline awake(poll_for);
  while (true) {
    // Read first, since the publisher's last messages came before its end.
    const bool ended = hung_up || connection->board().closed != 0;
    if (ready()) return true;
    if (ended) return Ended();
    const absl::Duration polling =
        std::min({deadline.left(), awake.left(), kSilence});
    if (polling > absl::ZeroDuration()) {
      if (!internal::PollFor(polling, ready)) CheckIfSilent();
      continue;
    }
    const bool last_look = deadline.left() == absl::ZeroDuration();
    if (last_look && !in_event_loop) {
      CheckIfSilent();
    } else if (!ArmAndLook()) {
      hung_up = connection->SleepOrHangUp(deadline);
    }
    if (last_look && !hung_up && !ready()) return false;
  }
}

absl::Status Subscriber::State::Ended() const {
  return absl::UnavailableError(absl::StrCat(
      "the publisher", path.empty() ? "" : " at ", internal::Printable(path),
      connection->board().closed != 0 ? " has closed the stream"
                                      : " has died"));
}

absl::StatusOr<StreamMessage> Subscriber::State::Take() {
  bool let_go = false;
  const internal::Post post = reader.Take(let_go);
  if (let_go) connection->WakePublisherIfAsleep();
  if (post.slot == internal::kNoSlot) {
    return internal::DataLoss(
        "the stream is damaged: its shared memory names no slot that message ",
        reader.next(), " can be in");
  }
  std::shared_ptr<Lease>& lease = leases[post.slot];
  if (lease == nullptr || !lease->is_reusable()) {
    TDICT_ASSIGN_OR_RETURN(lease, Lease::Make(connection, layout, post.slot));
  }
  return StreamMessage(lease, post.version);
}

StreamMessage::StreamMessage(std::shared_ptr<Lease> lease, int64_t version)
    : view_(&lease->view()), lease_(std::move(lease)), version_(version) {}

StreamMessage::~StreamMessage() {
  if (lease_ != nullptr) lease_->End();
}

absl::StatusOr<Subscriber> Subscriber::Subscribe(
    const std::filesystem::path& path, const SubscriberOptions& options) {
  TDICT_ASSIGN_OR_RETURN(std::string absolute, internal::AbsolutePath(path));
  for (const Deadline deadline(options.timeout);;) {
    absl::StatusOr<Subscriber> joined =
        State::Join(ConnectTo(path), options, deadline);
    if (joined.ok()) {
      joined->state_->path = std::move(absolute);
      return joined;
    }
    if (!absl::IsNotFound(joined.status()) &&
        !absl::IsUnavailable(joined.status()))
      return internal::Annotate(joined.status(), internal::Printable(absolute));
    if (deadline.left() == absl::ZeroDuration()) {
      return absl::DeadlineExceededError(
          absl::StrCat("there is no publisher: ", joined.status().message()));
    }
    absl::SleepFor(std::min(deadline.left(), absl::Milliseconds(10)));
  }
}

absl::StatusOr<Subscriber> Subscriber::Subscribe(
    const Channel& channel, const SubscriberOptions& options) {
  const Deadline deadline(options.timeout);
  return State::Join(internal::ReceiveInvitation(channel, options.timeout),
                     options, deadline);
}

Subscriber::Subscriber(std::unique_ptr<State> state)
    : state_(std::move(state)) {}
Subscriber::Subscriber(Subscriber&& other) noexcept = default;
Subscriber& Subscriber::operator=(Subscriber&& other) & noexcept = default;
Subscriber::~Subscriber() = default;

absl::StatusOr<StreamMessage> Subscriber::Receive(absl::Duration timeout) {
  TDICT_ASSIGN_OR_RETURN(const bool ready, state_->Await(timeout));
  if (ready) return state_->Take();
  return absl::DeadlineExceededError(
      absl::StrCat("no message came within ", absl::FormatDuration(timeout)));
}

absl::StatusOr<std::optional<StreamMessage>> Subscriber::TryReceive() {
  TDICT_ASSIGN_OR_RETURN(const bool ready, state_->Await(absl::ZeroDuration()));
  if (ready) return state_->Take();
  return std::nullopt;
}

int64_t Subscriber::missed() const { return state_->reader.missed(); }

int Subscriber::fd() {
  state_->in_event_loop = true;
  return state_->connection->fd();
}

}  // namespace tdict
