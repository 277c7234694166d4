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

// Opens a .tdz archive. Uncompressed leaves are mapped in place, and compressed
// ones are inflated into memory. Read-write access is refused, since a write
// would invalidate the zip's own checksums.
absl::StatusOr<TensorDict> OpenArchive(const std::filesystem::path& path,
                                       const OpenOptions& options = {});

// Saves `dict` atomically as a .tdz archive. Leaves are compressed only if
// `options.compression` says so.
absl::Status SaveArchive(const TensorDict& dict,
                         const std::filesystem::path& path,
                         const SaveOptions& options = {});

// Reads the whole archive and compares it with the zip's own CRC-32s, so it can
// check archives from other writers too. Mismatches are listed in the result.
absl::StatusOr<Verification> VerifyArchive(const std::filesystem::path& path);

namespace internal {

// Opens an archive in order to list it. Dense leaves are not read, and appear
// as zeros.
absl::StatusOr<TensorDict> DescribeArchive(const std::filesystem::path& path);

// The error that SaveArchive() gives for an entry of `dict` that the format
// cannot hold, or OK. Writes nothing.
absl::Status CheckArchiveHolds(const TensorDict& dict);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_ARCHIVE_H_
