#include "tdict/persistent/internal/hdf5/file/superblock.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {

absl::StatusOr<std::optional<int64_t>> FindSuperblock(const File& file) {
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";
  constexpr int64_t kSmallestUserBlock = 512;
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  std::array<std::byte, kSignature.size()> found{};
  for (int64_t at = 0; info.is_regular() && at + std::ssize(found) <= info.size;
       at = std::max(2 * at, kSmallestUserBlock)) {
    TDICT_RETURN_IF_ERROR(file.ReadAt(at, absl::MakeSpan(found)));
    if (TextOf(found) == kSignature) return at;
  }
  return std::nullopt;
}

absl::StatusOr<WriterMark> ReadWriterMark(const File& file) {
  constexpr size_t kVersionAt = 8;
  constexpr size_t kFlagsAt = 11;
  constexpr std::byte kWriting{1};
  constexpr std::byte kSwmrWriting{4};
  TDICT_ASSIGN_OR_RETURN(const std::optional<int64_t> start,
                         FindSuperblock(file));
  if (!start) return WriterMark::kNone;
  std::array<std::byte, kFlagsAt + 1> front{};
  TDICT_RETURN_IF_ERROR(file.ReadPadded(*start, absl::MakeSpan(front)));
  if (front[kVersionAt] < std::byte{3}) return WriterMark::kNone;
  if ((front[kFlagsAt] & kSwmrWriting) == kSwmrWriting)
    return WriterMark::kSwmrWriter;
  return (front[kFlagsAt] & kWriting) == kWriting ? WriterMark::kWriter
                                                  : WriterMark::kNone;
}

}  // namespace tdict::internal::h5
