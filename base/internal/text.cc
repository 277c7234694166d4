#include "tdict/base/internal/text.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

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
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
  }
  const uint32_t code = CodePoint(text.substr(0, length));
  const bool overlong =
      (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return overlong || surrogate || code > 0x10ffff ? 0 : length;
}

bool IsUtf8(std::string_view text) {
  while (const size_t length = Utf8Length(text)) text.remove_prefix(length);
  return text.empty();
}

bool NaturalLess(std::string_view a, std::string_view b) {
  // Takes one character, or one number without its leading zeros. A number
  // sorts where '0' does, and a longer one is larger.
  const auto take = [](std::string_view& text) {
    const size_t digits =
        std::min(text.find_first_not_of("0123456789"), text.size());
    const char first = digits > 0 ? '0' : text[0];
    std::string_view number = text.substr(0, digits);
    number.remove_prefix(std::min(number.find_first_not_of('0'), digits));
    text.remove_prefix(std::max<size_t>(digits, 1));
    return std::tuple(static_cast<unsigned char>(first), number.size(), number);
  };
  std::string_view x = a;
  std::string_view y = b;
  while (!x.empty() && !y.empty()) {
    if (const auto order = take(x) <=> take(y); order != 0) return order < 0;
  }
  return x.empty() == y.empty() ? a < b : x.empty();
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

uint32_t CodePoint(std::string_view character) {
  const size_t length = character.size();
  uint32_t code = static_cast<uint8_t>(character[0]) &
                  (length == 1 ? 0x7fU : 0x7fU >> length);
  for (const char byte : character.substr(1))
    code = code << 6 | (static_cast<uint8_t>(byte) & 0x3fU);
  return code;
}

void AppendUtf8(uint32_t code, std::string& text) {
  if (code > 0x10ffff) code = 0xfffd;
  const int continuations =
      int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  constexpr std::array<uint32_t, 4> kLeads = {0, 0xc0, 0xe0, 0xf0};
  text +=
      static_cast<char>(kLeads[continuations] | code >> (6 * continuations));
  for (int i = continuations; i-- > 0;)
    text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

std::string_view WithoutByteOrderMark(std::string_view text) {
  return absl::StripPrefix(text, "\xef\xbb\xbf");
}

}  // namespace tdict::internal
