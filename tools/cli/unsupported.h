// Finds all that a format cannot hold. A save names only the first.
#ifndef TDICT_TOOLS_CLI_UNSUPPORTED_H_
#define TDICT_TOOLS_CLI_UNSUPPORTED_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/io/io.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::cli {

struct Unsupported {
  Key key;
  std::string reason;
};

// Offers the format each leaf alone, so it misses keys that only clash with
// each other.
absl::StatusOr<std::vector<Unsupported>> FindUnsupported(const TensorDict& dict,
                                                         Format format);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_UNSUPPORTED_H_
