// What `tdict show --stats` prints about one leaf.

#ifndef TDICT_TOOLS_CLI_OUTPUT_STATISTICS_H_
#define TDICT_TOOLS_CLI_OUTPUT_STATISTICS_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/internal/moments.h"
#include "tdict/tools/cli/source.h"

namespace tdict::cli {

struct Statistics {
  // Reads a dense or nested leaf. A dense one gets a figure for each element of
  // its dimensions from `first_kept_dim` on.
  static absl::StatusOr<Statistics> Of(
      const Place& leaf, size_t first_kept_dim,
      absl::FunctionRef<void(int64_t)> on_read);

  // What follows the key and type of the leaf. A list of figures shows at most
  // `most` of them.
  absl::StatusOr<std::string> Text(int64_t most) const;

  // Adds a member for each figure to an object.
  absl::Status WriteMembers(internal::JsonWriter& json) const;

  internal::Summary summary;
  Tensor nans;
};

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_OUTPUT_STATISTICS_H_
