#include "tdict/io/internal/deflation.h"

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "tdict/serialization/internal/zip/zip.h"

namespace tdict::internal {

std::optional<Compressed> FindDeflation(const std::filesystem::path& path,
                                        Format format) {
  if (format != Format::kArchive && format != Format::kNpz) return std::nullopt;
  const absl::StatusOr<ZipReader> zip = ZipReader::Open(path, {});
  if (!zip.ok()) return std::nullopt;
  Compressed all;
  for (const ZipReader::Member& member : zip->members()) {
    all.stored_bytes += member.stored_size;
    if (member.method == zip::kDeflated) all.filters = "deflate";
  }
  return all.filters.empty() ? std::nullopt : std::optional(all);
}

}  // namespace tdict::internal
