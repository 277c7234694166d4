// Rebuilds an entry from a wire message, trusting nothing in it.

#ifndef TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_DECODER_H_
#define TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_DECODER_H_

#include <cstddef>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/memmap/handler.h"
#include "tdict/serialization/internal/wire/wire_cache.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

struct ReceivedFrame {
  absl::Span<const std::byte> bytes;
  // If set, it holds `bytes`, and they are writable and aligned to 64. Tensors
  // are then views of them, not copies.
  std::optional<Storage> owner;
  absl::Span<const Handler> handlers;
};

absl::StatusOr<Entry> DecodeFrame(const ReceivedFrame& frame,
                                  const DeserializeOptions& options,
                                  RegionCache* cache = nullptr);

// These refuse an entry of another kind.
absl::StatusOr<TensorDict> ExpectDict(const absl::StatusOr<Entry>& received);
absl::StatusOr<Tensor> ExpectTensor(const absl::StatusOr<Entry>& received);
absl::StatusOr<Storage> ExpectStorage(const absl::StatusOr<Entry>& received);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_DECODER_H_
