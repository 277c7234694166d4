// Describes an entry as a wire message.

#ifndef TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_ENCODER_H_
#define TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_ENCODER_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/serialization/internal/wire/wire_frame.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// What travels by reference. Each includes those before it.
enum class References : uint8_t { kNone, kPaths, kDescriptors };

// Copies no tensor that is in memory. The frame keeps views of them.
absl::StatusOr<Frame> EncodeFrame(const Entry& entry, References references,
                                  absl::Span<const WireCodec> codecs = {});

// A storage as it travels.
absl::StatusOr<Tensor> AsByteTensor(const Storage& storage);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_ENCODER_H_
