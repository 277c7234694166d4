#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/debugging/leak_check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/memmap/handler.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/memmap/internal/memory_limit.h"
#include "tdict/memmap/internal/prefault.h"
#include "tdict/parallel/internal/stream/polling.h"
#include "tdict/parallel/internal/stream/protocol.h"
#include "tdict/parallel/internal/stream/roster.h"
#include "tdict/parallel/internal/stream/slot_layout.h"
#include "tdict/parallel/internal/stream/unforked.h"
#include "tdict/parallel/internal/stream/welcome.h"
#include "tdict/parallel/stream.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace internal {

// What a slot needs of its publisher in order to go back unpublished.
struct Lender {
  Lender(Storage its_memory, Board& its_board, Welcome welcome, int slots,
         int eager)
      : memory(std::move(its_memory)),
        board(its_board),
        writer(board, slots, eager),
        roster(std::move(welcome)) {}

  const Storage memory;  // The slots, and then the board.
  Board& board;
  SlotWriter writer;
  Roster roster;
};

// One slot. Its publisher owns it, except while a StreamSlot does.
struct Loan {
  SlotDict dict;
  int slot = kNoSlot;
  std::weak_ptr<Lender> lender;
  Origin origin;
};

}  // namespace internal

namespace {

using internal::Board;
using internal::Loan;
using internal::SlotLayout;

// Slots are cheap to keep ready up to this size in all, and the more of them
// are free, the less often the publisher has to look at its subscribers.
constexpr int64_t kEagerBytes = int64_t{16} << 20;

// An odd number of cache lines, so that the same field of every slot does not
// fall into the same few sets of the cache.
int64_t StrideFor(int64_t size) {
  return internal::RoundUp(size, internal::kLeafAlignment) |
         internal::kLeafAlignment;
}

absl::StatusOr<int> CountSlots(const PublisherOptions& options,
                               int64_t stride) {
  const int slots = options.slots.value_or(
      std::clamp<int64_t>((int64_t{1} << 30) / stride, 4, 64));
  if (slots < 2 || slots > internal::kMaxSlots) {
    return internal::Invalid("a stream has 2 to ", internal::kMaxSlots,
                             " slots, not ", slots);
  }
  TDICT_RETURN_IF_ERROR(
      internal::Annotate(internal::CheckFitsInMemory(slots * stride),
                         "a stream of ", slots, " slots"));
  return slots;
}

// A welcome without a seat, over a read-only mapping of `region`.
absl::StatusOr<internal::Welcome> MakeWelcome(const Handler& region,
                                              const SlotLayout& layout,
                                              const Shape& slots) {
  TDICT_ASSIGN_OR_RETURN(const Storage memory,
                         internal::LoadHandler(region, Access::kReadOnly));
  internal::Welcome welcome;
  TDICT_ASSIGN_OR_RETURN(
      welcome.board,
      Tensor::FromStorage(memory, DType::kUInt8, {sizeof(Board)},
                          memory.size() - int64_t{sizeof(Board)}));
  TDICT_ASSIGN_OR_RETURN(welcome.slots,
                         Tensor::FromStorage(memory, DType::kUInt8, slots));
  TDICT_ASSIGN_OR_RETURN(const internal::SlotDict first, layout.Over(memory));
  welcome.layout = first.view().dict;
  return welcome;
}

absl::Status Inherited() {
  return internal::Precondition(
      "a publisher does not survive a fork; create it in the process that "
      "publishes");
}

}  // namespace

struct Publisher::State {
  // Has the slot's memory mapped, and makes its dict.
  absl::Status Prepare(int slot);

  template <typename Ready>
  bool Await(const Ready& ready, absl::Duration timeout) {
    const internal::Deadline deadline(timeout);
    return internal::PollFor(std::min(poll_for, timeout), ready) ||
           (deadline.left() > absl::ZeroDuration() &&
            lender->roster.Sleep(ready, deadline));
  }

  SlotLayout layout;
  int64_t stride;
  absl::Duration poll_for;
  // A dict of the layout, to check data against.
  TensorDict model;
  std::shared_ptr<internal::Lender> lender;
  // Null for a slot that is borrowed, or has no dict at present.
  std::vector<std::unique_ptr<Loan>> loans;
  internal::Origin origin;
};

absl::Status Publisher::State::Prepare(int slot) {
  TDICT_ASSIGN_OR_RETURN(absl::Span<std::byte> bytes,
                         lender->memory.MutableBytes());
  bytes = bytes.subspan(slot * stride, stride);
  internal::PrefaultForWriting(lender->memory, bytes);
  // A borrowed storage is sent over a channel as a copy, as it must be.
  TDICT_ASSIGN_OR_RETURN(
      internal::SlotDict dict,
      layout.Over(Storage::Wrap(bytes, [memory = lender->memory] {})));
  loans[slot] = std::make_unique<Loan>(
      Loan{.dict = std::move(dict), .slot = slot, .lender = lender});
  return absl::OkStatus();
}

StreamSlot::StreamSlot(std::unique_ptr<Loan> loan)
    : view_(&loan->dict.view()), loan_(loan.release()) {}

void StreamSlot::Abandon::operator()(Loan* loan) const {
  const std::unique_ptr<Loan> owned(loan);
  if (loan->origin.is_inherited()) return;
  if (const auto lender = loan->lender.lock()) {
    lender->writer.Abandon(loan->slot);
    lender->roster.Notify();
  }
}

