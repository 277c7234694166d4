// Open and save in any format. This links them all, HDF5 included; a program
// that needs one format can depend on that format's target alone.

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

enum class Format : uint8_t {
  kDirectory,
  kConsolidated,
  kArchive,
  kHdf5,
  kSafetensors,
  kNpy,
  kNpz
};

// "memmap", "consolidated", "tdz", "hdf5", "safetensors", "npy" or "npz".
std::string_view FormatName(Format format);

// Goes by the content, never by the name.
absl::StatusOr<Format> DetectFormat(const std::filesystem::path& path);

// A dict, or the bare tensor or strings of a .npy file. Of a TorchRL checkpoint
// it gives the filled rows, as OpenTorchRlStorage() does.
absl::StatusOr<Entry> Open(const std::filesystem::path& path,
                           const OpenOptions& options = {});

// Opens dicts, such as one file for each episode, as one LazyConcat() of which
// only a few members are open at a time. They may differ in format. A file that
// is replaced or rewritten meanwhile is an error when it is next opened.
absl::StatusOr<TensorDict> OpenConcat(std::vector<std::filesystem::path> paths,
                                      const OpenOptions& options = {},
                                      LazyConcatOptions concat = {});

// The format that the extension of `path` stands for.
absl::StatusOr<Format> FormatOfName(const std::filesystem::path& path);

// The extension picks the format, in either letter case: .mmap, .tdz, .h5 or
// .hdf5, .safetensors, .npy, .npz, or none for a directory. Only .npy takes a
// bare tensor, and of a dict it takes only one with a single leaf.
absl::Status Save(const Entry& data, const std::filesystem::path& path,
                  const SaveOptions& options = {});
absl::Status Save(const Entry& data, const std::filesystem::path& path,
                  Format format, const SaveOptions& options = {});

// Reads all the data and metadata, and compares them with the stored checksums.
// If nothing differs, the path also opens.
absl::StatusOr<Verification> Verify(const std::filesystem::path& path);

// Computes the checksums anew, after writes in place. Archives and .npz files
// cannot be written in place and need no sealing; a .npy file cannot have it.
absl::Status Seal(const std::filesystem::path& path);

namespace internal {

// Open(), for a listing: it reads no dense leaf, and some may be zeros in place
// of their elements.
absl::StatusOr<Entry> OpenToList(const std::filesystem::path& path);

}  // namespace internal

}  // namespace tdict

#endif  // TDICT_IO_IO_H_
