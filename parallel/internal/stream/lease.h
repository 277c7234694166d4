// Gives a received slot back when its last user is gone.

#ifndef TDICT_PARALLEL_INTERNAL_STREAM_LEASE_H_
#define TDICT_PARALLEL_INTERNAL_STREAM_LEASE_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "tdict/parallel/internal/stream/connection.h"
#include "tdict/parallel/internal/stream/slot_layout.h"

namespace tdict::internal {

// The dict over one slot serves each message that comes in that slot, so that
// receiving allocates nothing. If a message ends while parts of the dict are
// still in use, the lease gives the dict up, and the last of its tensors gives
// the slot back. The slot's next message then needs a new lease.
class Lease {
 public:
  // For a slot that has just been taken. On an error, gives it back.
  static absl::StatusOr<std::shared_ptr<Lease>> Make(
      const std::shared_ptr<const Connection>& connection,
      const SlotLayout& layout, int slot);

  const SlotView& view() const { return dict_.view(); }
  bool is_reusable() const { return bytes_ != nullptr; }

  // Ends the present message.
  void End();

 private:
  struct SlotBytes;

  SlotDict dict_;
  std::shared_ptr<SlotBytes> bytes_;
  // How many owners `bytes_` has when only this lease uses it.
  int64_t own_uses_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_STREAM_LEASE_H_
