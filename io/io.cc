#include "tdict/io/io.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/io/internal/same_files.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/serialization/archive.h"
#include "tdict/serialization/consolidated_file.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/internal/common/stored_file.h"
#include "tdict/serialization/internal/npy/npy_header.h"
#include "tdict/serialization/internal/zip/zip.h"
#include "tdict/serialization/numpy.h"
#include "tdict/serialization/safetensors.h"
#include "tdict/serialization/torchrl.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Printable;

// Its leaves come first and can hold anything, even another file. Only its end
// tells.
bool LooksConsolidated(std::string_view bytes) {
  if (bytes.size() < 8) return false;
  const auto length =
      internal::LoadLittleEndian<uint64_t>(bytes, bytes.size() - 8);
  if (length > bytes.size() - 8) return false;
  const std::string_view json = absl::StripAsciiWhitespace(
      bytes.substr(bytes.size() - 8 - length, length));
  return json.ends_with('}') &&
         absl::StripPrefix(json, "\xef\xbb\xbf").starts_with('{') &&
         absl::StrContains(json, "\"cls\"");
}

bool LooksLikeSafetensors(std::string_view bytes) {
  if (bytes.size() > 8 && internal::LoadLittleEndian<uint32_t>(bytes, 4) == 0 &&
      absl::StripLeadingAsciiWhitespace(bytes.substr(8)).starts_with('{'))
    return true;
  const std::string_view front = absl::StripLeadingAsciiWhitespace(
                                     absl::StripPrefix(bytes, "\xef\xbb\xbf"))
                                     .substr(0, 1 << 16);
  return front.starts_with('{') && absl::StrContains(front, "\"weight_map\"");
}

// Whether the file opens as .npy or safetensors, with a tensor that reaches its
// last byte.
bool EndsWithItsData(const std::string& path, std::string_view bytes) {
  const auto reaches_end = [&](const absl::StatusOr<Tensor>& tensor) {
    return tensor.ok() &&
           tensor->byte_offset() + tensor->nbytes() == std::ssize(bytes);
  };
  if (bytes.starts_with(internal::kNpyMagic)) return reaches_end(OpenNpy(path));
  if (!LooksLikeSafetensors(bytes)) return false;
  const TensorDict dict = OpenSafetensors(path).value_or(TensorDict());
  const std::vector<Key> keys =
      dict.Keys({.nested = true}).value_or(std::vector<Key>());
  return std::any_of(keys.begin(), keys.end(), [&](const Key& key) {
    return reaches_end(dict.GetTensor(key));
  });
}

absl::StatusOr<Format> ZipFormat(const Storage& storage) {
  TDICT_ASSIGN_OR_RETURN(const auto zip,
                         internal::ZipReader::Parse(storage, {}));
  bool arrays = zip.members().empty();
  for (const auto& member : zip.members()) {
    if (member.name == "meta.json" || member.name.ends_with("/meta.json"))
      return Format::kArchive;
    arrays |= member.name.ends_with(".npy");
  }
  if (arrays) return Format::kNpz;
  return internal::DataLoss(
      "it is a zip file, but has neither a meta.json nor any .npy file");
}

}  // namespace

absl::StatusOr<Format> FormatOfName(const std::filesystem::path& path) {
  constexpr auto kExtensions =
      std::to_array<std::pair<std::string_view, Format>>({
          {"", Format::kDirectory},
          {".mmap", Format::kConsolidated},
          {".tdz", Format::kArchive},
          {".h5", Format::kHdf5},
          {".hdf5", Format::kHdf5},
          {".safetensors", Format::kSafetensors},
          {".npy", Format::kNpy},
          {".npz", Format::kNpz},
      });
  const std::string extension =
      absl::AsciiStrToLower(path.extension().native());
  for (const auto& [known, format] : kExtensions) {
    if (known == extension) return format;
  }
  return internal::Invalid(
      "the extension of ", Printable(path.native()),
      " names no format; use .mmap, .tdz, .h5, .safetensors, .npy, .npz or "
      "none, or state the format");
}

std::string_view FormatName(Format format) {
  constexpr std::array<std::string_view, 7> kNames = {
      "memmap", "consolidated", "tdz", "hdf5", "safetensors", "npy", "npz"};
  return kNames[static_cast<size_t>(format)];
}

absl::StatusOr<Format> DetectFormat(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute,
                         internal::AbsolutePath(path));
  const absl::StatusOr<internal::FileInfo> info = internal::Stat(absolute);
  if (info.ok()
          ? info->is_directory()
          : internal::Stat(internal::PathLock::DisplacedPath(absolute)).ok())
    return Format::kDirectory;
  TDICT_ASSIGN_OR_RETURN(const auto stored,
                         internal::StoredFile::Open(absolute, {}));
  const std::string_view bytes = internal::TextOf(stored.storage.bytes());
  // A consolidated file may start with a leaf that holds a file of another
  // format, and a .npy or safetensors file may end with one that holds a
  // consolidated file. The outer one accounts for more.
  if (LooksConsolidated(bytes) && !EndsWithItsData(absolute, bytes))
    return Format::kConsolidated;
  if (bytes.starts_with(internal::kNpyMagic)) return Format::kNpy;
  if (internal::LooksLikeZip(bytes))
    return internal::Annotate(ZipFormat(stored.storage), Printable(absolute));
  if (LooksLikeSafetensors(bytes)) return Format::kSafetensors;
  TDICT_ASSIGN_OR_RETURN(const bool is_hdf5, IsH5File(absolute));
  if (is_hdf5) return Format::kHdf5;
  if (path.filename() == "meta.json" || path.extension() == ".memmap")
    return internal::Invalid(
        Printable(absolute),
        " is part of a memmap directory; open the directory");
  return internal::DataLoss(
      Printable(absolute),
      " is in no known format, or is a consolidated file that was cut short");
}

