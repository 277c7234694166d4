// Python's .tdz archive: a memmap directory in a zip file. See docs/formats.md.

#ifndef TDICT_SERIALIZATION_ARCHIVE_H_
#define TDICT_SERIALIZATION_ARCHIVE_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Maps stored leaves in place, and inflates deflated ones into memory. An
// archive cannot be opened read-write, since that would break the zip's own
// checksums.
absl::StatusOr<TensorDict> OpenArchive(const std::filesystem::path& path,
                                       const OpenOptions& options = {});

absl::Status SaveArchive(const TensorDict& dict,
                         const std::filesystem::path& path,
                         const SaveOptions& options = {});

// Uses the zip's own CRC-32s, so it checks the archives of other writers too.
absl::StatusOr<Verification> VerifyArchive(const std::filesystem::path& path);

namespace internal {

// OpenArchive(), but no dense leaf is read, and each is zeros.
absl::StatusOr<TensorDict> DescribeArchive(const std::filesystem::path& path);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_ARCHIVE_H_
