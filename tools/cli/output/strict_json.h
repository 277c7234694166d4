// JSON that `jq` can read, and that is safe on a terminal.

#ifndef TDICT_TOOLS_CLI_OUTPUT_STRICT_JSON_H_
#define TDICT_TOOLS_CLI_OUTPUT_STRICT_JSON_H_

#include <string>

#include "absl/status/statusor.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensordict/value.h"

namespace tdict::cli {

// `value` with NaN and the infinities as strings, since strict JSON has none.
Value Finite(Value value);

// The text of `json` and a newline, with every control code escaped.
absl::StatusOr<std::string> FinishLine(const internal::JsonWriter& json);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_OUTPUT_STRICT_JSON_H_
