// What `tdict convert` takes from its sources.
#ifndef TDICT_TOOLS_CLI_SELECTION_H_
#define TDICT_TOOLS_CLI_SELECTION_H_

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"
#include "tdict/tools/cli/command.h"

namespace tdict::cli {

// The sources joined, with the chosen keys, rows and dtypes. No dense leaf is
// read. A bare tensor gets the key "data".
absl::StatusOr<TensorDict> SelectSources(const Arguments& arguments);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_SELECTION_H_
