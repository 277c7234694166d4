// The bytes of a wire message, as wire.proto lays them out.

#ifndef TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_FRAME_H_
#define TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_FRAME_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/memmap/handler.h"
#include "tdict/serialization/internal/wire/wire_payload.h"
#include "tdict/tensor/storage.h"

namespace tdict::internal {

inline constexpr uint32_t kWireVersion = 1;

// A message whose payload has not been copied yet, so that a transport can have
// it copied straight to where it is needed.
struct Frame {
  int64_t size() const;

  // `zeros` has size() zero bytes, aligned to 16.
  absl::Status CopyTo(absl::Span<std::byte> zeros) const;
  absl::StatusOr<std::string> ToString() const;
  absl::StatusOr<Storage> ToStorage() const;

  std::string header;
  Payload payload;
  // The shared storages that the header refers to.
  std::vector<Storage> referenced;
  std::vector<Handler> handlers;
};

struct ReceivedFrame {
  absl::Span<const std::byte> bytes;
  // If set, it holds `bytes`, and they are writable and aligned to 64. Tensors
  // are then views of them, not copies.
  std::optional<Storage> owner;
  absl::Span<const Handler> handlers;
};

struct FrameParts {
  absl::Span<const std::byte> header;
  absl::Span<const std::byte> payload;
};

absl::StatusOr<FrameParts> SplitFrame(absl::Span<const std::byte> bytes);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_FRAME_H_
