#ifndef TDICT_SERIALIZATION_INTERNAL_COMMON_LEDGER_H_
#define TDICT_SERIALIZATION_INTERNAL_COMMON_LEDGER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/serialization/verification.h"
#include "tdict/tensor/storage.h"
#include "tdict/tensordict/key.h"

namespace tdict::internal {

// The CRC-32C of `bytes`, computed in parallel if there are many.
uint32_t Crc32c(absl::Span<const std::byte> bytes);

// The checksums of a file that can be written in place. They are text of a
// fixed length, so they can be too: '+' if they hold or '-' if not, and then
// eight hex digits for each item.
class Ledger {
 public:
  static int64_t SizeFor(size_t items) {
    return 1 + 8 * static_cast<int64_t>(items);
  }
  static std::string Text(bool holds, absl::Span<const uint32_t> checksums);

  void Add(Key key, absl::Span<const std::byte> bytes) {
    items_.emplace_back(std::move(key), bytes);
  }

  // Where the text is in the file. Without this call, there is none.
  void Locate(const Storage& storage, int64_t offset, int64_t size);

  Verification Verify() const;
  absl::Status MarkStale(const File& file) const;
  absl::Status Seal(const File& file) const;

 private:
  bool IsComplete() const {
    return std::ssize(text_) == SizeFor(items_.size());
  }

  std::vector<std::pair<Key, absl::Span<const std::byte>>> items_;
  std::string_view text_;
  int64_t offset_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_COMMON_LEDGER_H_
