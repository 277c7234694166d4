#ifndef TDICT_TOOLS_CLI_MANIFEST_H_
#define TDICT_TOOLS_CLI_MANIFEST_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::cli {

// The JSON object that `tdict inspect --json` prints. See docs/command.md.
absl::StatusOr<std::string> Manifest(const Entry& root, std::string_view format,
                                     bool checksums);

// zlib's CRC-32 of the elements of a dense or nested leaf, in row-major order.
// Reads it piece by piece.
absl::StatusOr<uint32_t> LeafCrc32(const TensorDict& parent,
                                   const std::string& name);

// A dict that holds a bare tensor under the empty name, so that it can be
// treated as a leaf.
absl::StatusOr<TensorDict> Holder(const Entry& root);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_MANIFEST_H_
