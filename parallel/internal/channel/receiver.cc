#include "tdict/parallel/internal/channel/receiver.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/memmap/handler.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/serialization/internal/wire/wire_decoder.h"
#include "tdict/serialization/internal/wire/wire_regions.h"
#include "tdict/serialization/internal/wire/wire_repeats.h"
#include "tdict/serialization/wire.pb.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

constexpr absl::Duration kBriskWait = absl::Microseconds(150);

// The bytes of a frame that came in shared memory. They hold no descriptor.
absl::StatusOr<Storage> LoadFrame(Fd fd) {
  const bool sealed = CannotShrink(fd.get());
  const File file(std::move(fd), "a message in shared memory");
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatRegular(file));
  if (sealed)
    return LoadFile(file, info, info.size, {.access = Access::kReadWrite});
  return LoadFile(file, info, info.size,
                  {.access = Access::kCopyOnWrite, .loading = Loading::kRead});
}

}  // namespace

// A packet as a frame. Its descriptors are looked at only if they are needed.
class Receiver::Arrival {
 public:
  static absl::StatusOr<Arrival> Of(Packet packet) {
    Arrival arrival;
    arrival.frame_.bytes = packet.bytes;
    if (packet.bytes.empty() && !packet.descriptors.empty()) {
      TDICT_ASSIGN_OR_RETURN(arrival.frame_.owner,
                             LoadFrame(std::move(packet.descriptors.back())));
      packet.descriptors.pop_back();
      arrival.frame_.bytes = arrival.frame_.owner->bytes();
    }
    arrival.descriptors_ = std::move(packet.descriptors);
    return arrival;
  }

  // It has no handlers before AdoptDescriptors().
  const ReceivedFrame& frame() const { return frame_; }
  size_t descriptor_count() const { return descriptors_.size(); }

  absl::Status AdoptDescriptors() {
    while (handlers_.size() < descriptors_.size()) {
      TDICT_ASSIGN_OR_RETURN(
          Handler handler,
          Handler::Adopt(descriptors_[handlers_.size()].Release()));
      handlers_.push_back(std::move(handler));
    }
    frame_.handlers = handlers_;
    return absl::OkStatus();
  }

 private:
  ReceivedFrame frame_;
  std::vector<Fd> descriptors_;
  std::vector<Handler> handlers_;
};

struct Receiver::Repeat {
  Pattern pattern;
  std::vector<wire::Region> regions;
  // For each region that is sealed shared memory, its last mapping. A file is
  // opened each time, since it may have been replaced or cut short.
  std::vector<WeakStorage> mappings;
  size_t descriptor_count = 0;
  // Set, to all the shared memory, for as long as short messages may come.
  std::optional<std::vector<Storage>> pinned;
  bool is_closing = false;

  void Keep(size_t position, const Storage& storage) {
    if (regions[position].has_handler() &&
        MappingOf(storage)->handler->is_sealed())
      mappings[position] = WeakStorage(storage);
  }
};

Receiver::Receiver(const DeserializeOptions& options, RegionCache& regions,
                   bool accepts_ledger)
    : options_(options), regions_(regions), accepts_ledger_(accepts_ledger) {}

Receiver::~Receiver() = default;

absl::StatusOr<std::optional<Entry>> Receiver::Receive(int socket,
                                                       Deadline deadline) {
  std::array<std::byte, kMaxPacketBytes> buffer;
  TDICT_ASSIGN_OR_RETURN(std::optional<Packet> packet,
                         AwaitPacket(socket, absl::MakeSpan(buffer), deadline));
  if (!packet) return std::nullopt;
  TDICT_ASSIGN_OR_RETURN(Arrival arrival, Arrival::Of(*std::move(packet)));
  absl::StatusOr<Entry> entry = Decode(arrival);
  if (accepts_ledger_) Unpin();
  return entry;
}

// Going to sleep and being woken takes longer than a small message does. So
// while messages follow each other closely, the receiver stays awake between
// them.
absl::StatusOr<std::optional<Packet>> Receiver::AwaitPacket(
    int socket, absl::Span<std::byte> buffer, Deadline deadline) {
  const Deadline soon(kBriskWait);
  const auto is_due = [](const Deadline& end) {
    return end.left() == absl::ZeroDuration();
  };
  while (brisk_ && !is_due(soon) && !is_due(deadline)) {
    auto packet = ReceivePacket(socket, buffer, Deadline(absl::ZeroDuration()));
    if (!packet.ok() || packet->has_value()) return packet;
    std::this_thread::yield();
  }
  auto packet = ReceivePacket(socket, buffer, deadline);
  brisk_ = !is_due(soon);
  return packet;
}

