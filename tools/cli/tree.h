#ifndef TDICT_TOOLS_CLI_TREE_H_
#define TDICT_TOOLS_CLI_TREE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::cli {

// The aligned table that `tdict inspect` prints. `title` names the root.
absl::StatusOr<std::string> Tree(const Entry& root, std::string_view title,
                                 bool checksums);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_TREE_H_
