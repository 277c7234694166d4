// The elements of a leaf as text.
#ifndef TDICT_TOOLS_CLI_OUTPUT_VALUES_H_
#define TDICT_TOOLS_CLI_OUTPUT_VALUES_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "tdict/tools/cli/source.h"

namespace tdict::cli {

// Nested lists. Of a leaf with more than `most` elements only the edges are
// shown, and little more is read.
absl::StatusOr<std::string> ElementsText(const Place& dense, int64_t most);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_OUTPUT_VALUES_H_
