// What tensordict and tdict keep among the attributes of a Zarr node. See
// docs/formats.md.

#ifndef TDICT_PERSISTENT_INTERNAL_ZARR_ADDITIONS_H_
#define TDICT_PERSISTENT_INTERNAL_ZARR_ADDITIONS_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/value.h"

namespace tdict::internal::zarr {

// Of a group: its batch size and names.
inline constexpr const char* kBatchAttribute = "__tensordict__";
// Of an array whose bytes are a non-tensor value: how that is encoded.
inline constexpr const char* kNonTensorAttribute = "__tensordict_non_tensor__";
// Of an array that has a non-tensor value for each element: their shape.
inline constexpr const char* kStackAttribute = "__tensordict_stack__";
// Of any node: an object with all that tdict adds.
inline constexpr const char* kOurAttribute = "tdict.node";

// The member `name` of the attribute `attribute`, or null.
const Value* FindWithin(const Value& attributes, std::string_view attribute,
                        std::string_view name);

// The user's attributes among those of a node.
absl::StatusOr<Attributes> ReadUserAttributes(const Value& attributes);

// Completes the metadata of a node with its attributes: `python`'s, the user's,
// and `ours`. With `checksum`, ours gains one of the metadata.
absl::StatusOr<std::string> WriteNode(Value::Object metadata,
                                      Value::Object python,
                                      const Attributes& user,
                                      Value::Object ours, bool checksum);

// Whether metadata has the checksum that WriteNode() gave it. Absent if there
// is none.
std::optional<bool> IsIntact(const Value& metadata);

}  // namespace tdict::internal::zarr

#endif  // TDICT_PERSISTENT_INTERNAL_ZARR_ADDITIONS_H_
