#include "tdict/io/internal/formats.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/persistent/zarr.h"
#include "tdict/serialization/archive.h"
#include "tdict/serialization/consolidated_file.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/numpy.h"
#include "tdict/serialization/safetensors.h"
#include "tdict/serialization/torch_file.h"
#include "tdict/serialization/torchrl.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

using Path = std::filesystem::path;

// Adapts a function that opens a dict.
template <auto kOpen, typename... Options>
absl::StatusOr<Entry> AsEntry(const Path& path, const Options&... options) {
  return kOpen(path, options...);
}

absl::StatusOr<Entry> OpenAnyDirectory(const Path& path,
                                       const OpenOptions& options) {
  return IsTorchRlStorage(path) ? OpenTorchRlStorage(path, options)
                                : OpenDirectory(path, options);
}

absl::StatusOr<Verification> VerifyAnyDirectory(const Path& path) {
  TDICT_ASSIGN_OR_RETURN(const auto directory, StorageToCheck(path));
  return VerifyDirectory(directory);
}

absl::Status SealAnyDirectory(const Path& path) {
  TDICT_ASSIGN_OR_RETURN(const auto directory, StorageToCheck(path));
  return SealDirectory(directory);
}

absl::StatusOr<Entry> OpenAnyNpy(const Path& path, const OpenOptions& options) {
  return OpenNpyEntry(path, options);
}

absl::StatusOr<Entry> ListNpy(const Path& path) {
  return OpenNpyEntry(path, {}, /*stand_ins=*/true);
}

absl::StatusOr<Verification> VerifyNpy(const Path& path) {
  TDICT_RETURN_IF_ERROR(ListNpy(path).status());
  return Verification{.unchecked = {Key()}};
}

absl::Status SealNpy(const Path& path) {
  return Precondition(Printable(path.native()),
                      " is a .npy file, which has no place for a checksum");
}

absl::StatusOr<Entry> OpenHdf5(const Path& path, const OpenOptions& options) {
  return OpenH5(path, {.access = options.access,
                       .subtree = options.subtree,
                       .loading = options.loading});
}

absl::Status SaveHdf5(const TensorDict& dict, const Path& path,
                      const SaveOptions& options) {
  return SaveH5(dict, path, options);
}

template <typename Data>
absl::Status SaveTorch(const Data& data, const Path& path,
                       const SaveOptions& options) {
  return SaveTorchFile(data, path, options);
}

absl::StatusOr<Entry> OpenAnyZarr(const Path& path,
                                  const OpenOptions& options) {
  return OpenZarrEntry(path, options);
}

// Other programs can write to it in place, so doing nothing would mislead.
absl::Status SealZarr(const Path& path) {
  return Precondition(Printable(path.native()),
                      " is a Zarr store, which tdict does not change; save it "
                      "again for new checksums");
}

absl::StatusOr<Entry> ListZarr(const Path& path) {
  return OpenZarrEntry(path, {}, /*stand_ins=*/true);
}

