// Python's consolidated file: every tensor, and then JSON that describes them.
// See docs/formats.md.

#ifndef TDICT_SERIALIZATION_CONSOLIDATED_FILE_H_
#define TDICT_SERIALIZATION_CONSOLIDATED_FILE_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Maps the file once, and reads no leaf.
absl::StatusOr<TensorDict> OpenConsolidated(const std::filesystem::path& path,
                                            const OpenOptions& options = {});

absl::Status SaveConsolidated(const TensorDict& dict,
                              const std::filesystem::path& path,
                              const SaveOptions& options = {});

absl::StatusOr<Verification> VerifyConsolidated(
    const std::filesystem::path& path);

// Computes the checksums anew. Call it when all writers have finished. A file
// that Python wrote has no place for them, and must be saved again instead.
absl::Status SealConsolidated(const std::filesystem::path& path);

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_CONSOLIDATED_FILE_H_
