#include "tdict/parallel/internal/stream/lease.h"

#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/backing.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

// It counts as borrowed, so that a channel sends a copy of it, and not a
// reference that would outlive the lease.
struct Lease::SlotBytes final : Backing {
  SlotBytes(std::shared_ptr<const Connection> its_connection, int its_slot)
      : Backing(Kind::kBorrowed),
        connection(std::move(its_connection)),
        slot(its_slot) {
    const absl::Span<const std::byte> bytes = connection->BytesOf(slot);
    data = const_cast<std::byte*>(bytes.data());
    size = std::ssize(bytes);
    read_only = true;
  }
  ~SlotBytes() override {
    if (gives_slot_back) connection->Release(slot);
  }

  const std::shared_ptr<const Connection> connection;
  const int slot;
  bool gives_slot_back = true;
};

absl::StatusOr<std::shared_ptr<Lease>> Lease::Make(
    const std::shared_ptr<const Connection>& connection,
    const SlotLayout& layout, int slot) {
  auto lease = std::make_shared<Lease>();
  lease->bytes_ = std::make_shared<SlotBytes>(connection, slot);
  TDICT_ASSIGN_OR_RETURN(
      lease->dict_, Annotate(AsDataLoss(layout.Over(Storage(lease->bytes_))),
                             "the stream is damaged"));
  lease->bytes_->gives_slot_back = false;
  lease->own_uses_ = lease->bytes_.use_count();
  return lease;
}

// The tensors are counted last, since whoever has the dict can take more.
void Lease::End() {
  if (!dict_.HasOtherOwners() && !dict_.WasUnlocked() &&
      CountOwners(bytes_) == own_uses_) {
    bytes_->connection->Release(bytes_->slot);
    return;
  }
  const std::shared_ptr<SlotBytes> bytes = std::move(bytes_);
  bytes->gives_slot_back = true;
  dict_ = SlotDict();
}

}  // namespace tdict::internal
