// The memmap directory of Python's tensordict: a directory with a meta.json for
// each dict, and a file of raw elements for each tensor. See docs/formats.md.

#ifndef TDICT_SERIALIZATION_DIRECTORY_H_
#define TDICT_SERIALIZATION_DIRECTORY_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/schema.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Opens a memmap directory. By default each leaf is mapped, and none is read
// until it is used. If a save by tdict replaces the directory during the call,
// the result is entirely the old version or entirely the new one.
//
// Set() on the result changes no file. Use AddToDirectory() for that.
absl::StatusOr<TensorDict> OpenDirectory(const std::filesystem::path& path,
                                         const OpenOptions& options = {});

// Saves `dict` atomically as a memmap directory. Even with IfExists::kReplace,
// it refuses to replace a directory that holds files which its metadata does
// not list, or a replay buffer that is open for writing.
absl::Status SaveDirectory(const TensorDict& dict,
                           const std::filesystem::path& path,
                           const SaveOptions& options = {});

// Options for CreateDirectory() and MemmapFrom().
struct CreateDirectoryOptions {
  IfExists if_exists = IfExists::kFail;
  // Whether CreateDirectory() takes disk space only as it is written, instead
  // of reserving it now. A write then raises SIGBUS if the disk is full.
  bool sparse = false;
  // Whether MemmapFrom() may copy tensors that are already mapped from files.
  // If false, that returns FailedPrecondition.
  bool copy_existing = false;
};

// Creates a memmap directory with a tensor of zeros for each leaf of `schema`,
// and opens it read-write. It has no checksums of its leaves until
// SealDirectory().
absl::StatusOr<TensorDict> CreateDirectory(
    const std::filesystem::path& path, const Shape& batch_size,
    const Schema& schema, const CreateDirectoryOptions& options = {});

// Creates a memmap directory with the keys, dtypes and shapes of `example`, and
// opens it read-write. Its batch size is `batch_size` followed by that of the
// example. Tensors are zero, and non-tensor leaves are copied. It has no
// checksums of its leaves until SealDirectory().
absl::StatusOr<TensorDict> CreateDirectory(
    const std::filesystem::path& path, const Shape& batch_size,
    const TensorDict& example, const CreateDirectoryOptions& options = {});

// Saves `dict` as a memmap directory and opens the copy read-write, like
// Python's `td.memmap(path)`.
absl::StatusOr<TensorDict> MemmapFrom(
    const TensorDict& dict, const std::filesystem::path& path,
    const CreateDirectoryOptions& options = {});

// Atomically adds `entry` to the directory at `path` under a new key, without
// rewriting any other leaf. A dict that is already open sees it only after
// RefreshDirectory().
absl::Status AddToDirectory(const std::filesystem::path& path, const Key& key,
                            const Entry& entry,
                            const SaveOptions& options = {});

// Updates `dict`, which was opened from `path`, to what the directory now
// holds. Every handle to `dict` sees the change, but tensors taken from it
// earlier keep their old mappings.
//
// A new batch size is refused where a parent, lazy stack or concatenation
// depends on the old one, as in SetBatchSize(). Returns FailedPrecondition if
// `dict` is itself a lazy stack or concatenation.
absl::Status RefreshDirectory(TensorDict& dict,
                              const std::filesystem::path& path,
                              const OpenOptions& options = {});

// Reads every leaf and the metadata of a memmap directory, and compares them
// with the stored checksums. Mismatches are listed in the result.
absl::StatusOr<Verification> VerifyDirectory(const std::filesystem::path& path);

// Recomputes and stores the checksums of a memmap directory. Call it after
// writes in place, once all writers have finished.
absl::Status SealDirectory(const std::filesystem::path& path);

namespace internal {

// The error that SaveDirectory() gives for an entry of `dict` that the format
// cannot hold, or OK. Writes nothing.
absl::Status CheckDirectoryHolds(const TensorDict& dict);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_DIRECTORY_H_
