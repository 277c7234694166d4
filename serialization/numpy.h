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

// Maps the array in place, in C or Fortran order. A big-endian one is copied,
// and so cannot be opened read-write. Dates and durations are int64 counts of
// their unit. For an array of records or strings, use Open() of //io.
absl::StatusOr<Tensor> OpenNpy(const std::filesystem::path& path,
                               const OpenOptions& options = {});

// The format has no place for a checksum.
absl::Status SaveNpy(const Tensor& tensor, const std::filesystem::path& path,
                     const SaveOptions& options = {});

// The same for the only leaf of `dict`, piece by piece. Its key is not kept.
absl::Status SaveNpy(const TensorDict& dict, const std::filesystem::path& path,
                     const SaveOptions& options = {});

// Another writer's file gives a flat dict with no batch dimensions. Arrays of
// strings are non-tensor leaves, those of records are dicts, and those of
// objects are opaque. Cannot be read-write.
absl::StatusOr<TensorDict> OpenNpz(const std::filesystem::path& path,
                                   const OpenOptions& options = {});

// Nested keys are joined with dots. The structure goes where NumPy does not
// look, so OpenNpz() restores it. Nested and opaque leaves are refused.
absl::Status SaveNpz(const TensorDict& dict, const std::filesystem::path& path,
                     const SaveOptions& options = {});

// Uses the zip's own CRC-32s.
absl::StatusOr<Verification> VerifyNpz(const std::filesystem::path& path);

namespace internal {

// A tensor, a dict for an array of records, or strings. With `stand_ins`, no
// tensor is read, and each is zeros.
absl::StatusOr<Entry> OpenNpyEntry(const std::filesystem::path& path,
                                   const OpenOptions& options,
                                   bool stand_ins = false);

// OpenNpz(), but no tensor is read, and each is zeros.
absl::StatusOr<TensorDict> DescribeNpz(const std::filesystem::path& path);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_NUMPY_H_
