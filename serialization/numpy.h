// NumPy's .npy and .npz files. See docs/formats.md.

#ifndef TDICT_SERIALIZATION_NUMPY_H_
#define TDICT_SERIALIZATION_NUMPY_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Maps a .npy file in place, whether it is in C or Fortran order. A big-endian
// array is copied instead, and so cannot be opened read-write. Dates and
// durations become int64 counts of their unit. For an array of records or
// strings, use Open() from io/io.h.
absl::StatusOr<Tensor> OpenNpy(const std::filesystem::path& path,
                               const OpenOptions& options = {});

// Saves `tensor` atomically as a .npy file. The format has no room for a
// checksum.
absl::Status SaveNpy(const Tensor& tensor, const std::filesystem::path& path,
                     const SaveOptions& options = {});

// Saves the only leaf of `dict`, which must be dense, atomically as a .npy
// file. The leaf is read piece by piece, and its key is not stored.
absl::Status SaveNpy(const TensorDict& dict, const std::filesystem::path& path,
                     const SaveOptions& options = {});

// Opens a .npz file. One from SaveNpz() gives the dict that was saved, and any
// other gives a flat dict with no batch dimensions. Arrays of strings become
// non-tensor leaves, arrays of records become dicts, and arrays of objects
// become opaque leaves. Read-write access is refused.
absl::StatusOr<TensorDict> OpenNpz(const std::filesystem::path& path,
                                   const OpenOptions& options = {});

// Saves `dict` atomically as a .npz file, with the names of each key joined by
// dots. The dict's structure is stored where NumPy ignores it, so that
// OpenNpz() can restore it. Nested tensors and opaque leaves are refused.
absl::Status SaveNpz(const TensorDict& dict, const std::filesystem::path& path,
                     const SaveOptions& options = {});

// Reads a whole .npz file and compares it with the zip's own CRC-32s.
// Mismatches are listed in the result.
absl::StatusOr<Verification> VerifyNpz(const std::filesystem::path& path);

namespace internal {

// Opens a .npy file as a tensor, as a dict if it holds records, or as a
// non-tensor leaf if it holds strings. With `stand_ins`, tensors are not read,
// and appear as zeros.
absl::StatusOr<Entry> OpenNpyEntry(const std::filesystem::path& path,
                                   const OpenOptions& options,
                                   bool stand_ins = false);

// Opens a .npz file in order to list it. Tensors are not read, and appear as
// zeros.
absl::StatusOr<TensorDict> DescribeNpz(const std::filesystem::path& path);

// The error that SaveNpz() gives for an entry of `dict` that the format cannot
// hold, or OK. Writes nothing.
absl::Status CheckNpzHolds(const TensorDict& dict);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_NUMPY_H_