absl::StatusOr<Entry> Receiver::Decode(Arrival& arrival) {
  const absl::StatusOr<FrameParts> parts = SplitFrame(arrival.frame().bytes);
  const RepeatMark mark = parts.ok() ? MarkOf(parts->header) : RepeatMark();
  if (mark.id == 0 || parts->header.size() > kMaxRepeatBytes) {
    TDICT_RETURN_IF_ERROR(arrival.AdoptDescriptors());
    return DecodeFrame(arrival.frame(), options_, &regions_);
  }
  std::unique_lock lock(mutex_);
  const auto found = repeats_.find(mark.id);
  if (mark.is_short && (found == repeats_.end() || !found->second->pinned)) {
    return Precondition(
        "the message repeats one that another holder of this end received; "
        "turn off sole_receiver where an end is shared");
  }
  if (found == repeats_.end()) {
    lock.unlock();
    return Learn(arrival, mark.id, parts->header.size());
  }
  if (mark.is_short) ledger_->Settle(mark.id);
  absl::StatusOr<Entry> entry = Rebuild(arrival, *parts, *found->second);
  if (entry.ok() && accepts_ledger_ && !found->second->pinned)
    Pin(arrival, mark.id, *found->second);
  return entry;
}

absl::StatusOr<Entry> Receiver::Learn(Arrival& arrival, uint64_t id,
                                      size_t header_size) {
  TDICT_RETURN_IF_ERROR(arrival.AdoptDescriptors());
  DecodedRegions decoded;
  TDICT_ASSIGN_OR_RETURN(
      Entry entry, DecodeFrame(arrival.frame(), options_, &regions_, &decoded));
  std::optional<Pattern> pattern = Pattern::Of(entry, decoded.storages);
  if (!pattern) return entry;
  auto repeat = std::make_unique<Repeat>(
      Repeat{.pattern = *std::move(pattern),
             .regions = std::move(decoded.messages),
             .mappings = std::vector<WeakStorage>(decoded.storages.size())});
  for (size_t i = 0; i < decoded.storages.size(); ++i) {
    repeat->Keep(i, decoded.storages[i]);
    repeat->descriptor_count += size_t{repeat->regions[i].has_handler()};
  }

  const std::scoped_lock lock(mutex_);
  if (repeats_.size() >= kMaxRepeats || header_bytes_ > kMaxRepeatBytes) {
    absl::erase_if(repeats_, [&](const auto& item) {
      Repeat& old = *item.second;
      old.is_closing = old.pinned && !ledger_->Close(item.first);
      return !old.is_closing;
    });
    header_bytes_ = 0;
    evictions_seen_ = -1;
  }
  header_bytes_ += header_size;
  repeats_.try_emplace(id, std::move(repeat));
  return entry;
}

absl::StatusOr<Entry> Receiver::Rebuild(Arrival& arrival,
                                        const FrameParts& parts,
                                        Repeat& repeat) {
  RegionLoader loader(arrival.frame(), parts.payload, options_, regions_);
  absl::InlinedVector<Storage, 8> storages;
  for (size_t i = 0; i < repeat.regions.size(); ++i) {
    std::optional<Storage> storage = repeat.mappings[i].Lock();
    if (storage) {
      if (!repeat.is_closing) regions_.Retain(*storage);
    } else {
      if (repeat.regions[i].has_handler())
        TDICT_RETURN_IF_ERROR(arrival.AdoptDescriptors());
      TDICT_ASSIGN_OR_RETURN(storage, loader.Load(repeat.regions[i]));
      repeat.Keep(i, *storage);
    }
    storages.push_back(*std::move(storage));
  }
  return repeat.pattern.Over(storages);
}

void Receiver::Pin(Arrival& arrival, uint64_t id, Repeat& repeat) {
  if (!ledger_ && arrival.descriptor_count() == repeat.descriptor_count + 1 &&
      arrival.AdoptDescriptors().ok()) {
    absl::StatusOr<RepeatLedger> offered =
        RepeatLedger::Accept(arrival.frame().handlers.back());
    if (offered.ok()) ledger_ = *std::move(offered);
  }
  std::vector<Storage> retained;
  for (const WeakStorage& mapping : repeat.mappings) {
    std::optional<Storage> storage = mapping.Lock();
    if (storage && regions_.Retains(*storage))
      retained.push_back(*std::move(storage));
  }
  if (ledger_ && retained.size() == repeat.descriptor_count &&
      ledger_->Open(id))
    repeat.pinned = std::move(retained);
}

void Receiver::Unpin() {
  const std::scoped_lock lock(mutex_);
  const int64_t evictions = regions_.evictions();
  if (std::exchange(evictions_seen_, evictions) == evictions) return;
  const auto is_retained = [&](const Storage& storage) {
    return regions_.Retains(storage);
  };
  for (const auto& [id, repeat] : repeats_) {
    if (!repeat->pinned || (!repeat->is_closing &&
                            std::ranges::all_of(*repeat->pinned, is_retained)))
      continue;
    repeat->is_closing = !ledger_->Close(id);
    if (repeat->is_closing) {
      evictions_seen_ = -1;
    } else {
      repeat->pinned.reset();
    }
  }
}

}  // namespace tdict::internal
