#include "tdict/serialization/internal/npy/npy_header.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

using Kind = NpyType::Kind;

constexpr auto kDTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"b1", DType::kBool},
    {"u1", DType::kUInt8},
    {"u2", DType::kUInt16},
    {"u4", DType::kUInt32},
    {"u8", DType::kUInt64},
    {"i1", DType::kInt8},
    {"i2", DType::kInt16},
    {"i4", DType::kInt32},
    {"i8", DType::kInt64},
    {"f2", DType::kFloat16},
    {"f4", DType::kFloat32},
    {"f8", DType::kFloat64},
    {"c8", DType::kComplex64},
    {"c16", DType::kComplex128},
});

// Splits Python source at each `separator` outside quotes and brackets.
std::vector<std::string_view> SplitTopLevel(std::string_view text,
                                            char separator) {
  std::vector<std::string_view> parts;
  size_t start = 0;
  int64_t depth = 0;
  char quote = '\0';
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote != '\0') {
      if (c == '\\') ++i;
      if (c == quote) quote = '\0';
    } else if (c == '\'' || c == '"') {
      quote = c;
    } else if (c == separator && depth == 0) {
      parts.push_back(
          absl::StripAsciiWhitespace(text.substr(start, i - start)));
      start = i + 1;
    } else {
      depth += int{c == '(' || c == '[' || c == '{'} -
               int{c == ')' || c == ']' || c == '}'};
    }
  }
  if (const std::string_view last =
          absl::StripAsciiWhitespace(text.substr(start));
      !last.empty())
    parts.push_back(last);
  return parts;
}

bool Unwrap(std::string_view& text, char open, char close) {
  if (text.size() < 2 || text.front() != open || text.back() != close)
    return false;
  text = text.substr(1, text.size() - 2);
  return true;
}

std::string_view Unquote(std::string_view text) {
  if (!Unwrap(text, '\'', '\'')) Unwrap(text, '"', '"');
  return text;
}

std::optional<Shape> ParseShape(std::string_view text) {
  Unwrap(text, '(', ')');
  Shape shape;
  for (const std::string_view size : SplitTopLevel(text, ',')) {
    // Python 2 ended long integers with an L.
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"), &shape.emplace_back()))
      return std::nullopt;
  }
  return shape;
}

// A field's name is a string, or a pair of a title and a string.
std::optional<std::string> ParseName(std::string_view text, bool latin1) {
  if (Unwrap(text, '(', ')') && !text.empty()) {
    const std::vector<std::string_view> parts = SplitTopLevel(text, ',');
    if (!parts.empty()) text = parts.back();
  }
  std::string source;
  for (const char c : Unquote(text)) {
    if (latin1 && !absl::ascii_isascii(c)) {
      absl::StrAppend(&source, "\\u",
                      absl::Hex(static_cast<uint8_t>(c), absl::kZeroPad4));
    } else {
      source += c;
    }
  }
  std::string name;
  return absl::CUnescape(source, &name) ? std::optional(name) : std::nullopt;
}

// A quoted code, or a list of (name, type) and (name, type, shape).
NpyType ParseType(std::string_view text, bool latin1, int depth) {
  NpyType unknown{.spelling = std::string(text)};
  if (!Unwrap(text, '[', ']')) return ParseNpyCode(Unquote(text));
  if (depth > kMaxDepth) return unknown;
  NpyType record{.kind = Kind::kRecord, .size = 0};
  for (std::string_view item : SplitTopLevel(text, ',')) {
    Unwrap(item, '(', ')');
    const std::vector<std::string_view> parts = SplitTopLevel(item, ',');
    if (parts.size() < 2) return unknown;
    const std::optional<std::string> name = ParseName(parts[0], latin1);
    const std::optional<Shape> shape =
        ParseShape(parts.size() > 2 ? parts[2] : "");
    NpyType type = ParseType(parts[1], latin1, depth + 1);
    if (!name || !shape || !type.size) return unknown;
    const absl::StatusOr<int64_t> size =
        CountElements(Concat(*shape, {*type.size}));
    if (!size.ok() || !CountElements({*record.size + *size}).ok())
      return unknown;
    // Padding has no name.
    if (!name->empty())
      record.fields.push_back({*name, *record.size, *shape, std::move(type)});
    *record.size += *size;
  }
  return record;
}

}  // namespace

