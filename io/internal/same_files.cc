#include "tdict/io/internal/same_files.h"

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/directory/tree_meta.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

bool IsSameFile(const FileInfo& a, const FileInfo& b) {
  return a.id == b.id && a.birth_time == b.birth_time;
}

bool WasRewritten(const FileInfo& before, const FileInfo& now) {
  return now.is_regular() && IsSameFile(before, now) &&
         (before.modification_time != now.modification_time ||
          before.size != now.size);
}

}  // namespace

SameFiles::SameFiles(std::vector<std::filesystem::path> paths, bool written)
    : paths_(std::move(paths)), written_(written) {
  for (const std::filesystem::path& path : paths_) {
    const absl::StatusOr<Version> version = VersionOf(path);
    versions_.push_back(version.ok() ? std::optional(*version) : std::nullopt);
  }
}

absl::StatusOr<SameFiles::Version> SameFiles::VersionOf(
    const std::filesystem::path& path) {
  Version version;
  TDICT_ASSIGN_OR_RETURN(version.file, Stat(path));
  if (version.file.is_directory())
    version.meta = Stat(path / kMetaFile).value_or(FileInfo());
  return version;
}

absl::Status SameFiles::Check(int64_t position) const {
  const std::optional<Version>& joined = versions_[position];
  if (!joined) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const Version now, VersionOf(paths_[position]));
  if (IsSameFile(joined->file, now.file) &&
      !WasRewritten(joined->meta, now.meta) &&
      (written_ || !WasRewritten(joined->file, now.file)))
    return absl::OkStatus();
  return Precondition(
      Printable(paths_[position].native()),
      " was replaced or rewritten after it was joined; join the files again");
}

}  // namespace tdict::internal
