// Non-tensor leaves and attributes, to and from their messages.

#ifndef TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_VALUES_H_
#define TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_VALUES_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/wire.pb.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/non_tensor.h"

namespace tdict::internal {

absl::Status EncodeNonTensor(const NonTensor& values, wire::NonTensor& out);
absl::StatusOr<NonTensor> DecodeNonTensor(const wire::NonTensor& message);

// Leaves `node` as it is if `list` is empty.
absl::Status EncodeAttributes(const Attributes& list, wire::Node& node);
absl::StatusOr<Attributes> DecodeAttributes(const wire::Node& node);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_VALUES_H_