NpyType ParseNpyCode(std::string_view code) {
  NpyType type{.big_endian = code.starts_with('>'),
               .spelling = std::string(code)};
  code.remove_prefix(std::min(code.find_first_not_of("<>|="), code.size()));
  // A time is a count of its unit.
  if (code.starts_with("M8") || code.starts_with("m8")) code = "i8";
  if (code == "O") type.spelling = "pickled objects";
  int32_t count = 0;
  if (code.empty() || !absl::SimpleAtoi(code.substr(1), &count) || count < 0)
    return type;
  if (code[0] == 'U') type.dtype = DType::kUInt32;
  type.size = count * ElementSize(type.dtype);
  if (count > 0 && code[0] == 'U') type.kind = Kind::kText;
  if (count > 0 && code[0] == 'S') type.kind = Kind::kBytes;
  for (const auto& [name, dtype] : kDTypes) {
    if (name != code) continue;
    type.kind = Kind::kNumber;
    type.dtype = dtype;
  }
  return type;
}

absl::StatusOr<NpyHeader> NpyHeader::Parse(std::string_view front) {
  if (front.size() < 12 || !front.starts_with(kNpyMagic))
    return DataLoss(
        "it does not start as a .npy file does: it was cut short, or is not "
        "one");
  const int version = static_cast<uint8_t>(front[kNpyMagic.size()]);
  if (version < 1 || version > 3)
    return Unimplemented(".npy version ", version, " is not supported");
  const int64_t start = version == 1 ? 10 : 12;
  const int64_t length = version == 1 ? LoadLittleEndian<uint16_t>(front, 8)
                                      : LoadLittleEndian<uint32_t>(front, 8);
  constexpr int64_t kLongestHeader = 1 << 20;
  if (length > kLongestHeader)
    return Exhausted("its header has ", length, " bytes; the limit is ",
                     kLongestHeader);
  if (start + length > std::ssize(front))
    return DataLoss("its header was cut short");

  std::string_view text = front.substr(start, length);
  absl::Status malformed = DataLoss("its header is malformed: ", Quote(text));
  text = absl::StripAsciiWhitespace(text);
  if (!Unwrap(text, '{', '}')) return malformed;
  std::map<std::string_view, std::string_view> fields;
  for (const std::string_view field : SplitTopLevel(text, ',')) {
    const std::vector<std::string_view> sides = SplitTopLevel(field, ':');
    if (sides.size() != 2) return malformed;
    fields[Unquote(sides[0])] = sides[1];
  }

  const std::string_view order = fields["fortran_order"];
  const std::optional<Shape> shape = ParseShape(fields["shape"]);
  if (Unquote(fields["descr"]).empty() ||
      (order != "True" && order != "False") ||
      !fields["shape"].starts_with('(') || !shape)
    return malformed;
  TDICT_RETURN_IF_ERROR(AsDataLoss(CountElements(*shape).status()));
  return NpyHeader{ParseType(fields["descr"], /*latin1=*/version < 3, 0),
                   order == "True", *shape, start + length};
}

absl::StatusOr<std::string> NpyHeader::Text(DType dtype, const Shape& shape) {
  const auto* const known =
      std::find_if(kDTypes.begin(), kDTypes.end(),
                   [&](const auto& pair) { return pair.second == dtype; });
  if (known == kDTypes.end()) return Invalid("NumPy has no ", dtype);
  std::string text = absl::StrCat(
      "{'descr': '", ElementSize(dtype) == 1 ? "|" : "<", known->first,
      "', 'fortran_order': False, 'shape': (", absl::StrJoin(shape, ", "),
      shape.size() == 1 ? "," : "", "), }");
  std::string header = absl::StrCat(kNpyMagic, std::string_view("\1\0", 2));
  const int64_t prefix = std::ssize(header) + 2;
  text.resize(RoundUp(prefix + std::ssize(text) + 1, kLeafAlignment) - prefix,
              ' ');
  text.back() = '\n';
  AppendLittleEndian(header, static_cast<uint16_t>(text.size()));
  return header + text;
}

}  // namespace tdict::internal
