// The consolidated file of Python's tensordict: the bytes of every tensor,
// followed by JSON that describes them. See docs/formats.md.

#ifndef TDICT_SERIALIZATION_CONSOLIDATED_FILE_H_
#define TDICT_SERIALIZATION_CONSOLIDATED_FILE_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Opens a consolidated file. By default the whole file is one mapping, and no
// leaf is read until it is used.
absl::StatusOr<TensorDict> OpenConsolidated(const std::filesystem::path& path,
                                            const OpenOptions& options = {});

// Saves `dict` atomically as a consolidated file. Compression is refused.
absl::Status SaveConsolidated(const TensorDict& dict,
                              const std::filesystem::path& path,
                              const SaveOptions& options = {});

// Reads every leaf and the metadata of a consolidated file, and compares them
// with the stored checksums. Mismatches are listed in the result.
absl::StatusOr<Verification> VerifyConsolidated(
    const std::filesystem::path& path);

// Recomputes and stores the checksums of a consolidated file. Call it after
// writes in place, once all writers have finished. A file that Python wrote has
// no room for checksums, so save it again instead.
absl::Status SealConsolidated(const std::filesystem::path& path);

namespace internal {

// The error that SaveConsolidated() gives for an entry of `dict` that the
// format cannot hold, or OK. Writes nothing.
absl::Status CheckConsolidatedHolds(const TensorDict& dict);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_CONSOLIDATED_FILE_H_
