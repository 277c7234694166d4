// The receiving half of a channel.

#ifndef TDICT_PARALLEL_INTERNAL_CHANNEL_RECEIVER_H_
#define TDICT_PARALLEL_INTERNAL_CHANNEL_RECEIVER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/parallel/internal/channel/ledger.h"
#include "tdict/parallel/internal/channel/packet.h"
#include "tdict/serialization/internal/wire/wire_cache.h"
#include "tdict/serialization/internal/wire/wire_frame.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Remembers the messages that came with an id (see Sender), and rebuilds their
// repeats without parsing or checking them again. Thread-safe.
class Receiver {
 public:
  // `options` and `regions` must outlive it.
  Receiver(const DeserializeOptions& options, RegionCache& regions,
           bool accepts_ledger);
  ~Receiver();

  // Gives nothing if the deadline passes.
  absl::StatusOr<std::optional<Entry>> Receive(int socket, Deadline deadline);

 private:
  struct Repeat;
  class Arrival;

  absl::StatusOr<std::optional<Packet>> AwaitPacket(
      int socket, absl::Span<std::byte> buffer, Deadline deadline);
  absl::StatusOr<Entry> Decode(Arrival& arrival);
  // Decodes a message in full, and remembers it under `id`.
  absl::StatusOr<Entry> Learn(Arrival& arrival, uint64_t id,
                              size_t header_size);
  absl::StatusOr<Entry> Rebuild(Arrival& arrival, const FrameParts& parts,
                                Repeat& repeat);
  // Lets the sender send `id` alone, if its shared memory is retained.
  void Pin(Arrival& arrival, uint64_t id, Repeat& repeat);
  // Withdraws that for the ids whose shared memory is no longer retained.
  void Unpin();

  const DeserializeOptions& options_;
  RegionCache& regions_;
  const bool accepts_ledger_;
  // Whether the last message came soon after it was asked for.
  std::atomic<bool> brisk_ = false;

  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<Repeat>> repeats_;
  size_t header_bytes_ = 0;
  std::optional<RepeatLedger> ledger_;
  // regions_.evictions() when Unpin() last left nothing to do.
  int64_t evictions_seen_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_CHANNEL_RECEIVER_H_
