// Unicode, and showing text that came from a user or a file.

#ifndef TDICT_BASE_INTERNAL_TEXT_H_
#define TDICT_BASE_INTERNAL_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// The length in bytes of the UTF-8 character that starts `text`, or 0 if `text`
// does not start with a valid one.
size_t Utf8Length(std::string_view text);

// Whether all of `text` is valid UTF-8.
bool IsUtf8(std::string_view text);

// The code point of `character`, which is one whole UTF-8 character.
uint32_t CodePoint(std::string_view character);

// Appends a code point in UTF-8. One past the end of Unicode becomes U+FFFD.
void AppendUtf8(uint32_t code, std::string& text);

// `text` without the byte order mark that some editors put before UTF-8.
std::string_view WithoutByteOrderMark(std::string_view text);

// Whether `a` comes before `b` if runs of digits count as numbers, so that
// "demo_2" comes before "demo_10".
bool NaturalLess(std::string_view a, std::string_view b);

// Returns `text` with control codes and invalid UTF-8 written as escapes, so
// that it is safe on a terminal.
std::string Printable(std::string_view text);

// Printable(text) in quotes, shortened if it is very long.
std::string Quote(std::string_view text);

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_TEXT_H_
