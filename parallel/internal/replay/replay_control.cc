#include "tdict/parallel/internal/replay/replay_control.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/text.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

// What writers change has cache lines of its own.
struct ReplayControl::Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t overwrites;
  int64_t capacity;
  alignas(64) uint64_t next_id;
  int64_t admitted;  // Counted only if the buffer does not overwrite.
  alignas(64) uint32_t announcements;
  uint32_t writers;
  alignas(64) std::array<char, 64> unused;
};

namespace {

constexpr std::array<char, 8> kMagic = {'T', 'D', 'I', 'C', 'T', '-', 'R', 'B'};
// A buffer has the lowest version that can hold it.
constexpr uint32_t kPlainVersion = 1;
constexpr uint32_t kPrioritizedVersion = 2;
constexpr int64_t kMaxCapacity = int64_t{1} << 40;
// No run reaches it, and sums of ids cannot overflow below it.
constexpr uint64_t kIdLimit = uint64_t{1} << 62;

// A writer makes the system call that wakes readers at most once in a tick.
constexpr std::chrono::microseconds kTick(512);
// Nobody announces that a writer has died.
constexpr std::chrono::milliseconds kLongestSleep(100);
// A real-time writer holds a lock on this byte, which is no writer's number.
constexpr int64_t kRealTimeByte = 1;

static_assert(std::atomic_ref<uint64_t>::is_always_lock_free);

uint32_t LapOf(uint64_t stamp) { return stamp >> 32; }

}  // namespace

absl::StatusOr<ReplayControl::Initial> ReplayControl::InitialFor(
    int64_t capacity, bool overwrites, bool prioritized) {
  static_assert(sizeof(Header) == 256 && sizeof(Slot) == 16);
  if (capacity < 1 || capacity > kMaxCapacity)
    return Invalid("the capacity is ", capacity, ", but must be from 1 to ",
                   kMaxCapacity);
  const Header header{kMagic, prioritized ? kPrioritizedVersion : kPlainVersion,
                      uint32_t{overwrites}, capacity};
  const int64_t size =
      int64_t{sizeof(Header)} + capacity * int64_t{sizeof(Slot)};
  return Initial{std::string(reinterpret_cast<const char*>(&header),
                             offsetof(Header, capacity) + sizeof(capacity)),
                 prioritized
                     ? CeilDiv(size, 64) * 64 + PriorityTree::BytesFor(capacity)
                     : size};
}

absl::StatusOr<std::unique_ptr<ReplayControl>> ReplayControl::Attach(
    Storage storage, File file) {
  const auto* header = reinterpret_cast<const Header*>(storage.data());
  if (storage.size() < int64_t{sizeof(Header)} || header->magic != kMagic)
    return DataLoss(Printable(file.path()),
                    " is not the control data of a replay buffer");
  const uint32_t version = header->version;
  if (version != kPlainVersion && version != kPrioritizedVersion)
    return Unimplemented(Printable(file.path()), " has version ", version,
                         ", and this release reads versions ", kPlainVersion,
                         " and ", kPrioritizedVersion);
  const bool prioritized = version == kPrioritizedVersion;
  auto control =
      std::make_unique<ReplayControl>(std::move(storage), std::move(file));
  const absl::StatusOr<Initial> expected =
      InitialFor(control->capacity_, true, prioritized);
  if (!expected.ok() || expected->size != control->storage_.size() ||
      std::atomic_ref(control->header_->next_id).load() >= kIdLimit) {
    return DataLoss("the control data of the replay buffer is damaged: it has ",
                    control->storage_.size(), " bytes for a capacity of ",
                    control->capacity_);
  }
  if (prioritized)
    control->priorities_ = std::make_unique<PriorityTree>(
        reinterpret_cast<std::byte*>(control->header_) + expected->size -
            PriorityTree::BytesFor(control->capacity_),
        control->capacity_);
  return control;
}

ReplayControl::ReplayControl(Storage storage, File file)
    : storage_(std::move(storage)),
      header_(
          reinterpret_cast<Header*>(const_cast<std::byte*>(storage_.data()))),
      slots_(reinterpret_cast<Slot*>(header_ + 1)),
      capacity_(header_->capacity),
      overwrites_(header_->overwrites != 0),
      lease_(std::move(file)) {}

int64_t ReplayControl::NextId() const {
  return static_cast<int64_t>(
      std::atomic_ref(header_->next_id).load(std::memory_order_acquire) %
      kIdLimit);
}

