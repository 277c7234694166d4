// Tells a sender which messages its peer can rebuild from their ids alone, so
// that it need not describe them or pass their descriptors.

#ifndef TDICT_PARALLEL_INTERNAL_CHANNEL_LEDGER_H_
#define TDICT_PARALLEL_INTERNAL_CHANNEL_LEDGER_H_

#include <atomic>
#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "tdict/memmap/handler.h"
#include "tdict/tensor/storage.h"

namespace tdict::internal {

// A page of shared memory, which the sender makes and passes along with its
// messages. The receiver cannot answer over the socket instead: a peer of an
// older release would take that for a message, and so would an event loop.
//
// Each id has one word, which it shares with others. The word has the rest of
// the id, a bit for whether the id is *open*, and a count of its short messages
// in the socket. The invariant: the receiver keeps the layout and regions of an
// id for as long as it is open or the count is not zero. The sender raises the
// count only while the id is open, in one step with checking that.
//
// Thread-safe. A peer that writes nonsense here only has its messages refused.
class RepeatLedger {
 public:
  // Ids that differ by less than this have different words.
  static constexpr uint64_t kWords = 511;

  static absl::StatusOr<RepeatLedger> Create();
  // Maps a ledger that was received, and notes there that it has arrived.
  static absl::StatusOr<RepeatLedger> Accept(const Handler& handler);

  const Handler& handler() const;
  bool has_arrived() const { return Word(kWords) != 0; }

  // For the sender. Returns whether `id` is open, and if so counts a message.
  bool Claim(uint64_t id) const;
  // Uncounts a message that was received, or could not be sent after all.
  void Settle(uint64_t id) const { Word(id % kWords).fetch_sub(1); }

  // For the receiver. Returns false if the word is taken.
  bool Open(uint64_t id) const;
  // Stops further claims. Returns whether no message is left, which frees the
  // word. Otherwise, call it again later.
  bool Close(uint64_t id) const;

 private:
  explicit RepeatLedger(Storage page) : page_(std::move(page)) {}

  std::atomic_ref<uint64_t> Word(uint64_t position) const;

  Storage page_;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_CHANNEL_LEDGER_H_
