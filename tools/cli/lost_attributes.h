// Finds the attributes that a conversion cannot keep, to warn of them.

#ifndef TDICT_TOOLS_CLI_LOST_ATTRIBUTES_H_
#define TDICT_TOOLS_CLI_LOST_ATTRIBUTES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/io/io.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::cli {

// Names an attribute that `a` and `b`, which have the same keys, do not share.
// Absent if there is none.
absl::StatusOr<std::optional<std::string>> FindDifferingAttribute(
    const TensorDict& a, const TensorDict& b);

// A sentence about each kind of thing that saving `dict` in `format` loses.
absl::StatusOr<std::vector<std::string>> ListLosses(const TensorDict& dict,
                                                    Format format);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_LOST_ATTRIBUTES_H_
