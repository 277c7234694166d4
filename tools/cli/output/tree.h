#ifndef TDICT_TOOLS_CLI_OUTPUT_TREE_H_
#define TDICT_TOOLS_CLI_OUTPUT_TREE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tdict/tools/cli/output/listing.h"
#include "tdict/tools/cli/source.h"

namespace tdict::cli {

// The aligned table that `tdict inspect` prints. `title` names the root.
absl::StatusOr<std::string> Tree(const Place& root, std::string_view title,
                                 const Listing& listing);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_OUTPUT_TREE_H_
