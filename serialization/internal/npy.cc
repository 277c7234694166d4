#include "tdict/serialization/internal/npy.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "tdict/serialization/internal/stored_file.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/internal/strided_copy.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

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

struct Header {
  std::string_view descr;  // Without quotes. For records, the list as written.
  bool fortran_order = false;
  Shape shape;
};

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

absl::StatusOr<Header> ParseHeader(std::string_view text) {
  absl::Status malformed = DataLoss("its header is malformed: ", Quote(text));
  text = absl::StripAsciiWhitespace(text);
  if (!Unwrap(text, '{', '}')) return malformed;
  std::map<std::string_view, std::string_view> fields;
  for (const std::string_view field : SplitTopLevel(text, ',')) {
    const std::vector<std::string_view> sides = SplitTopLevel(field, ':');
    if (sides.size() != 2) return malformed;
    fields[Unquote(sides[0])] = sides[1];
  }
  Header header{.descr = Unquote(fields["descr"]),
                .fortran_order = fields["fortran_order"] == "True"};
  std::string_view shape = fields["shape"];
  if (header.descr.empty() ||
      !(header.fortran_order || fields["fortran_order"] == "False") ||
      !Unwrap(shape, '(', ')'))
    return malformed;
  for (const std::string_view size : SplitTopLevel(shape, ',')) {
    // Python 2 ended long integers with an L.
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"),
                          &header.shape.emplace_back()))
      return malformed;
  }
  TDICT_RETURN_IF_ERROR(AsDataLoss(CountElements(header.shape).status()));
  return header;
}

// `inner` is the shape of one element.
absl::StatusOr<Tensor> ReadElements(const Tensor& data, const Header& header,
                                    DType dtype, Dims inner) {
  Shape stored = header.shape;
  if (header.fortran_order) std::reverse(stored.begin(), stored.end());
  stored = Concat(stored, inner);
  TDICT_ASSIGN_OR_RETURN(const int64_t size,
                         AsDataLoss(CountBytes(dtype, stored)));
  if (data.numel() < size)
    return DataLoss("it has ", data.numel(), " bytes of data, but ",
                    TypeString(dtype, stored), " needs ", size,
                    "; the file was cut short");
  TDICT_ASSIGN_OR_RETURN(Tensor tensor, TensorAt(data.storage(), dtype, stored,
                                                 data.byte_offset()));
  if (header.descr.starts_with('>') && ElementSize(dtype) > 1) {
    if (data.storage().is_shared() && data.access() == Access::kReadWrite)
      return Precondition(
          "it is big-endian, so it cannot be opened read-write");
    TDICT_ASSIGN_OR_RETURN(tensor, tensor.Clone());
    SwapBytes(absl::MakeSpan(WritableData(tensor), size),
              ElementAlignment(dtype));
    if (data.access() == Access::kReadOnly) tensor = tensor.AsReadOnly();
  }
  std::vector<int> order(stored.size());
  std::iota(order.begin(), order.end(), 0);
  if (header.fortran_order)
    std::reverse(order.begin(), order.begin() + std::ssize(header.shape));
  return tensor.Permute(order);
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

absl::StatusOr<Entry> ReadStrings(const Tensor& data, const Header& header,
                                  bool unicode, int64_t length) {
  const int64_t count = Product(header.shape);
  if (count > kMaxNonTensorElements)
    return Exhausted("it has ", count, " strings; the limit is ",
                     kMaxNonTensorElements);
  TDICT_ASSIGN_OR_RETURN(
      const Tensor stored,
      ReadElements(data, header, unicode ? DType::kUInt32 : DType::kUInt8,
                   {length}));
  TDICT_ASSIGN_OR_RETURN(const std::vector<uint32_t> codes,
                         stored.ToVector<uint32_t>());
  std::vector<Value> strings;
  for (int64_t i = 0; i < count; ++i) {
    std::string text;
    for (const uint32_t code :
         absl::MakeConstSpan(codes).subspan(i * length, length))
      unicode ? AppendUtf8(code, text)
              : text.push_back(static_cast<char>(code));
    text.erase(text.find_last_not_of('\0') + 1);
    strings.emplace_back(std::move(text));
  }
  if (header.shape.empty()) return Entry(strings[0]);
  return NonTensor::PerElement(std::move(strings), header.shape);
}

}  // namespace

absl::StatusOr<Entry> ReadNpy(const Tensor& bytes) {
  const std::string_view text = TextOf(BytesOf(bytes));
  if (text.size() < 12 || !text.starts_with(kNpyMagic))
    return DataLoss(
        "it does not start as a .npy file does: it was cut short, or is not "
        "one");
  const int version = static_cast<uint8_t>(text[kNpyMagic.size()]);
  if (version < 1 || version > 3)
    return Unimplemented(".npy version ", version, " is not supported");
  const int64_t start = version == 1 ? 10 : 12;
  const int64_t length = version == 1 ? LoadLittleEndian<uint16_t>(text, 8)
                                      : LoadLittleEndian<uint32_t>(text, 8);
  constexpr int64_t kLongestHeader = 1 << 20;
  if (length > kLongestHeader)
    return Exhausted("its header has ", length, " bytes; the limit is ",
                     kLongestHeader);
  if (start + length > std::ssize(text))
    return DataLoss("its header was cut short");
  TDICT_ASSIGN_OR_RETURN(const Header header,
                         ParseHeader(text.substr(start, length)));
  TDICT_ASSIGN_OR_RETURN(const Tensor data,
                         bytes.Index({Slice(start + length, kEnd)}));

  const std::string_view type =
      header.descr.substr(absl::StrContains("<>|=", header.descr[0]) ? 1 : 0);
  for (const auto& [name, dtype] : kDTypes) {
    if (name == type) return ReadElements(data, header, dtype, {});
  }
  if (int64_t size = 0; (type.starts_with('U') || type.starts_with('S')) &&
                        absl::SimpleAtoi(type.substr(1), &size) && size > 0) {
    return ReadStrings(data, header, type[0] == 'U', size);
  }
  return Opaque{absl::StrCat("NumPy array of ",
                             type == "O" ? "pickled objects" : header.descr),
                bytes.AsReadOnly()};
}

absl::StatusOr<std::string> NpyHeader(DType dtype, const Shape& shape) {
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
