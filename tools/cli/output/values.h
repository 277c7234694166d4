// The elements of a leaf, and figures about them, as text.
#ifndef TDICT_TOOLS_CLI_OUTPUT_VALUES_H_
#define TDICT_TOOLS_CLI_OUTPUT_VALUES_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tdict/tools/cli/source.h"

namespace tdict::cli {

// Nested lists. Of a leaf with more than `most` elements only the edges are
// shown, and little more is read.
absl::StatusOr<std::string> ElementsText(const Place& dense, int64_t most);

// "min 0  max 3  mean 1.5  nan 0", of a dense or nested leaf. The first three
// leave NaNs out, and are of magnitudes if it is complex.
absl::StatusOr<std::string> StatisticsText(
    const Place& leaf, absl::FunctionRef<void(int64_t)> on_read);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_OUTPUT_VALUES_H_
