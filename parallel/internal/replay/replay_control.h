// The shared state of a replay buffer: which row each slot holds, and who is
// writing it. docs/replay.md gives the layout and the protocol.
#ifndef TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_CONTROL_H_
#define TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_CONTROL_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/parallel/internal/replay/priority_tree.h"
#include "tdict/parallel/internal/replay/writer_lease.h"
#include "tdict/tensor/storage.h"

namespace tdict::internal {

// Row `id` lives in slot `id % capacity`. Any method may be called
// concurrently, from any number of processes, and none waits for another.
class ReplayControl {
 public:
  static constexpr int64_t kNoRow = -1;

  // A new control block is `header` and then zeros, of `size` bytes in all.
  struct Initial {
    std::string header;
    int64_t size;
  };
  static absl::StatusOr<Initial> InitialFor(int64_t capacity, bool overwrites,
                                            bool prioritized);

  // `storage` maps all of `file`. It must be writable for the methods that
  // write.
  static absl::StatusOr<std::unique_ptr<ReplayControl>> Attach(Storage storage,
                                                               File file);
  ReplayControl(Storage storage, File file);

  int64_t capacity() const { return capacity_; }
  bool overwrites() const { return overwrites_; }

  // Null unless the buffer has priorities. A row gets its own between Claim()
  // and Commit().
  PriorityTree* priorities() const { return priorities_.get(); }

  // Writing. Admit() comes first, and then a Claim() and Commit() for each row.

  // Refuses rows that a full one has no room for.
  absl::Status Admit(int64_t count);

  // From now on, writing makes no system call, and waiting readers look for
  // themselves. Call it after Admit(), and before other threads have the
  // object.
  absl::Status EnterRealTime();

  // A row, by its id and by its place.
  struct Ticket {
    int64_t id;
    int64_t slot;
    uint32_t lap;
  };
  Ticket TicketOf(int64_t id) const {
    return {id, id % capacity_, static_cast<uint32_t>(id / capacity_ + 1)};
  }

  // TicketOf(from.id + count) without a division, for a count below the
  // capacity.
  Ticket Advanced(const Ticket& from, int64_t count) const {
    const bool wraps = from.slot + count >= capacity_;
    return {from.id + count, from.slot + count - (wraps ? capacity_ : 0),
            from.lap + uint32_t{wraps}};
  }

  // The first ticket from `oldest` on that has this slot.
  Ticket InSlot(const Ticket& oldest, int64_t slot) const {
    return Advanced(oldest,
                    slot - oldest.slot + (slot < oldest.slot ? capacity_ : 0));
  }

  // Takes the next id, and hides the row that was in its slot.
  Ticket Claim(int64_t previous);
  void Commit(const Ticket& ticket);
  // Lets those in Wait() see what was committed. Refuses if the buffer's files
  // are found to have been deleted.
  absl::Status Announce();

  // Records an id in a buffer that nobody else has open. `previous` is absent
  // if the id has no row.
  void Restore(const Ticket& ticket, std::optional<int64_t> previous);

  // Reading. A copy of a row is whole if Holds() was true before it was made,
  // and its id is at least OldestIntact() after.

  // The ids that the slots stand for. `end` is the next to be given out.
  struct Range {
    int64_t begin;
    int64_t end;
  };
  Range Ids() const;

  bool Holds(const Ticket& ticket) const {
    return std::atomic_ref(slots_[ticket.slot].stamp)
               .load(std::memory_order_acquire) == Stamp(ticket.lap, kFull);
  }
  // No byte of a row changes before its slot's next id has been given out. So
  // this tells as much as a second look at each stamp would, without the cache
  // misses.
  int64_t OldestIntact() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return Ids().begin;
  }
  void Prefetch(const Ticket& ticket) const {
    __builtin_prefetch(&slots_[ticket.slot]);
  }
  // Asks for the pages that have the slot of each window's ticket at `drawn`,
  // and the `drawn` slots before it, if they are cold. A window has `steps`
  // tickets.
  void RequestIfCold(absl::Span<const Ticket> windows, int64_t steps,
                     int64_t drawn) const;
  // The step before this one in its trajectory, or kNoRow. It is a part of the
  // row.
  int64_t Previous(const Ticket& ticket) const;

  enum class RowState : uint8_t {
    kHeld,
    kPending,    // A live writer has not finished it.
    kAbandoned,  // It never was, and never will be, a row.
    kOverwritten,
  };
  // For an id below Ids().end.
  RowState StateOf(const Ticket& ticket) const;

  // Sleeps until `ready` is true, or else returns false at the timeout. It
  // writes nothing.
  bool Wait(absl::FunctionRef<bool()> ready, absl::Duration timeout) const;

 private:
  struct Header;
  struct Slot {
    uint64_t stamp;
    int64_t previous;
  };

  // The low half of a stamp: one of the first two, or a writer's number, with
  // kLapped if the slot was passed over while that writer was in it.
  static constexpr uint32_t kVoid = 0;
  static constexpr uint32_t kFull = 1;
  static constexpr uint32_t kLapped = 1U << 31;

  static constexpr uint64_t Stamp(uint32_t lap, uint32_t state) {
    return uint64_t{lap} << 32 | state;
  }

  int64_t NextId() const;
  absl::Status CheckNotDeleted() const;
  void WakeReaders();

  Storage storage_;
  Header* header_;
  Slot* slots_;
  // Checked once, so they are not read from memory that others can change.
  int64_t capacity_;
  bool overwrites_;
  std::unique_ptr<PriorityTree> priorities_;

  WriterLease lease_;
  bool real_time_ = false;
  std::atomic<int64_t> announced_tick_ = -1;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_REPLAY_REPLAY_CONTROL_H_
