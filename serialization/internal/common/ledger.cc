#include "tdict/serialization/internal/common/ledger.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

uint32_t Crc32c(absl::Span<const std::byte> bytes) {
  constexpr int64_t kPartBytes = int64_t{4} << 20;
  std::vector<absl::crc32c_t> parts(CeilDiv(std::ssize(bytes), kPartBytes));
  const auto part = [&](int64_t i) {
    return bytes.subspan(i * kPartBytes, kPartBytes);
  };
  ParallelFor(std::ssize(parts), [&](int64_t i) {
    parts[i] = absl::ComputeCrc32c(TextOf(part(i)));
  });
  absl::crc32c_t crc{0};
  for (int64_t i = 0; i < std::ssize(parts); ++i)
    crc = i == 0 ? parts[0] : absl::ConcatCrc32c(crc, parts[i], part(i).size());
  return static_cast<uint32_t>(crc);
}

std::string Ledger::Text(bool holds, absl::Span<const uint32_t> checksums) {
  std::string text = holds ? "+" : "-";
  for (const uint32_t checksum : checksums)
    absl::StrAppend(&text, absl::Hex(checksum, absl::kZeroPad8));
  return text;
}

void Ledger::Locate(const Storage& storage, int64_t offset, int64_t size) {
  text_ = TextOf(storage.bytes()).substr(offset, size);
  offset_ = offset;
}

Verification Ledger::Verify() const {
  Verification result;
  const bool holds = text_.starts_with('+');
  const bool damaged =
      holds ? !IsComplete() : !text_.empty() && !text_.starts_with('-');
  if (damaged) result.differing.emplace_back();
  for (size_t i = 0; i < items_.size(); ++i) {
    const auto& [key, bytes] = items_[i];
    const bool checked = holds && !damaged;
    if (checked && text_.substr(SizeFor(i), 8) ==
                       absl::StrCat(absl::Hex(Crc32c(bytes), absl::kZeroPad8)))
      continue;
    std::vector<Key>& keys = checked ? result.differing : result.unchecked;
    if (keys.empty() || keys.back() != key) keys.push_back(key);
  }
  return result;
}

absl::Status Ledger::MarkStale(const File& file) const {
  if (!text_.starts_with('+')) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(file.WriteAt(offset_, BytesOf("-")));
  return file.Sync();
}

absl::Status Ledger::Seal(const File& file) const {
  if (!IsComplete())
    return Precondition(Printable(file.path()),
                        " has no place for checksums, because another program "
                        "wrote it; save it again");
  std::vector<uint32_t> checksums;
  checksums.reserve(items_.size());
  for (const auto& [key, bytes] : items_) checksums.push_back(Crc32c(bytes));
  // They count only once they, and the data, are on disk.
  TDICT_RETURN_IF_ERROR(MarkStale(file));
  TDICT_RETURN_IF_ERROR(file.WriteAt(offset_, BytesOf(Text(false, checksums))));
  TDICT_RETURN_IF_ERROR(file.Sync());
  TDICT_RETURN_IF_ERROR(file.WriteAt(offset_, BytesOf("+")));
  return file.Sync();
}

}  // namespace tdict::internal
