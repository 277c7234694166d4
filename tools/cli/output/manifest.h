#ifndef TDICT_TOOLS_CLI_OUTPUT_MANIFEST_H_
#define TDICT_TOOLS_CLI_OUTPUT_MANIFEST_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "tdict/tools/cli/output/listing.h"
#include "tdict/tools/cli/source.h"

namespace tdict::cli {

// The JSON object that `tdict inspect --json` prints. See docs/command.md.
absl::StatusOr<std::string> Manifest(const Place& root, const Listing& listing);

// zlib's CRC-32 of the elements of a dense or nested leaf, in row-major order.
absl::StatusOr<uint32_t> LeafCrc32(const Place& leaf, const Listing& listing);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_OUTPUT_MANIFEST_H_
