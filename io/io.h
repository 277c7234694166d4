// Opens, saves and verifies data in any format. This target links every format,
// including HDF5. A program that needs only one can depend on that format's
// target instead.

#ifndef TDICT_IO_IO_H_
#define TDICT_IO_IO_H_

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// A way to store a dict on disk. docs/formats.md describes each.
enum class Format : uint8_t {
  kDirectory,
  kConsolidated,
  kArchive,
  kHdf5,
  kSafetensors,
  kNpy,
  kNpz,
  kTorch,
  kZarr
};

// The short name of `format`: "memmap", "consolidated", "tdz", "hdf5",
// "safetensors", "npy", "npz", "torch" or "zarr".
std::string_view FormatName(Format format);

// The format of the data at `path`, judged by its content and never by its
// name. Any directory but a Zarr store counts as kDirectory. Returns DataLoss
// for a file in no known format.
absl::StatusOr<Format> DetectFormat(const std::filesystem::path& path);

// Opens `path` in the format that DetectFormat() finds. The result is a dict,
// except that a .npy file gives a tensor or non-tensor strings unless it holds
// records, and that a torch.save file or a Zarr store may hold just one leaf.
// For a TorchRL checkpoint, the dict has only the filled rows, as from
// OpenTorchRlStorage().
absl::StatusOr<Entry> Open(const std::filesystem::path& path,
                           const OpenOptions& options = {});

// Opens the dict at `path`, in any format, as Open() does. Returns
// InvalidArgument if the path holds a bare tensor or strings instead.
absl::StatusOr<TensorDict> OpenDict(const std::filesystem::path& path,
                                    const OpenOptions& options = {});

// Opens several saved dicts, such as one file for each episode, as one lazy
// concatenation (see LazyConcat()). They may differ in format, and
// `concat.max_open` limits how many stay open. Copy-on-write access is refused.
//
// If a file is replaced or rewritten after this call, the next operation that
// has to reopen it returns an error.
absl::StatusOr<TensorDict> OpenConcat(std::vector<std::filesystem::path> paths,
                                      const OpenOptions& options = {},
                                      LazyConcatOptions concat = {});

// The format that Save() picks for the extension of `path`. Returns
// InvalidArgument for an unknown extension.
absl::StatusOr<Format> FormatOfName(const std::filesystem::path& path);

// Saves `data` atomically, in the format that the extension of `path` names, in
// either letter case: .mmap, .tdz, .h5 or .hdf5, .safetensors, .npy, .npz, .pt,
// .pth or .ckpt, .zarr, or no extension for a memmap directory.
//
// `data` must be a dict, except that .npy takes either a dense tensor or a dict
// with a single leaf, and that .pt also takes a dense tensor.
absl::Status Save(const Entry& data, const std::filesystem::path& path,
                  const SaveOptions& options = {});

// Saves `data` atomically in `format`, whatever the extension of `path`. `data`
// must be a dict, except that kNpy takes either a dense tensor or a dict with a
// single leaf, and that kTorch also takes a dense tensor.
absl::Status Save(const Entry& data, const std::filesystem::path& path,
                  Format format, const SaveOptions& options = {});

// Reads all the data and metadata at `path`, and compares them with the stored
// checksums. Mismatches are listed in the result. If there are none, Open() can
// open the path too.
absl::StatusOr<Verification> Verify(const std::filesystem::path& path);

// Recomputes and stores the checksums at `path`. Call it after writes in place,
// once all writers have finished.
//
// Does nothing for archives, .npz and torch.save files, which cannot be written
// in place. Returns FailedPrecondition for a .npy file, which has no room for a
// checksum, and for a Zarr store, which must be saved again.
absl::Status Seal(const std::filesystem::path& path);

namespace internal {

// Opens `path` in order to list its contents. Reads no dense leaf, so a leaf of
// the result may hold zeros instead of its real elements.
absl::StatusOr<Entry> OpenToList(const std::filesystem::path& path);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_IO_IO_H_
