// Python's memmap directory: a directory and a meta.json for each dict, and a
// raw file for each tensor. See docs/formats.md.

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

// Maps every leaf and reads none. If a save by tdict replaces the directory
// meanwhile, the result is all of one version. Set() on the result changes no
// file.
absl::StatusOr<TensorDict> OpenDirectory(const std::filesystem::path& path,
                                         const OpenOptions& options = {});

// Never replaces a directory that holds anything which its metadata does not
// list, or a replay buffer that is open for writing.
absl::Status SaveDirectory(const TensorDict& dict,
                           const std::filesystem::path& path,
                           const SaveOptions& options = {});

struct CreateDirectoryOptions {
  IfExists if_exists = IfExists::kFail;
  // Takes space only as it is written. A write that finds none raises SIGBUS.
  bool sparse = false;
  // Lets MemmapFrom copy tensors that are already in other files.
  bool copy_existing = false;
};

// Preallocate a directory of zeros, and open it read-write. With an example,
// the result's batch size is `batch_size` followed by the example's, and
// non-tensor leaves are copied.
absl::StatusOr<TensorDict> CreateDirectory(
    const std::filesystem::path& path, const Shape& batch_size,
    const Schema& schema, const CreateDirectoryOptions& options = {});
absl::StatusOr<TensorDict> CreateDirectory(
    const std::filesystem::path& path, const Shape& batch_size,
    const TensorDict& example, const CreateDirectoryOptions& options = {});

// Python's `memmap(path)`: saves `dict` and opens the copy read-write.
absl::StatusOr<TensorDict> MemmapFrom(
    const TensorDict& dict, const std::filesystem::path& path,
    const CreateDirectoryOptions& options = {});

// Adds a new key to a saved directory, atomically, and rewrites no other leaf.
absl::Status AddToDirectory(const std::filesystem::path& path, const Key& key,
                            const Entry& entry,
                            const SaveOptions& options = {});

// Gives `dict`, which was opened from `path`, what is there now. Every handle
// to `dict` sees the change, and tensors taken from it earlier stay as they
// were. Refuses a new batch size, as SetBatchSize() does, while another dict
// indexes this one.
absl::Status RefreshDirectory(TensorDict& dict,
                              const std::filesystem::path& path,
                              const OpenOptions& options = {});

absl::StatusOr<Verification> VerifyDirectory(const std::filesystem::path& path);

// Computes the checksums anew. Call it when all writers have finished.
absl::Status SealDirectory(const std::filesystem::path& path);

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_DIRECTORY_H_
