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

// Opens the filled rows of a checkpoint, in the order in which they are stored.
// In a ring that has gone round, that is not the order of time, so windows need
// `options.oldest_first`. That takes the writer's cursor, which only
// `replay_buffer.dumps()` saves. The Flat, Nested and H5 forms are refused.
//
// `ndim` is the storage's argument of that name, which TorchRL does not save.
// It is needed only if the length and the cursor fit several, and the error
// then says so.
absl::StatusOr<TensorDict> OpenTorchRlStorage(
    const std::filesystem::path& path, const OpenOptions& options = {},
    std::optional<int> ndim = std::nullopt);

// Saves at least one row, for `LazyMemmapStorage(capacity).loads(path)`. The
// rest of the capacity holds zeros. `ndim` is that of the storage which will
// load it. Above 1, time is the first dimension of `rows`, and TorchRL's size
// is `capacity` times the next `ndim` - 1 sizes.
absl::Status SaveTorchRlStorage(const TensorDict& rows, int64_t capacity,
                                const std::filesystem::path& path,
                                const SaveOptions& options = {}, int ndim = 1);

// Saves `rows`, which are oldest first, for `replay_buffer.loads(path)`. The
// checkpoint has a storage as SaveTorchRlStorage() writes it, and a cursor that
// makes the buffer go on after the last row.
absl::Status SaveTorchRlBuffer(const TensorDict& rows, int64_t capacity,
                               const std::filesystem::path& path,
                               const SaveOptions& options = {}, int ndim = 1);

namespace internal {

// The memmap directory within a checkpoint, or `path` itself if it is none.
// Refuses the forms that OpenTorchRlStorage() does.
absl::StatusOr<std::filesystem::path> StorageToCheck(
    const std::filesystem::path& path);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_TORCHRL_H_
