#include "tdict/parallel/internal/stream/protocol.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace tdict::internal {
namespace {

uint64_t MaskFor(int slots) { return std::bit_ceil<uint64_t>(slots) - 1; }

}  // namespace

SlotWriter::SlotWriter(Board& board, int slots, int eager)
    : board_(board),
      slots_(slots),
      mask_(MaskFor(slots)),
      used_(eager),
      posted_(mask_ + 1),
      borrowed_(slots) {
  free_.reserve(slots);
  pending_.reserve(slots);
  for (int slot = eager; slot-- > 0;) free_.push_back(slot);
}

// The seats are read only once the free slots have run out, which spares most
// messages the cache misses.
int SlotWriter::Borrow(absl::Span<Seat* const> seats) {
  if (free_.empty()) Reclaim(seats, FirstNeeded(seats, Role::kDropOldest));
  if (free_.empty() && used_ < slots_) free_.push_back(used_++);
  while (free_.empty() && oldest_ < FirstNeeded(seats, Role::kEvery))
    Reclaim(seats, oldest_ + 1);
  if (free_.empty()) return kNoSlot;
  const int slot = free_.back();
  free_.pop_back();
  borrowed_[slot].store(1, std::memory_order_relaxed);
  pending_.push_back(slot);
  return slot;
}

int64_t SlotWriter::Publish(int slot) {
  *std::find(pending_.rbegin(), pending_.rend(), slot) = pending_.back();
  pending_.pop_back();
  borrowed_[slot].store(0, std::memory_order_relaxed);
  const Post post{++latest_, slot};
  posted_[latest_ & mask_] = slot;
  board_.posts[latest_ & mask_].store(post.word());
  board_.latest.store(post.word());
  return latest_;
}

int64_t SlotWriter::FirstNeeded(absl::Span<Seat* const> seats,
                                Role role) const {
  int64_t first = latest_;
  for (const Seat* seat : seats) {
    if (seat->role.load() >= role) first = std::min(first, seat->cursor.load());
  }
  return first;
}

void SlotWriter::Reclaim(absl::Span<Seat* const> seats, int64_t oldest) {
  if (oldest > oldest_) board_.oldest.store(oldest);
  for (; oldest_ < oldest; ++oldest_)
    pending_.push_back(posted_[oldest_ & mask_]);
  std::erase_if(pending_, [&](int slot) {
    const auto holds = [slot](Seat* seat) { return seat->held[slot] != 0; };
    if (borrowed_[slot] != 0 || std::ranges::any_of(seats, holds)) return false;
    free_.push_back(slot);
    return true;
  });
}

SlotReader::SlotReader(const Board& board, Seat& seat, int slots, Role role)
    : board_(board),
      seat_(seat),
      slots_(slots),
      mask_(MaskFor(slots)),
      role_(role) {
  seat_.role.store(role);
  const int64_t latest = Post::Of(board_.latest.load()).version;
  next_ = role == Role::kLatest ? std::max<int64_t>(latest, 1) : latest + 1;
  seat_.cursor.store(next_);
  seat_.joined.store(1);
}

Post SlotReader::Take(bool& let_go) {
  for (int64_t wanted = next_;;) {
    const Post post = Look(wanted);
    if (role_ == Role::kLatest) wanted = std::max(wanted, post.version);
    const bool found = post.version == wanted;
    if (found &&
        (post.slot >= slots_ || seat_.held[post.slot].exchange(1) != 0))
      return {};
    const int64_t oldest = board_.oldest.load();
    if (oldest <= wanted) {
      // A post is replaced only after it has been withdrawn.
      if (!found) return {};
      missed_ += wanted - next_;
      next_ = wanted + 1;
      seat_.cursor.store(next_, std::memory_order_release);
      return post;
    }
    if (found) {
      seat_.held[post.slot].store(0);
      let_go = true;
    }
    wanted = oldest;
  }
}

}  // namespace tdict::internal
