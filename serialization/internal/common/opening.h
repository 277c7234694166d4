// What the readers share to turn what they found into a dict.

#ifndef TDICT_SERIALIZATION_INTERNAL_COMMON_OPENING_H_
#define TDICT_SERIALIZATION_INTERNAL_COMMON_OPENING_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// The version of everything that tdict adds to other people's formats.
inline constexpr int64_t kExtensionVersion = 1;

// Refuses a version that a later release wrote.
absl::Status CheckExtensionVersion(const Value* version);

// Roughly the memory that a copy of `value` takes.
int64_t Weight(const Value& value);

// Makes `node` a leaf that is listed and not decoded.
void MakeOpaque(Node& node, std::string description,
                const std::optional<Tensor>& bytes = std::nullopt);

// Zeros that take no memory, in place of a tensor whose elements are not
// needed.
absl::StatusOr<Tensor> StandIn(DType dtype, const Shape& shape);

// Rebuilds what a reader found, and returns the child at `options.subtree`.
absl::StatusOr<TensorDict> FinishOpening(Node root, const OpenOptions& options);

// Returns `result`, unless it has found no damage in data that would not open.
// `root` is what the reader found at `path`.
absl::StatusOr<Verification> Conclude(Verification result,
                                      absl::StatusOr<Node> root,
                                      std::string_view path);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_COMMON_OPENING_H_
