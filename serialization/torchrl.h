// Checkpoints of TorchRL's memory-mapped replay storage: a memmap directory of
// the storage's whole capacity, and a file that says how much of it is filled.
#ifndef TDICT_SERIALIZATION_TORCHRL_H_
#define TDICT_SERIALIZATION_TORCHRL_H_

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Whether `path` is what `storage.dumps()` or `replay_buffer.dumps()` wrote.
bool IsTorchRlStorage(const std::filesystem::path& path);

// Opens the filled rows of either, in the order in which they are stored.
//
// `ndim` is the storage's argument of that name, which TorchRL does not save.
// It is needed only if the length fits several, and the error then says so.
absl::StatusOr<TensorDict> OpenTorchRlStorage(
    const std::filesystem::path& path, const OpenOptions& options = {},
    std::optional<int> ndim = std::nullopt);

// Saves at least one row, for `LazyMemmapStorage(capacity).loads(path)`. The
// rest of the capacity holds zeros.
absl::Status SaveTorchRlStorage(const TensorDict& rows, int64_t capacity,
                                const std::filesystem::path& path,
                                const SaveOptions& options = {});

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_TORCHRL_H_