absl::Status ReplayControl::Admit(int64_t count) {
  if (lease_.number() == 0) {
    if (real_time_)
      return Precondition(
          "a real-time writer does not survive a fork; call RealTimeWriter() "
          "in the child");
    TDICT_RETURN_IF_ERROR(lease_.Acquire([&] {
      return kFull + 1 +
             std::atomic_ref(header_->writers).fetch_add(1) %
                 (kLapped - kFull - 1);
    }));
    // A save may have replaced the buffer just before the lease was taken.
    TDICT_RETURN_IF_ERROR(CheckNotDeleted());
  }
  if (overwrites_) return absl::OkStatus();
  const std::atomic_ref admitted(header_->admitted);
  for (int64_t taken = admitted.load();
       taken >= 0 && count <= capacity_ - taken;) {
    if (admitted.compare_exchange_weak(taken, taken + count))
      return absl::OkStatus();
  }
  return Exhausted("the replay buffer of ", capacity_, " rows has no room for ",
                   count, " more");
}

absl::Status ReplayControl::EnterRealTime() {
  TDICT_RETURN_IF_ERROR(lease_.LockShared(kRealTimeByte));
  // Claim() will not ask whether a writer lives, so those that have died give
  // up their slots now.
  for (Slot& slot : absl::MakeSpan(slots_, capacity_)) {
    const std::atomic_ref stamp(slot.stamp);
    uint64_t old = stamp.load();
    const uint32_t writer = static_cast<uint32_t>(old) & ~kLapped;
    if (writer > kFull && !lease_.IsAlive(writer))
      stamp.compare_exchange_strong(old, Stamp(LapOf(old), kVoid));
  }
  real_time_ = true;
  WakeReaders();
  return absl::OkStatus();
}

// The stamp changes before the id is given out, and whoever finds it changed
// gives the id out. So there is no moment at which a writer's death leaves an
// id whose fate cannot be told.
ReplayControl::Ticket ReplayControl::Claim(int64_t previous) {
  for (int64_t passed = 0;;) {
    // A real-time writer makes system calls only if every slot is taken.
    const bool may_call = !real_time_ || passed >= capacity_;
    const Ticket ticket = TicketOf(NextId());
    const std::atomic_ref stamp(slots_[ticket.slot].stamp);
    uint64_t old = stamp.load(std::memory_order_acquire);
    if (NextId() != ticket.id) continue;

    bool claimed = false;
    if (LapOf(old) != ticket.lap) {
      // A writer of an earlier lap may still be in the slot, and tear any row
      // put there.
      const uint32_t writer = static_cast<uint32_t>(old) & ~kLapped;
      claimed = writer <= kFull || (may_call && !lease_.IsAlive(writer));
      if (!stamp.compare_exchange_strong(
              old,
              Stamp(ticket.lap, claimed ? lease_.number() : writer | kLapped)))
        continue;
    }
    auto expected = static_cast<uint64_t>(ticket.id);
    std::atomic_ref(header_->next_id)
        .compare_exchange_strong(expected, (expected + 1) % kIdLimit);
    if (claimed) {
      // Whoever sees a byte of the new row must also see the new stamp and id.
      std::atomic_thread_fence(std::memory_order_release);
      std::atomic_ref(slots_[ticket.slot].previous)
          .store(previous, std::memory_order_relaxed);
      return ticket;
    }
    if (LapOf(old) == ticket.lap) continue;
    ++passed;
    if (may_call) sched_yield();
  }
}

void ReplayControl::Commit(const Ticket& ticket) {
  const std::atomic_ref stamp(slots_[ticket.slot].stamp);
  uint64_t old = Stamp(ticket.lap, lease_.number());
  if (stamp.compare_exchange_strong(old, Stamp(ticket.lap, kFull))) return;
  // The others have gone all the way round, so the row is already too old to
  // keep.
  while (static_cast<uint32_t>(old) == (lease_.number() | kLapped) &&
         !stamp.compare_exchange_weak(old, Stamp(LapOf(old), kVoid))) {
  }
}

// A reader cannot say that it waits, since it may be unable to write.
absl::Status ReplayControl::Announce() {
  if (real_time_) return absl::OkStatus();
  const int64_t tick =
      std::chrono::steady_clock::now().time_since_epoch() / kTick;
  if (announced_tick_.load(std::memory_order_relaxed) == tick)
    return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(CheckNotDeleted());
  announced_tick_.store(tick, std::memory_order_relaxed);
  WakeReaders();
  return absl::OkStatus();
}

