// Passes the slots of a stream between its publisher and its subscribers,
// without locks. It knows nothing of dicts, sockets or waiting.
//
// Messages are numbered from 1 by their *version*. The publisher writes the
// Board, which says which slot has which version. Each subscriber writes a Seat
// of its own, which says which slots it holds. No word has two writers (except
// the flags for waking), so a process that is killed or stopped at any point
// leaves nothing half done.
//
// The invariant: the publisher writes to a slot only if the slot's version is
// below Board::oldest and no seat holds it. A subscriber reads a slot only if,
// after marking it as held, it saw that the version was not below `oldest`.
//
// Memory ordering, where every access is sequentially consistent unless the
// code says otherwise:
//
// 1. The publisher stores `oldest` and then loads `held`. A subscriber stores
//    `held` and then loads `oldest`. So at least one of them sees the other's
//    store: either the publisher leaves the slot alone, or the subscriber lets
//    it go unread.
// 2. A slot's bytes are written before its post is stored, and read after that
//    is loaded. They are read before `held` is cleared, and written again only
//    after the publisher has seen it clear.
// 3. A subscriber that joins stores `role` and then loads `latest`, and the
//    publisher stores `latest` and then loads `role`. If the publisher missed
//    the role, it moved `oldest` no further than a version that the subscriber
//    saw, and the subscriber starts after that.
// 4. Whoever is about to sleep sets its flag and then looks for work. The other
//    side makes work and then loads the flag. As in 1, no wake-up is lost.

#ifndef TDICT_PARALLEL_INTERNAL_STREAM_PROTOCOL_H_
#define TDICT_PARALLEL_INTERNAL_STREAM_PROTOCOL_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

inline constexpr int kMaxSlots = 4096;
inline constexpr int kNoSlot = -1;

// A version and its slot in one word, so that they are read together.
struct Post {
  static Post Of(uint64_t word) {
    return {static_cast<int64_t>(word / kMaxSlots),
            static_cast<int>(word % kMaxSlots)};
  }
  uint64_t word() const { return version * uint64_t{kMaxSlots} + slot; }

  int64_t version = 0;
  int slot = kNoSlot;
};

// Board and Seat lie in shared memory, and start as zeros. Words that change at
// different times are two cache lines apart, since lines are fetched in pairs.
struct Board {
  alignas(128) std::atomic<uint64_t> latest;
  // Never decreases, and never passes the latest version.
  alignas(128) std::atomic<int64_t> oldest;
  // Whether the publisher ended the stream, as opposed to dying.
  std::atomic<uint8_t> closed;
  // The post of a version is at that version modulo bit_ceil(slots).
  alignas(128) std::array<std::atomic<uint64_t>, kMaxSlots> posts;
};

// What a subscriber asks the publisher to keep for it, besides what it holds.
enum class Role : uint8_t {
  kAbsent,      // Nothing, since it has not joined yet or has left.
  kLatest,      // Nothing, since the latest message is always kept.
  kDropOldest,  // Its unread messages, while there are free slots.
  kEvery,       // Its unread messages.
};

struct Seat {
  alignas(128) std::atomic<Role> role;
  // Set after `role`, once the subscriber knows at which version it starts.
  std::atomic<uint8_t> joined;
  // Each is set by the side that it names. The other side clears it, and then
  // wakes the sleeper.
  std::atomic<uint8_t> subscriber_sleeps;
  std::atomic<uint8_t> publisher_sleeps;
  // The first version that the subscriber has not read.
  alignas(128) std::atomic<int64_t> cursor;
  std::array<std::atomic<uint8_t>, kMaxSlots> held;
};

static_assert(std::atomic<uint64_t>::is_always_lock_free);

// Clears one of a seat's two flags, and returns whether it was set.
inline bool TakeFlag(std::atomic<uint8_t>& flag) {
  return flag.load() != 0 && flag.exchange(0) != 0;
}

// The publisher's side. It takes no index from shared memory.
class SlotWriter {
 public:
  // The slots from `eager` on are used only when no other is free.
  SlotWriter(Board& board, int slots, int eager);

  // A slot that nobody reads, or kNoSlot. `seats` has every live subscriber
  // that may have seen the board.
  int Borrow(absl::Span<Seat* const> seats);

  // Makes a borrowed slot the latest message, and returns its version.
  int64_t Publish(int slot);

  // Takes a borrowed slot back unpublished. Thread-safe.
  void Abandon(int slot) { borrowed_[slot].store(0); }

 private:
  // The first version that a seat with `role` or a greater one still needs.
  int64_t FirstNeeded(absl::Span<Seat* const> seats, Role role) const;
  // Withdraws the versions below `oldest`, and frees the slots that nobody
  // holds.
  void Reclaim(absl::Span<Seat* const> seats, int64_t oldest);

  Board& board_;
  const int slots_;
  const uint64_t mask_;
  int used_;
  int64_t latest_ = 0;
  int64_t oldest_ = 1;
  // Each used slot is in one of these three. `posted_` is a private copy of the
  // board's posts. `pending_` has the slots that are borrowed, or were
  // withdrawn while someone held them.
  std::vector<int> free_;
  std::vector<int> posted_;
  std::vector<int> pending_;
  std::vector<std::atomic<uint8_t>> borrowed_;
};

// A subscriber's side. It checks whatever it reads from the board.
class SlotReader {
 public:
  // Joins the stream. `role` is not kAbsent.
  SlotReader(const Board& board, Seat& seat, int slots, Role role);

  // Whether there is a new message. This is the load to poll.
  bool HasNext() const { return Look(next_).version >= next_; }

  // Holds the next message, after HasNext() was true. Its slot is kNoSlot if
  // the board is damaged. `let_go` is set if a slot was held for a moment, so
  // that the publisher may have to be woken.
  Post Take(bool& let_go);

  int64_t missed() const { return missed_; }
  // The first version that has not been read.
  int64_t next() const { return next_; }

 private:
  // The latest post, or else the one in the place of `version`.
  Post Look(int64_t version) const {
    return Post::Of(role_ == Role::kLatest ? board_.latest
                                           : board_.posts[version & mask_]);
  }

  const Board& board_;
  Seat& seat_;
  const int slots_;
  const uint64_t mask_;
  const Role role_;
  int64_t next_ = 0;
  int64_t missed_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_STREAM_PROTOCOL_H_
