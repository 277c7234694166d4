// The sending half of a channel.

#ifndef TDICT_PARALLEL_INTERNAL_CHANNEL_SENDER_H_
#define TDICT_PARALLEL_INTERNAL_CHANNEL_SENDER_H_

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/parallel/internal/channel/ledger.h"
#include "tdict/serialization/internal/wire/wire_cache.h"
#include "tdict/serialization/internal/wire/wire_frame.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Recognizes a message whose layout and shared regions it has sent before. From
// the second time on, such a *repeat* has an id and a ready-made header. While
// the ledger allows, it is sent as that id alone. Thread-safe.
class Sender {
 public:
  // `codecs` and `regions` must outlive it.
  Sender(absl::Span<const WireCodec> codecs, RegionCache& regions,
         bool offers_ledger)
      : codecs_(codecs), regions_(regions), offers_ledger_(offers_ledger) {}

  absl::Status Send(int socket, const Entry& entry, Deadline deadline);

 private:
  struct Repeat {
    // These keep the addresses in the signature from being used again.
    std::vector<WeakStorage> regions;
    uint64_t id = 0;  // Zero until it has been sent twice.
    std::string header;
  };

  // Sets `claimed` to the id of a short frame, which the ledger has counted.
  absl::StatusOr<Frame> Encode(const Entry& entry,
                               std::optional<uint64_t>& claimed);
  // Notes that a message is being sent, and gives `frame` an id if that has
  // happened before.
  void Remember(const std::string& signature, Frame& frame);

  const absl::Span<const WireCodec> codecs_;
  RegionCache& regions_;
  const bool offers_ledger_;

  std::mutex mutex_;
  absl::flat_hash_map<std::string, Repeat> repeats_;
  size_t signature_bytes_ = 0;
  uint64_t ids_given_ = 0;
  std::optional<RepeatLedger> ledger_;  // Set at most once.
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_CHANNEL_SENDER_H_
