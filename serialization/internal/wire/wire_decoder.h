// Rebuilds an entry from a wire message, trusting nothing in it.

#ifndef TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_DECODER_H_
#define TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_DECODER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "tdict/serialization/internal/wire/wire_cache.h"
#include "tdict/serialization/internal/wire/wire_frame.h"
#include "tdict/serialization/wire.h"
#include "tdict/serialization/wire.pb.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// The regions of a message, as its header has them and as they were loaded.
struct DecodedRegions {
  std::vector<wire::Region> messages;
  std::vector<Storage> storages;
};

absl::StatusOr<Entry> DecodeFrame(const ReceivedFrame& frame,
                                  const DeserializeOptions& options,
                                  RegionCache* cache = nullptr,
                                  DecodedRegions* decoded = nullptr);

// These refuse an entry of another kind.
absl::StatusOr<TensorDict> ExpectDict(const absl::StatusOr<Entry>& received);
absl::StatusOr<Tensor> ExpectTensor(const absl::StatusOr<Entry>& received);
absl::StatusOr<Storage> ExpectStorage(const absl::StatusOr<Entry>& received);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_DECODER_H_
