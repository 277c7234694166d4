// The metadata string in which Python's to_safetensors() keeps batch sizes,
// names, nesting and non-tensor values.

#ifndef TDICT_SERIALIZATION_INTERNAL_FLAT_PYTHON_STRUCTURE_H_
#define TDICT_SERIALIZATION_INTERNAL_FLAT_PYTHON_STRUCTURE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {

// The name of that string.
inline constexpr std::string_view kPythonStructure = "tensordict";

// The string for `root`, whose tensors are stored under their keys joined with
// dots. Python has no form for a value for each element, so those leaves are
// left out. It stores a lazy stack densely, so a dict with one gets no string.
absl::StatusOr<std::string> WritePythonStructure(const Node& root);

// `flat` is a dict of all that the file has. It is the result if `structure` is
// not a version that is known.
absl::StatusOr<Node> ReadPythonStructure(Node flat, std::string_view structure);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_FLAT_PYTHON_STRUCTURE_H_
