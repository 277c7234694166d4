#include "tdict/io/internal/detection.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/persistent/internal/zarr/store.h"
#include "tdict/serialization/internal/common/not_data.h"
#include "tdict/serialization/internal/common/stored_file.h"
#include "tdict/serialization/internal/npy/npy_header.h"
#include "tdict/serialization/internal/pickle/torch_storages.h"
#include "tdict/serialization/internal/zip/zip.h"
#include "tdict/serialization/numpy.h"
#include "tdict/serialization/safetensors.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

// Its leaves come first and can hold anything, even another file. Only its end
// tells.
bool LooksConsolidated(std::string_view bytes) {
  if (bytes.size() < 8) return false;
  const auto length = LoadLittleEndian<uint64_t>(bytes, bytes.size() - 8);
  if (length > bytes.size() - 8) return false;
  const std::string_view json = absl::StripAsciiWhitespace(
      bytes.substr(bytes.size() - 8 - length, length));
  return json.ends_with('}') && WithoutByteOrderMark(json).starts_with('{') &&
         absl::StrContains(json, "\"cls\"");
}

bool LooksLikeSafetensors(std::string_view bytes) {
  if (bytes.size() > 8 && LoadLittleEndian<uint32_t>(bytes, 4) == 0 &&
      absl::StripLeadingAsciiWhitespace(bytes.substr(8)).starts_with('{'))
    return true;
  const std::string_view front =
      absl::StripLeadingAsciiWhitespace(WithoutByteOrderMark(bytes))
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
  if (bytes.starts_with(kNpyMagic)) return reaches_end(OpenNpy(path));
  if (!LooksLikeSafetensors(bytes)) return false;
  const TensorDict dict = OpenSafetensors(path).value_or(TensorDict());
  const std::vector<Key> keys =
      dict.Keys({.nested = true}).value_or(std::vector<Key>());
  return std::any_of(keys.begin(), keys.end(), [&](const Key& key) {
    return reaches_end(dict.GetTensor(key));
  });
}

std::string_view ContentOf(const Candidate& candidate) {
  return TextOf(candidate.content.bytes());
}

absl::StatusOr<ZipReader> ParseZip(const Candidate& candidate) {
  return Annotate(
      ZipReader::Parse(candidate.content, {}, ZipReader::Repeats::kTakeLast),
      Printable(candidate.path));
}

}  // namespace

absl::StatusOr<Candidate> Candidate::At(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(path));
  const absl::StatusOr<FileInfo> info = Stat(absolute);
  if (info.ok() ? info->is_directory()
                : Stat(PathLock::DisplacedPath(absolute)).ok())
    return Candidate{.path = absolute, .is_directory = true};
  TDICT_ASSIGN_OR_RETURN(const StoredFile stored,
                         StoredFile::Open(absolute, {}));
  return Candidate{.path = absolute, .content = stored.storage};
}

absl::Status Candidate::Unrecognized() const {
  if (path.ends_with("/meta.json") || path.ends_with(".memmap"))
    return Invalid(Printable(path),
                   " is part of a memmap directory; open the directory");
  return DataLoss(
      Printable(path),
      " is in no known format, or is a consolidated file that was cut short");
}

absl::StatusOr<bool> DetectDirectory(const Candidate& candidate) {
  return candidate.is_directory && (Stat(candidate.path + "/meta.json")
                                        .value_or(FileInfo())
                                        .is_regular() ||
                                    !zarr::IsZarrDirectory(candidate.path));
}

// A consolidated file may start with a leaf that holds a file of another
// format, and a .npy or safetensors file may end with one that holds a
// consolidated file. The outer one accounts for more.
absl::StatusOr<bool> DetectConsolidated(const Candidate& candidate) {
  return LooksConsolidated(ContentOf(candidate)) &&
         !EndsWithItsData(candidate.path, ContentOf(candidate));
}

absl::StatusOr<bool> DetectNpy(const Candidate& candidate) {
  return ContentOf(candidate).starts_with(kNpyMagic);
}

absl::StatusOr<bool> DetectZarr(const Candidate& candidate) {
  if (!LooksLikeZip(ContentOf(candidate))) return candidate.is_directory;
  TDICT_ASSIGN_OR_RETURN(const ZipReader zip, ParseZip(candidate));
  return zip.Find("meta.json") == nullptr && zarr::FindZarrRoot(zip);
}

absl::StatusOr<bool> DetectTorch(const Candidate& candidate) {
  if (!LooksLikeZip(ContentOf(candidate)))
    return LooksLikeOldTorchFile(ContentOf(candidate));
  TDICT_ASSIGN_OR_RETURN(const ZipReader zip, ParseZip(candidate));
  return std::ranges::any_of(zip.members(), IsTorchPickle,
                             &ZipReader::Member::name);
}

absl::StatusOr<bool> DetectArchive(const Candidate& candidate) {
  if (!LooksLikeZip(ContentOf(candidate))) return false;
  TDICT_ASSIGN_OR_RETURN(const ZipReader zip, ParseZip(candidate));
  return std::ranges::any_of(zip.members(), [](const auto& member) {
    return member.name == "meta.json" || member.name.ends_with("/meta.json");
  });
}

absl::StatusOr<bool> DetectNpz(const Candidate& candidate) {
  if (!LooksLikeZip(ContentOf(candidate))) return false;
  TDICT_ASSIGN_OR_RETURN(const ZipReader zip, ParseZip(candidate));
  const auto is_array = [](const auto& member) {
    return member.name.ends_with(".npy");
  };
  if (zip.members().empty() || std::ranges::any_of(zip.members(), is_array))
    return true;
  return DataLoss(Printable(candidate.path),
                  ": it is a zip file, but has neither a meta.json nor any "
                  ".npy file, and is not from torch.save or Zarr");
}

absl::StatusOr<bool> DetectSafetensors(const Candidate& candidate) {
  return LooksLikeSafetensors(ContentOf(candidate));
}

absl::StatusOr<bool> DetectHdf5(const Candidate& candidate) {
  return IsH5File(candidate.path);
}

}  // namespace tdict::internal
