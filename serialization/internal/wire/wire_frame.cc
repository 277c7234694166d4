#include "tdict/serialization/internal/wire/wire_frame.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

constexpr std::string_view kMagic = "\x89TDWIRE\n";
constexpr size_t kPrefixSize = kMagic.size() + sizeof(uint64_t);

int64_t HeaderEnd(size_t header_size) {
  return static_cast<int64_t>(kPrefixSize + header_size);
}

int64_t PayloadStart(size_t header_size) {
  return RoundUp(HeaderEnd(header_size), kLeafAlignment);
}

}  // namespace

int64_t Frame::size() const {
  return payload.size() == 0 ? HeaderEnd(header.size())
                             : PayloadStart(header.size()) + payload.size();
}

absl::Status Frame::CopyTo(absl::Span<std::byte> zeros) const {
  const uint64_t header_size = header.size();
  std::memcpy(zeros.data(), kMagic.data(), kMagic.size());
  std::memcpy(zeros.data() + kMagic.size(), &header_size, sizeof(header_size));
  std::memcpy(zeros.data() + kPrefixSize, header.data(), header_size);
  return payload.size() == 0 ? absl::OkStatus()
                             : payload.CopyTo(zeros.last(payload.size()));
}

absl::StatusOr<std::string> Frame::ToString() const {
  // A string throws when memory runs out, so a large one is tried out first.
  constexpr int64_t kLarge = int64_t{64} << 20;
  if (size() > kLarge) TDICT_RETURN_IF_ERROR(Storage::Empty(size()).status());
  std::string bytes(size(), '\0');
  TDICT_RETURN_IF_ERROR(
      CopyTo({reinterpret_cast<std::byte*>(bytes.data()), bytes.size()}));
  return bytes;
}

absl::StatusOr<Storage> Frame::ToStorage() const {
  TDICT_ASSIGN_OR_RETURN(Storage storage, Storage::Zeros(size()));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> zeros,
                         storage.MutableBytes());
  TDICT_RETURN_IF_ERROR(CopyTo(zeros));
  return storage;
}

absl::StatusOr<FrameParts> SplitFrame(absl::Span<const std::byte> bytes) {
  if (bytes.size() < kPrefixSize || !TextOf(bytes).starts_with(kMagic)) {
    return DataLoss("these ", bytes.size(),
                    " bytes do not start a tdict wire message");
  }
  uint64_t header_size = 0;
  std::memcpy(&header_size, bytes.data() + kMagic.size(), sizeof(header_size));
  if (header_size > bytes.size() - kPrefixSize) {
    return DataLoss("the message has ", bytes.size(),
                    " bytes, but its header alone needs ", header_size,
                    "; it was cut short");
  }
  if (std::cmp_greater(header_size, kMaxMetadataBytes)) {
    return Exhausted("the message has a header of ", header_size,
                     " bytes; the limit is ", kMaxMetadataBytes);
  }
  return FrameParts{.header = bytes.subspan(kPrefixSize, header_size),
                    .payload = bytes.subspan(std::min<size_t>(
                        PayloadStart(header_size), bytes.size()))};
}

}  // namespace tdict::internal
