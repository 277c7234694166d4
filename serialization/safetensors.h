// The safetensors format. See docs/formats.md.

#ifndef TDICT_SERIALIZATION_SAFETENSORS_H_
#define TDICT_SERIALIZATION_SAFETENSORS_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Maps a .safetensors file, or all the shards that a .safetensors.index.json
// lists. A file from SaveSafetensors() or from tensordict's to_safetensors()
// gives the dict that was saved. Any other gives a flat dict with no batch
// dimensions. A tensor of an unknown dtype becomes an opaque leaf. The strings
// of the file's metadata become attributes of the dict.
absl::StatusOr<TensorDict> OpenSafetensors(const std::filesystem::path& path,
                                           const OpenOptions& options = {});

// Saves `dict` atomically as a .safetensors file, with the names of each key
// joined by dots. The dict's structure is stored in the file's metadata, so
// that OpenSafetensors() can restore it. Nested tensors and opaque leaves are
// refused.
absl::Status SaveSafetensors(const TensorDict& dict,
                             const std::filesystem::path& path,
                             const SaveOptions& options = {});

// The strings under the file's `__metadata__`, as a Value::Object. Leaves out
// those that tdict writes for its structure and checksums.
absl::StatusOr<Value> ReadSafetensorsMetadata(
    const std::filesystem::path& path);

// Reads every tensor and the metadata of a safetensors file or its shards, and
// compares them with the checksums that tdict stored. Mismatches are listed in
// the result.
absl::StatusOr<Verification> VerifySafetensors(
    const std::filesystem::path& path);

// Recomputes and stores the checksums of a safetensors file. Call it after
// writes in place, once all writers have finished. A file from another writer
// has no room for checksums, so save it again instead.
absl::Status SealSafetensors(const std::filesystem::path& path);

namespace internal {

// Opens a safetensors file in order to list it. Tensors are not read, and
// appear as zeros.
absl::StatusOr<TensorDict> DescribeSafetensors(
    const std::filesystem::path& path);

// The error that SaveSafetensors() gives for an entry of `dict` that the format
// cannot hold, or OK. Writes nothing.
absl::Status CheckSafetensorsHolds(const TensorDict& dict);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_SAFETENSORS_H_
