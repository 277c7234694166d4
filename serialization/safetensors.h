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

// Maps a .safetensors file, or the shards that a .safetensors.index.json names.
// A file from Python's to_safetensors() gives the dict that was saved. Any
// other writer's gives a flat dict with no batch dimensions. A tensor of an
// unknown dtype is opaque.
absl::StatusOr<TensorDict> OpenSafetensors(const std::filesystem::path& path,
                                           const OpenOptions& options = {});

// Nested keys are joined with dots. The structure goes in the file's metadata,
// so OpenSafetensors() restores it. Nested and opaque leaves are refused.
absl::Status SaveSafetensors(const TensorDict& dict,
                             const std::filesystem::path& path,
                             const SaveOptions& options = {});

// The strings that a writer put under `__metadata__`, as an object.
absl::StatusOr<Value> ReadSafetensorsMetadata(
    const std::filesystem::path& path);

// As for a consolidated file.
absl::StatusOr<Verification> VerifySafetensors(
    const std::filesystem::path& path);
absl::Status SealSafetensors(const std::filesystem::path& path);

namespace internal {

// OpenSafetensors(), but no tensor is read, and each is zeros.
absl::StatusOr<TensorDict> DescribeSafetensors(
    const std::filesystem::path& path);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_SAFETENSORS_H_