absl::StatusOr<Publisher> Publisher::Create(const StreamLayout& layout,
                                            const PublisherOptions& options) {
  TDICT_ASSIGN_OR_RETURN(SlotLayout placed, layout.Place());
  const int64_t stride = StrideFor(placed.size());
  TDICT_ASSIGN_OR_RETURN(const int slots, CountSlots(options, stride));
  const int eager = std::clamp<int64_t>(kEagerBytes / stride, 2, slots);

  const int64_t board_offset =
      internal::RoundUp(slots * stride, alignof(Board));
  TDICT_ASSIGN_OR_RETURN(
      const Handler region,
      Handler::Create(board_offset + sizeof(Board), /*sparse=*/true));
  TDICT_ASSIGN_OR_RETURN(const Storage memory,
                         internal::LoadHandler(region, Access::kReadWrite));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes,
                         memory.MutableBytes());
  TDICT_ASSIGN_OR_RETURN(const internal::Welcome welcome,
                         MakeWelcome(region, placed, {slots, stride}));
  auto state = std::make_unique<State>(State{
      .layout = std::move(placed),
      .stride = stride,
      .poll_for = options.poll_for,
      .model = welcome.layout,
      .lender = std::make_shared<internal::Lender>(
          memory, *new (&bytes[board_offset]) Board(), welcome, slots, eager),
      .loans = std::vector<std::unique_ptr<Loan>>(slots)});
  for (int slot = 0; slot < eager; ++slot)
    TDICT_RETURN_IF_ERROR(state->Prepare(slot));
  TDICT_RETURN_IF_ERROR(state->lender->roster.Start(options.path));
  return Publisher(std::move(state));
}

Publisher::Publisher(std::unique_ptr<State> state) : state_(std::move(state)) {}
Publisher::Publisher(Publisher&& other) noexcept = default;

Publisher& Publisher::operator=(Publisher&& other) & noexcept {
  Publisher taken(std::move(other));
  std::swap(state_, taken.state_);
  return *this;
}

Publisher::~Publisher() {
  if (state_ == nullptr) return;
  if (state_->origin.is_inherited()) {
    // A forked child has no thread to join, and may have a mutex that it held.
    absl::IgnoreLeak(state_.release());
  } else {
    state_->lender->board.closed.store(1);
  }
}

absl::Status Publisher::Invite(const Channel& channel, absl::Duration timeout) {
  if (state_->origin.is_inherited()) return Inherited();
  return state_->lender->roster.Invite(channel, timeout);
}

absl::Status Publisher::AwaitSubscribers(int count, absl::Duration timeout) {
  if (state_->origin.is_inherited()) return Inherited();
  int64_t joined = 0;
  const auto enough = [&] {
    joined = std::ranges::count_if(
        state_->lender->roster.seats(),
        [](const internal::Seat* seat) { return seat->joined != 0; });
    return joined >= count;
  };
  if (state_->Await(enough, timeout)) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat("the stream has ", joined, " of ", count,
                   " subscribers after ", absl::FormatDuration(timeout)));
}

absl::StatusOr<StreamSlot> Publisher::Borrow(absl::Duration timeout) {
  if (state_->origin.is_inherited()) return Inherited();
  internal::Lender& lender = *state_->lender;
  int slot = internal::kNoSlot;
  const auto borrowed = [&] {
    slot = lender.writer.Borrow(lender.roster.seats());
    return slot != internal::kNoSlot;
  };
  if (!borrowed() && !state_->Await(borrowed, timeout)) {
    return absl::DeadlineExceededError(
        absl::StrCat("all ", state_->loans.size(),
                     " slots of the stream are still held or unread after ",
                     absl::FormatDuration(timeout)));
  }
  std::unique_ptr<Loan>& loan = state_->loans[slot];
  if (loan == nullptr || loan->dict.WasUnlocked())
    TDICT_RETURN_IF_ERROR(state_->Prepare(slot));
  return StreamSlot(std::move(loan));
}

absl::StatusOr<int64_t> Publisher::Publish(StreamSlot slot) {
  if (state_->origin.is_inherited()) return Inherited();
  internal::Lender& lender = *state_->lender;
  const Loan* loan = slot.loan_.get();
  if (loan == nullptr || loan->lender.owner_before(state_->lender) ||
      state_->lender.owner_before(loan->lender))
    return internal::Invalid("the slot was not borrowed from this publisher");
  if (loan->dict.WasUnlocked()) {
    return internal::Precondition(
        "the slot's dict was unlocked, and entries that were set in it would "
        "be lost; write to its leaves in place");
  }
  state_->loans[loan->slot].reset(slot.loan_.release());
  const int64_t version = lender.writer.Publish(loan->slot);
  lender.roster.WakeSleepers();
  return version;
}

absl::StatusOr<int64_t> Publisher::Publish(const TensorDict& data,
                                           absl::Duration timeout) {
  TDICT_RETURN_IF_ERROR(
      internal::FillSlot(state_->model, data, internal::Phase::kCheck));
  TDICT_ASSIGN_OR_RETURN(StreamSlot slot, Borrow(timeout));
  TDICT_RETURN_IF_ERROR(
      internal::FillSlot(slot.dict(), data, internal::Phase::kCommit));
  return Publish(std::move(slot));
}

}  // namespace tdict
