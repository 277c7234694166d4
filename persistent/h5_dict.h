// A TensorDict that is a group of an HDF5 file. See docs/hdf5.md.
//
// Nothing is read until it is asked for. Get() gives a read-only copy of a
// leaf, and a view is a lazy window that reads and writes only what it shows.
//
// Changes reach the file as one transaction, at Flush(), at CloseH5(), or when
// the last handle goes. If the process dies, the file is as the last of those
// left it, but that in-place writes since then may be partly there.
//
// These dicts are as thread-safe as any, with any build of HDF5. A forked child
// may read the ones that it inherits, and may not write to them.

#ifndef TDICT_PERSISTENT_H5_DICT_H_
#define TDICT_PERSISTENT_H5_DICT_H_

#include <filesystem>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/persistent/h5_options.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Opens anyone's HDF5 file. Unavailable if another process holds its lock. A
// file that an SWMR writer has open, or left open, can only be read. Writing
// needs a directory in which the journal can be made.
absl::StatusOr<TensorDict> OpenH5(const std::filesystem::path& path,
                                  const H5OpenOptions& options = {});

// Makes a file with no entries, and opens it for writing. For AppendH5(), start
// with a batch size of {0}.
absl::StatusOr<TensorDict> CreateH5(const std::filesystem::path& path,
                                    const Shape& batch_size,
                                    const H5CreateOptions& options = {});

// Writes any dict to a new file, atomically and piece by piece. Refuses opaque
// leaves, keys that only some members of a lazy stack have, and the keys that
// HDF5 cannot hold: "", "." and any with a slash or a NUL.
// Compression::kDeflate stands for gzip level 4 where `datasets` gives none.
absl::Status SaveH5(const TensorDict& dict, const std::filesystem::path& path,
                    const SaveOptions& options = {},
                    const H5DatasetOptions& datasets = {});

// Adds `rows` at the end of the first batch dimension. They have the keys,
// dtypes and further sizes of `dict`, unless it is empty and takes theirs.
// `dict` is not a view or a member of a lazy dict, and shares no batch
// dimension with a parent. Its children grow with it, and earlier views keep
// their rows. None of them may be in use meanwhile. A dataset keeps its type,
// filters and attributes, and rows that its type cannot hold are refused.
absl::Status AppendH5(TensorDict& dict, const TensorDict& rows);

// Flushes, and closes what one OpenH5() or CreateH5() opened, given any child
// or view of it. All of those then fail with FailedPrecondition. Tensors that
// were read stay valid. Closing twice is harmless.
absl::Status CloseH5(const TensorDict& dict);

// The attributes of the group or dataset at `key`, by name. Arrays read as
// nested lists, compounds as objects, and what cannot be decoded as null.
absl::StatusOr<Value::Object> GetH5Attributes(const TensorDict& dict,
                                              const Key& key = {});

// Creates or replaces one. `value` is a bool, a number, a string, or regular
// nested lists of one of those.
absl::Status SetH5Attribute(const TensorDict& dict, const Key& key,
                            std::string_view name, const Value& value);
absl::Status DeleteH5Attribute(const TensorDict& dict, const Key& key,
                               std::string_view name);

// Reads every leaf and the metadata, and compares each with its CRC-32C. A
// write in place or an append drops the checksum of the leaf that it changes.
absl::StatusOr<Verification> VerifyH5(const std::filesystem::path& path);

// Records the CRC-32C of every leaf as it now is.
absl::Status SealH5(const std::filesystem::path& path);

// Whether the file has HDF5's signature, at its start or after a user block.
absl::StatusOr<bool> IsH5File(const std::filesystem::path& path);

}  // namespace tdict

#endif  // TDICT_PERSISTENT_H5_DICT_H_
