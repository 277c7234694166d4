// The files of torch.save, without Python. The pickle in such a file is read as
// data, and nothing in it is ever run. See docs/formats.md.

#ifndef TDICT_SERIALIZATION_TORCH_FILE_H_
#define TDICT_SERIALIZATION_TORCH_FILE_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Opens a file in the zip form or the older form, with its tensors mapped in
// place, whatever device they were saved from. The result is what was saved:
// usually a dict, but a bare tensor, plain value or opaque object if that is
// all that the file holds.
//
// A list or tuple with a tensor in it becomes a dict with the keys "0", "1" and
// so on. An object of an unknown class is an opaque leaf. Returns Unimplemented
// for TorchScript, and InvalidArgument for Access::kReadWrite.
absl::StatusOr<Entry> OpenTorchFile(const std::filesystem::path& path,
                                    const OpenOptions& options = {});

// Saves a dict or a dense tensor atomically. torch.load(weights_only=True)
// gives nested Python dicts, and OpenTorchFile() also restores batch sizes,
// names and attributes. Refuses nested and opaque leaves, and compression.
absl::Status SaveTorchFile(const Entry& data, const std::filesystem::path& path,
                           const SaveOptions& options = {});

// Compares each storage and the pickle with the CRC-32 of its zip member. The
// older form has no checksums.
absl::StatusOr<Verification> VerifyTorchFile(const std::filesystem::path& path);

namespace internal {

// Opens `path` in order to list its contents. A tensor that would have to be
// copied holds zeros.
absl::StatusOr<Entry> DescribeTorchFile(const std::filesystem::path& path);

// Refuses what SaveTorchFile() would, and writes nothing.
absl::Status CheckTorchFileHolds(const TensorDict& dict);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_TORCH_FILE_H_
