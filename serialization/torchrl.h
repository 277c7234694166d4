// Checkpoints of TorchRL's memory-mapped replay storage. A checkpoint is a
// memmap directory as large as the storage's capacity, and a file that says how
// much of it is filled.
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

// Whether `path` is a checkpoint from TorchRL's `storage.dumps()` or
// `replay_buffer.dumps()`.
bool IsTorchRlStorage(const std::filesystem::path& path);

// Opens the filled rows of a checkpoint. Checkpoints from TorchRL's Flat,
// Nested and H5 checkpointers are refused with Unimplemented.
//
// Rows come in stored order, which is not the order of time once the ring
// buffer has wrapped around. To take windows of consecutive steps, set
// `options.oldest_first`. That needs the writer's cursor, which only
// `replay_buffer.dumps()` saves.
//
// `ndim` is the storage's constructor argument of that name, which TorchRL does
// not save. It is needed only if the saved length and cursor fit more than one
// value, in which case the error asks for it.
absl::StatusOr<TensorDict> OpenTorchRlStorage(
    const std::filesystem::path& path, const OpenOptions& options = {},
    std::optional<int> ndim = std::nullopt);

// Saves `rows` as a checkpoint for `LazyMemmapStorage(capacity).loads(path)`.
// There must be from 1 to `capacity` rows, and the rest of the capacity is
// filled with zeros.
//
// `ndim` is that of the storage that will load the checkpoint. If it is above
// 1, the first dimension of `rows` is time, and the size to give TorchRL is
// `capacity` times the next `ndim` - 1 batch dimensions.
absl::Status SaveTorchRlStorage(const TensorDict& rows, int64_t capacity,
                                const std::filesystem::path& path,
                                const SaveOptions& options = {}, int ndim = 1);

// Saves `rows`, which must be oldest first, as a checkpoint for
// `replay_buffer.loads(path)`. It holds the storage that SaveTorchRlStorage()
// writes for the same arguments, and a cursor that makes the buffer continue
// after the last row.
absl::Status SaveTorchRlBuffer(const TensorDict& rows, int64_t capacity,
                               const std::filesystem::path& path,
                               const SaveOptions& options = {}, int ndim = 1);

namespace internal {

// The memmap directory within a checkpoint, or `path` itself if it is not a
// checkpoint. Refuses the kinds of checkpoint that OpenTorchRlStorage()
// refuses.
absl::StatusOr<std::filesystem::path> StorageToCheck(
    const std::filesystem::path& path);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_TORCHRL_H_