// A file can hold another among its data, so a format that is known by its
// first bytes comes after the consolidated file, which starts with a tensor.
// HDF5 comes last, since its signature may be far into the file.
constexpr auto kFormats = std::to_array<FormatRow>({
    {.format = Format::kDirectory,
     .name = "memmap",
     .extensions = {""},
     .detect = DetectDirectory,
     .open = OpenAnyDirectory,
     .save = SaveDirectory,
     .verify = VerifyAnyDirectory,
     .seal = SealAnyDirectory,
     .check_holds = CheckDirectoryHolds},
    {.format = Format::kConsolidated,
     .name = "consolidated",
     .extensions = {".mmap"},
     .detect = DetectConsolidated,
     .open = AsEntry<OpenConsolidated, OpenOptions>,
     .save = SaveConsolidated,
     .verify = VerifyConsolidated,
     .seal = SealConsolidated,
     .check_holds = CheckConsolidatedHolds},
    {.format = Format::kNpy,
     .name = "npy",
     .extensions = {".npy"},
     .detect = DetectNpy,
     .open = OpenAnyNpy,
     .list = ListNpy,
     .save = SaveNpy,
     .save_tensor = SaveNpy,
     .verify = VerifyNpy,
     .seal = SealNpy},
    {.format = Format::kZarr,
     .name = "zarr",
     .extensions = {".zarr"},
     .detect = DetectZarr,
     .open = OpenAnyZarr,
     .list = ListZarr,
     .save = SaveZarr,
     .verify = VerifyZarr,
     .seal = SealZarr,
     .check_holds = CheckZarrHolds,
     .holds_lazy_stacks = false,
     .compresses = true},
    {.format = Format::kTorch,
     .name = "torch",
     .extensions = {".pt", ".pth", ".ckpt"},
     .detect = DetectTorch,
     .open = OpenTorchFile,
     .list = DescribeTorchFile,
     .save = SaveTorch<TensorDict>,
     .save_tensor = SaveTorch<Tensor>,
     .verify = VerifyTorchFile,
     .check_holds = CheckTorchFileHolds},
    {.format = Format::kArchive,
     .name = "tdz",
     .extensions = {".tdz"},
     .detect = DetectArchive,
     .open = AsEntry<OpenArchive, OpenOptions>,
     .list = AsEntry<DescribeArchive>,
     .save = SaveArchive,
     .verify = VerifyArchive,
     .check_holds = CheckArchiveHolds,
     .compresses = true},
    {.format = Format::kNpz,
     .name = "npz",
     .extensions = {".npz"},
     .detect = DetectNpz,
     .open = AsEntry<OpenNpz, OpenOptions>,
     .list = AsEntry<DescribeNpz>,
     .save = SaveNpz,
     .verify = VerifyNpz,
     .check_holds = CheckNpzHolds,
     .compresses = true},
    {.format = Format::kSafetensors,
     .name = "safetensors",
     .extensions = {".safetensors"},
     .detect = DetectSafetensors,
     .open = AsEntry<OpenSafetensors, OpenOptions>,
     .list = AsEntry<DescribeSafetensors>,
     .save = SaveSafetensors,
     .verify = VerifySafetensors,
     .seal = SealSafetensors,
     .check_holds = CheckSafetensorsHolds},
    {.format = Format::kHdf5,
     .name = "hdf5",
     .extensions = {".h5", ".hdf5"},
     .detect = DetectHdf5,
     .open = OpenHdf5,
     .save = SaveHdf5,
     .verify = VerifyH5,
     .seal = SealH5,
     .check_holds = CheckH5Holds,
     .holds_lazy_stacks = false,
     .compresses = true},
});

}  // namespace

absl::Span<const FormatRow> Formats() { return kFormats; }

const FormatRow& RowOf(Format format) {
  return *std::ranges::find(kFormats, format, &FormatRow::format);
}

absl::StatusOr<Format> FormatNamed(std::string_view name) {
  std::vector<std::string_view> known;
  for (const FormatRow& row : kFormats) {
    if (row.name == name) return row.format;
    known.push_back(row.name);
  }
  return Invalid("there is no format ", Quote(name), "; choose from ",
                 absl::StrJoin(known, ", "));
}

absl::StatusOr<const FormatRow*> DetectRow(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const Candidate candidate, Candidate::At(path));
  for (const FormatRow& row : kFormats) {
    TDICT_ASSIGN_OR_RETURN(const bool found, row.detect(candidate));
    if (found) return &row;
  }
  return candidate.Unrecognized();
}

std::string ListExtensions(absl::FunctionRef<bool(const FormatRow&)> keep) {
  std::vector<std::string_view> extensions;
  for (const FormatRow& row : kFormats) {
    if (!row.extensions[0]->empty() && keep(row))
      extensions.push_back(*row.extensions[0]);
  }
  return absl::StrJoin(extensions, ", ");
}

}  // namespace tdict::internal
