// Bytes seen as text or numbers, and back.

#ifndef TDICT_BASE_INTERNAL_BYTES_H_
#define TDICT_BASE_INTERNAL_BYTES_H_

#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

inline std::string_view TextOf(absl::Span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline absl::Span<const std::byte> BytesOf(std::string_view text) {
  return {reinterpret_cast<const std::byte*>(text.data()), text.size()};
}

// The number at `offset`, which the caller has checked to be in range.
template <typename T>
T LoadLittleEndian(std::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(value));
  return value;
}

template <typename T>
void AppendLittleEndian(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_BYTES_H_
