// A TensorDict that is backed by a group of an HDF5 file. See docs/hdf5.md.
//
// Nothing is read until it is asked for. Get() returns a read-only copy of a
// leaf. A view, such as one from Index(), reads and writes only the part of the
// file that it selects.
//
// Changes are committed to the file as one transaction: at Flush(), at
// CloseH5(), or when the last handle is destroyed. If the process dies, the
// file is as the last commit left it, except that later writes in place may be
// partly present.
//
// These dicts follow TensorDict's rules for threads, even if HDF5 was built
// without thread safety. A forked child may read the dicts that it inherits,
// but may not write to them.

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

// Opens an HDF5 file from any writer. Returns Unavailable if another process
// holds a conflicting lock on it. A file that an SWMR (single-writer,
// multiple-reader) writer has open, or left open, can only be read. Opening for
// writing needs a writable directory, for the journal that is kept beside the
// file during a commit.
absl::StatusOr<TensorDict> OpenH5(const std::filesystem::path& path,
                                  const H5OpenOptions& options = {});

// Creates a file with no entries, and opens it for writing. To fill it with
// AppendH5(), start with the batch size {0}.
absl::StatusOr<TensorDict> CreateH5(const std::filesystem::path& path,
                                    const Shape& batch_size,
                                    const H5CreateOptions& options = {});

// Saves any dict atomically as a new HDF5 file, reading dense leaves piece by
// piece. Compression::kDeflate means gzip level 4 and Compression::kZstd
// zstd level 3, unless `datasets` sets a level.
//
// Refuses opaque leaves, keys that only some members of a lazy stack have, and
// names that HDF5 cannot hold: "", "." and any with a slash or a NUL.
absl::Status SaveH5(const TensorDict& dict, const std::filesystem::path& path,
                    const SaveOptions& options = {},
                    const H5DatasetOptions& datasets = {});

// Appends `rows` to the HDF5 dict `dict`, along the first batch dimension. They
// must have its keys, dtypes and trailing dimensions, unless `dict` is empty,
// in which case it takes theirs. A dataset keeps its HDF5 type, filters and
// attributes, and values that the type cannot hold are refused.
//
// The episode starts that `rows` records are added to those of `dict`, so give
// `rows` the start 0 to begin a new episode. Only an empty `dict` takes the
// attributes of `rows`.
//
// `dict` must not be locked, a view, or a member of a lazy stack or
// concatenation, and must share no batch dimension with a parent. Its children
// grow with it, while earlier views keep the rows that they had. No other
// thread may use the dict, its children or its views during the call.
absl::Status AppendH5(TensorDict& dict, const TensorDict& rows);

// Flushes and closes the dict that one call of OpenH5() or CreateH5() returned.
// `dict` may be that dict, or any child or view of it. Afterwards, operations
// on all of those return FailedPrecondition, but tensors that were already read
// stay valid. Closing twice is harmless.
absl::Status CloseH5(const TensorDict& dict);

// TensorDict's own methods for attributes work on every kind of dict, and take
// any value. The next three also change a dict that is locked or a view.

// The attributes of the group or dataset at `key`, by default those of `dict`
// itself. Arrays become nested lists, compounds become objects, and anything
// that cannot be decoded becomes null.
absl::StatusOr<Value::Object> GetH5Attributes(const TensorDict& dict,
                                              const Key& key = {});

// Creates or replaces an attribute of the group or dataset at `key`. `value`
// must be a bool, a number, a string, or rectangular nested lists of one of
// those. Names that start with "tdict." are reserved.
absl::Status SetH5Attribute(const TensorDict& dict, const Key& key,
                            std::string_view name, const Value& value);

// Removes an attribute of the group or dataset at `key`. Returns NotFound if it
// has none called `name`.
absl::Status DeleteH5Attribute(const TensorDict& dict, const Key& key,
                               std::string_view name);

// Reads every leaf and the metadata of an HDF5 file, and compares each with its
// stored CRC-32C. Mismatches are listed in the result. A write in place or an
// append removes the checksum of its leaf, which is then listed as unchecked
// until SealH5().
absl::StatusOr<Verification> VerifyH5(const std::filesystem::path& path);

// Recomputes and stores the CRC-32C of every leaf and of the metadata. Opens
// the file for writing to do so.
absl::Status SealH5(const std::filesystem::path& path);

// Whether the file has HDF5's signature, at its start or after a user block.
absl::StatusOr<bool> IsH5File(const std::filesystem::path& path);

namespace internal {

// The error that SaveH5() gives for an entry of `dict` that the format cannot
// hold, or OK. Writes nothing.
absl::Status CheckH5Holds(const TensorDict& dict);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_PERSISTENT_H5_DICT_H_