void ReplayControl::WakeReaders() {
  std::atomic_ref(header_->announcements).fetch_add(1);
  syscall(SYS_futex, &header_->announcements, FUTEX_WAKE,
          std::numeric_limits<int>::max());
}

void ReplayControl::Restore(const Ticket& ticket,
                            std::optional<int64_t> previous) {
  slots_[ticket.slot] = {Stamp(ticket.lap, previous ? kFull : kVoid),
                         previous.value_or(kNoRow)};
  header_->next_id = std::max<uint64_t>(header_->next_id, ticket.id + 1);
  if (!overwrites_) header_->admitted = NextId();
}

absl::Status ReplayControl::CheckNotDeleted() const {
  const std::string& path = MappingOf(storage_)->path;
  // Counting links is quicker than finding a path, and allocates nothing.
  if (path.empty() ||
      lease_.file().Stat().value_or(FileInfo{.links = 1}).links > 0)
    return absl::OkStatus();
  return Precondition(
      Printable(path),
      " was deleted or replaced after it was opened, "
      "so the rows that are appended are lost; open the buffer again");
}

ReplayControl::Range ReplayControl::Ids() const {
  const int64_t end = NextId();
  return {std::max<int64_t>(end - capacity_, 0), end};
}

void ReplayControl::RequestIfCold(absl::Span<const Ticket> windows,
                                  int64_t steps, int64_t drawn) const {
  if (!IsOnDisk(storage_)) return;
  std::vector<int64_t> ends(windows.size() / steps);
  for (size_t i = 0; i < ends.size(); ++i)
    ends[i] = windows[i * steps + drawn].slot;
  storage_.backing()->prefetcher.RequestIfCold(
      ends, [&](absl::Span<const int64_t> some, PageList& pages) {
        for (const int64_t end : some) {
          const int64_t count = std::min(drawn, end) + 1;
          pages.Add(reinterpret_cast<std::byte*>(slots_ + end + 1 - count),
                    count * int64_t{sizeof(Slot)});
        }
      });
}

int64_t ReplayControl::Previous(const Ticket& ticket) const {
  const int64_t previous = std::atomic_ref(slots_[ticket.slot].previous)
                               .load(std::memory_order_relaxed);
  return previous >= 0 && previous < ticket.id ? previous : kNoRow;
}

ReplayControl::RowState ReplayControl::StateOf(const Ticket& ticket) const {
  const std::atomic_ref stamp(slots_[ticket.slot].stamp);
  while (true) {
    const uint64_t seen = stamp.load(std::memory_order_acquire);
    const auto state = static_cast<uint32_t>(seen);
    if (LapOf(seen) != ticket.lap) return RowState::kOverwritten;
    if (state == kFull) return RowState::kHeld;
    if (state == kVoid || (state & kLapped) != 0) return RowState::kAbandoned;
    if (lease_.IsAlive(state)) return RowState::kPending;
    // The writer may have finished the row, and then left.
    if (stamp.load(std::memory_order_acquire) == seen)
      return RowState::kAbandoned;
  }
}

bool ReplayControl::Wait(absl::FunctionRef<bool()> ready,
                         absl::Duration timeout) const {
  const Deadline deadline(timeout);
  std::optional<uint32_t> quiet_since;
  while (true) {
    const uint32_t announcements =
        std::atomic_ref(header_->announcements).load();
    if (ready()) return true;
    const absl::Duration left = deadline.left();
    if (left <= absl::ZeroDuration()) return false;
    // Rows go unannounced only within a tick of an announcement. After a whole
    // tick without one, the next row is sure to bring one, unless its writer is
    // a real-time one.
    const bool will_be_woken = quiet_since == announcements &&
                               !IsByteLocked(lease_.file().fd(), kRealTimeByte);
    const timespec sleep = absl::ToTimespec(std::min(
        left, absl::FromChrono(will_be_woken ? kLongestSleep : kTick)));
    if (syscall(SYS_futex, &header_->announcements, FUTEX_WAIT, announcements,
                &sleep) != 0 &&
        errno == ETIMEDOUT)
      quiet_since = announcements;
  }
}

}  // namespace tdict::internal
