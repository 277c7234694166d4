// Turns the regions of a wire message into storages, trusting nothing in it.

#ifndef TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_REGIONS_H_
#define TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_REGIONS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/memmap/handler.h"
#include "tdict/serialization/internal/wire/wire_cache.h"
#include "tdict/serialization/internal/wire/wire_frame.h"
#include "tdict/serialization/wire.h"
#include "tdict/serialization/wire.pb.h"
#include "tdict/tensor/storage.h"

namespace tdict::internal {

class RegionLoader {
 public:
  // All the arguments must outlive it.
  RegionLoader(const ReceivedFrame& frame, absl::Span<const std::byte> payload,
               const DeserializeOptions& options, RegionCache& cache)
      : frame_(frame),
        owner_(frame.owner),
        payload_(payload),
        options_(options),
        cache_(cache) {}

  absl::StatusOr<Storage> Load(const wire::Region& region);

 private:
  absl::StatusOr<Storage> FromPayload(int64_t offset, int64_t size);
  absl::StatusOr<Storage> FromDescriptor(uint32_t position, int64_t size,
                                         Access access);
  absl::StatusOr<Storage> FromFile(const wire::File& sent, int64_t size,
                                   Access access);

  const ReceivedFrame& frame_;
  std::optional<Storage> owner_;
  absl::Span<const std::byte> payload_;
  const DeserializeOptions& options_;
  RegionCache& cache_;
};

// The error for a message that refers to `what` while `allow_paths` is off.
absl::Status PathsRefused(std::string_view what);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_REGIONS_H_
