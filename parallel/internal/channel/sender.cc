#include "tdict/parallel/internal/channel/sender.h"

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/memmap/handler.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/memmap/internal/prefault.h"
#include "tdict/parallel/internal/channel/packet.h"
#include "tdict/serialization/internal/wire/wire_encoder.h"
#include "tdict/serialization/internal/wire/wire_repeats.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

absl::StatusOr<Handler> CopyToHandler(const Frame& frame) {
  TDICT_ASSIGN_OR_RETURN(Handler handler, Handler::Create(frame.size()));
  TDICT_ASSIGN_OR_RETURN(const Storage storage,
                         LoadHandler(handler, Access::kReadWrite));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> zeros,
                         storage.MutableBytes());
  PrefaultForWriting(storage, zeros);
  TDICT_RETURN_IF_ERROR(frame.CopyTo(zeros));
  return handler;
}

absl::Status SendFrame(int socket, Frame& frame, Deadline deadline) {
  std::string bytes;
  if (std::cmp_less_equal(frame.size(), kMaxPacketBytes)) {
    TDICT_ASSIGN_OR_RETURN(bytes, frame.ToString());
  } else {
    TDICT_ASSIGN_OR_RETURN(Handler carrier, CopyToHandler(frame));
    frame.handlers.push_back(std::move(carrier));
  }
  absl::InlinedVector<int, 8> descriptors;
  for (const Handler& handler : frame.handlers)
    descriptors.push_back(handler.fd());
  return SendPacket(socket, BytesOf(bytes), descriptors, deadline);
}

// Random, since forked processes may send on one socket, and yet such that ids
// with nearby serial numbers have different words in the ledger. Zero if the
// system has no randomness to give.
uint64_t NewId(uint64_t serial) {
  uint64_t random = 0;
  if (getentropy(&random, sizeof(random)) != 0) return 0;
  random /= 2;
  return random - random % RepeatLedger::kWords + serial % RepeatLedger::kWords;
}

}  // namespace

absl::Status Sender::Send(int socket, const Entry& entry, Deadline deadline) {
  std::optional<uint64_t> claimed;
  TDICT_ASSIGN_OR_RETURN(Frame frame, Encode(entry, claimed));
  const absl::Status status = SendFrame(socket, frame, deadline);
  if (!status.ok() && claimed) ledger_->Settle(*claimed);
  return status;
}

absl::StatusOr<Frame> Sender::Encode(const Entry& entry,
                                     std::optional<uint64_t>& claimed) {
  std::optional<Sketch> sketch = SketchOf(entry);
  if (sketch) {
    const std::scoped_lock lock(mutex_);
    const auto found = repeats_.find(sketch->signature);
    if (found != repeats_.end() && found->second.id != 0) {
      const Repeat& repeat = found->second;
      Frame& frame = sketch->frame;
      if (offers_ledger_ && !ledger_) {
        TDICT_ASSIGN_OR_RETURN(ledger_, RepeatLedger::Create());
      }
      if (ledger_ && ledger_->Claim(repeat.id)) {
        claimed = repeat.id;
        frame.header = RepeatHeader(repeat.id, "");
        frame.handlers.clear();
      } else {
        frame.header = repeat.header;
        if (ledger_ && !ledger_->has_arrived())
          frame.handlers.push_back(ledger_->handler());
      }
      return std::move(frame);
    }
  }
  TDICT_ASSIGN_OR_RETURN(Frame frame,
                         EncodeFrame(entry, References::kDescriptors, codecs_));
  for (const Storage& storage : frame.referenced) regions_.Remember(storage);
  if (sketch) Remember(sketch->signature, frame);
  return frame;
}

void Sender::Remember(const std::string& signature, Frame& frame) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = repeats_.find(signature); found != repeats_.end()) {
    Repeat& repeat = found->second;
    repeat.id = NewId(ids_given_++);
    if (repeat.id != 0)
      frame.header = repeat.header = RepeatHeader(repeat.id, frame.header);
    return;
  }
  if (repeats_.size() == kMaxRepeats || signature_bytes_ > kMaxRepeatBytes) {
    repeats_.clear();
    signature_bytes_ = 0;
  }
  signature_bytes_ += signature.size();
  Repeat& repeat = repeats_[signature];
  for (const Storage& storage : frame.referenced)
    repeat.regions.emplace_back(storage);
}

}  // namespace tdict::internal