absl::StatusOr<Entry> Open(const std::filesystem::path& path,
                           const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Format format, DetectFormat(path));
  switch (format) {
    case Format::kDirectory:
      return IsTorchRlStorage(path) ? OpenTorchRlStorage(path, options)
                                    : OpenDirectory(path, options);
    case Format::kConsolidated:
      return OpenConsolidated(path, options);
    case Format::kArchive:
      return OpenArchive(path, options);
    case Format::kHdf5:
      return OpenH5(path, {.access = options.access,
                           .subtree = options.subtree,
                           .loading = options.loading});
    case Format::kSafetensors:
      return OpenSafetensors(path, options);
    case Format::kNpy:
      return internal::OpenNpyEntry(path, options);
    case Format::kNpz:
      break;
  }
  return OpenNpz(path, options);
}

absl::StatusOr<Entry> internal::OpenToList(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const Format format, DetectFormat(path));
  // Only these formats copy or inflate a leaf on opening.
  if (format == Format::kArchive) return DescribeArchive(path);
  if (format == Format::kSafetensors) return DescribeSafetensors(path);
  if (format == Format::kNpz) return DescribeNpz(path);
  if (format == Format::kNpy) return OpenNpyEntry(path, {}, /*stand_ins=*/true);
  return Open(path);
}

absl::StatusOr<TensorDict> OpenConcat(std::vector<std::filesystem::path> paths,
                                      const OpenOptions& options,
                                      LazyConcatOptions concat) {
  if (options.access == Access::kCopyOnWrite)
    return internal::Invalid(
        "a concatenation cannot be copy-on-write: closing a member would drop "
        "its writes");
  const bool labelled = !concat.labels.empty();
  for (std::filesystem::path& path : paths) {
    if (!labelled) concat.labels.push_back(path.native());
    // They are opened again later, perhaps from another working directory.
    TDICT_ASSIGN_OR_RETURN(path, internal::AbsolutePath(path));
  }
  const int64_t count = std::ssize(paths);
  internal::SameFiles same(paths, options.access == Access::kReadWrite);
  return LazyConcat(
      count,
      [paths = std::move(paths), same = std::move(same),
       options](int64_t i) -> absl::StatusOr<TensorDict> {
        TDICT_ASSIGN_OR_RETURN(const Entry entry, Open(paths[i], options));
        TDICT_RETURN_IF_ERROR(same.Check(i));
        if (const auto* dict = entry.As<TensorDict>()) return *dict;
        return internal::Invalid(Printable(paths[i].native()),
                                 " holds a bare tensor, not a dict");
      },
      concat);
}

absl::Status Save(const Entry& data, const std::filesystem::path& path,
                  const SaveOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Format format, FormatOfName(path));
  return Save(data, path, format, options);
}

absl::Status Save(const Entry& data, const std::filesystem::path& path,
                  Format format, const SaveOptions& options) {
  const auto* dict = data.As<TensorDict>();
  if (format == Format::kNpy && data.kind() == EntryKind::kTensor)
    return SaveNpy(*data.As<Tensor>(), path, options);
  if (dict == nullptr) {
    return internal::Invalid(
        "the ", FormatName(format), " format holds ",
        format == Format::kNpy ? "one dense tensor" : "a dict",
        ", and nothing else");
  }
  switch (format) {
    case Format::kDirectory:
      return SaveDirectory(*dict, path, options);
    case Format::kConsolidated:
      return SaveConsolidated(*dict, path, options);
    case Format::kArchive:
      return SaveArchive(*dict, path, options);
    case Format::kHdf5:
      return SaveH5(*dict, path, options);
    case Format::kSafetensors:
      return SaveSafetensors(*dict, path, options);
    case Format::kNpy:
      return SaveNpy(*dict, path, options);
    case Format::kNpz:
      break;
  }
  return SaveNpz(*dict, path, options);
}

absl::StatusOr<Verification> Verify(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const Format format, DetectFormat(path));
  switch (format) {
    case Format::kDirectory: {
      TDICT_ASSIGN_OR_RETURN(const auto directory,
                             internal::StorageToCheck(path));
      return VerifyDirectory(directory);
    }
    case Format::kConsolidated:
      return VerifyConsolidated(path);
    case Format::kArchive:
      return VerifyArchive(path);
    case Format::kHdf5:
      return VerifyH5(path);
    case Format::kSafetensors:
      return VerifySafetensors(path);
    case Format::kNpz:
      return VerifyNpz(path);
    case Format::kNpy:
      break;
  }
  TDICT_RETURN_IF_ERROR(
      internal::OpenNpyEntry(path, {}, /*stand_ins=*/true).status());
  return Verification{.unchecked = {Key()}};
}

absl::Status Seal(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const Format format, DetectFormat(path));
  switch (format) {
    case Format::kDirectory: {
      TDICT_ASSIGN_OR_RETURN(const auto directory,
                             internal::StorageToCheck(path));
      return SealDirectory(directory);
    }
    case Format::kConsolidated:
      return SealConsolidated(path);
    case Format::kHdf5:
      return SealH5(path);
    case Format::kSafetensors:
      return SealSafetensors(path);
    case Format::kNpy:
      return internal::Precondition(
          Printable(path.native()),
          " is a .npy file, which has no place for a checksum");
    case Format::kArchive:
    case Format::kNpz:
      break;
  }
  return absl::OkStatus();
}

}  // namespace tdict
