#include "tdict/base/internal/errors.h"

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tdict::internal {
namespace {

// C0 and C1 codes, and the marks that reorder text on screen.
bool IsControl(std::string_view character) {
  if (character.size() == 1) return character[0] < 0x20 || character[0] == 0x7f;
  return (character >= "\xc2\x80" && character <= "\xc2\x9f") ||
         (character.starts_with("\xe2\x80") && character[2] >= '\xaa' &&
          character[2] <= '\xae') ||
         (character.starts_with("\xe2\x81") && character[2] >= '\xa6' &&
          character[2] <= '\xa9');
}

}  // namespace

size_t Utf8Length(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<uint8_t>(text[i]); };
  if (text.empty()) return 0;
  if (byte(0) < 0x80) return 1;
  if (byte(0) < 0xc2 || byte(0) > 0xf4) return 0;
  const size_t length = 2 + size_t{byte(0) >= 0xe0} + size_t{byte(0) >= 0xf0};
  if (text.size() < length) return 0;
  uint32_t code = byte(0) & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3f);
  }
  const bool overlong =
      (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return overlong || surrogate || code > 0x10ffff ? 0 : length;
}

bool IsUtf8(std::string_view text) {
  while (const size_t length = Utf8Length(text)) text.remove_prefix(length);
  return text.empty();
}

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = Utf8Length(text);
    const std::string_view character =
        text.substr(0, std::max<size_t>(length, 1));
    if (length == 0 || IsControl(character)) {
      for (const char c : character) {
        absl::StrAppend(&result, "\\x",
                        absl::Hex(static_cast<uint8_t>(c), absl::kZeroPad2));
      }
    } else {
      result += character;
    }
    text.remove_prefix(character.size());
  }
  return result;
}

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 200;
  return absl::StrCat("\"", Printable(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...\"" : "\"");
}

absl::Status MakeError(absl::StatusCode code,
                       std::initializer_list<std::string_view> pieces) {
  return {code, absl::StrJoin(pieces, "")};
}

absl::Status Prefix(const absl::Status& status,
                    std::initializer_list<std::string_view> pieces) {
  return {status.code(),
          absl::StrCat(absl::StrJoin(pieces, ""), ": ", status.message())};
}

absl::Status ErrnoError(int error_number, std::string_view action,
                        std::string_view path) {
  absl::Status status = absl::ErrnoToStatus(
      error_number, absl::StrCat("cannot ", action, " ", Printable(path)));
  if (error_number == EFBIG) return Exhausted(status.message());
  if (error_number == EMFILE)
    return Exhausted(status.message(), " (the limit is `ulimit -n`)");
  return status;
}

absl::Status AsDataLoss(const absl::Status& status) {
  const bool argument = absl::IsInvalidArgument(status) ||
                        absl::IsOutOfRange(status) ||
                        absl::IsAlreadyExists(status);
  return argument ? DataLoss(status.message()) : status;
}

}  // namespace tdict::internal
