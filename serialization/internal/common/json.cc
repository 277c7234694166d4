#include "tdict/serialization/internal/common/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "simdjson.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

namespace ondemand = simdjson::ondemand;

// A value at kMaxDepth, in lists for each batch dimension, in a dict at
// kMaxDepth.
constexpr int kMaxJsonDepth = 3 * kMaxDepth + kMaxRank + 8;

bool IsInteger(std::string_view token) {
  absl::ConsumePrefix(&token, "-");
  return !token.empty() && (token[0] != '0' || token.size() == 1) &&
         std::ranges::all_of(token,
                             [](char c) { return absl::ascii_isdigit(c); });
}

// `null = content`, without a temporary or the slow assignment of a variant. A
// null has nothing to destroy.
template <typename Content>
void Become(Value& null, Content&& content) {
  std::construct_at(&null, std::forward<Content>(content));
}

// Python writes a byte that is not UTF-8, as in a file name, as a lone
// surrogate from U+DC80 on. Other lone surrogates stay as their three bytes.
std::string RestoreBytes(std::string_view text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string_view next = text.substr(i, 3);
    const bool escaped = next.size() == 3 && (next.starts_with("\xed\xb2") ||
                                              next.starts_with("\xed\xb3"));
    bytes +=
        escaped ? static_cast<char>(next[1] << 6 | (next[2] & 0x3f)) : text[i];
    if (escaped) i += 2;
  }
  return bytes;
}

simdjson::error_code ParseWrapped(std::string_view text, Value& out);

// On-Demand validates only what is visited, so this visits everything.
class Parser {
 public:
  // `out` is null.
  simdjson::error_code Parse(ondemand::value& json, int depth, Value& out) {
    if (depth > kMaxJsonDepth) return simdjson::DEPTH_ERROR;
    const std::string_view token = json.raw_json_token();
    if (token.starts_with('{')) return ParseObject(json, depth, out);
    return token.starts_with('[') ? ParseList(json, depth, out)
                                  : ParseScalar(json, token, out);
  }

 private:
  static bool IsContainer(std::string_view token) {
    return token.starts_with('{') || token.starts_with('[');
  }

  static simdjson::error_code ParseScalar(ondemand::value& json,
                                          std::string_view token, Value& out) {
    if (token.starts_with('"')) {
      std::string_view text;
      SIMDJSON_TRY(json.get_wobbly_string().get(text));
      absl::StrContains(text, '\xed') ? Become(out, RestoreBytes(text))
                                      : Become(out, text);
      return simdjson::SUCCESS;
    }
    token = absl::StripTrailingAsciiWhitespace(token);
    if (IsInteger(token)) {
      int64_t integer = 0;
      const bool fits =
          std::from_chars(token.data(), token.data() + token.size(), integer)
              .ec == std::errc();
      fits ? Become(out, integer)
           : Become(out, Value::BigInteger{std::string(token)});
    } else if (token == "true" || token == "false") {
      Become(out, token == "true");
    } else if (token == "NaN") {
      out = std::numeric_limits<double>::quiet_NaN();
    } else if (token == "Infinity" || token == "-Infinity") {
      out =
          std::numeric_limits<double>::infinity() * (token[0] == '-' ? -1 : 1);
    } else if (token != "null") {
      double number = 0;
      SIMDJSON_TRY(json.get_double().get(number));
      out = number;
    }
    return simdjson::SUCCESS;
  }

  simdjson::error_code ParseList(ondemand::value& json, int depth, Value& out) {
    ondemand::array array;
    SIMDJSON_TRY(json.get_array().get(array));
    const auto first = std::ssize(items_);
    for (auto element : array) {
      ondemand::value item;
      SIMDJSON_TRY(element.get(item));
      if (const std::string_view token = item.raw_json_token();
          !IsContainer(token)) {
        SIMDJSON_TRY(ParseScalar(item, token, items_.emplace_back()));
        continue;
      }
      Value parsed;
      SIMDJSON_TRY(Parse(item, depth + 1, parsed));
      items_.push_back(std::move(parsed));
    }
    Become(out, Value::List(std::make_move_iterator(items_.begin() + first),
                            std::make_move_iterator(items_.end())));
    items_.resize(first);
    return simdjson::SUCCESS;
  }

  simdjson::error_code ParseObject(ondemand::value& json, int depth,
                                   Value& out) {
    ondemand::object object;
    SIMDJSON_TRY(json.get_object().get(object));
    const auto first = std::ssize(members_);
    for (auto member : object) {
      std::string_view name;
      ondemand::value value;
      SIMDJSON_TRY(member.escaped_key().get(name));
      // simdjson allows lone surrogates only in values, so it is parsed as one.
      Value unescaped;
      if (absl::StrContains(name, '\\')) {
        SIMDJSON_TRY(ParseWrapped(absl::StrCat("\"", name, "\""), unescaped));
        name = *unescaped.As<std::string>();
      }
      SIMDJSON_TRY(member.value().get(value));
      if (const std::string_view token = value.raw_json_token();
          !IsContainer(token)) {
        members_.emplace_back(std::piecewise_construct, std::tuple(name),
                              std::tuple());
        SIMDJSON_TRY(ParseScalar(value, token, members_.back().second));
        continue;
      }
      Value parsed;
      SIMDJSON_TRY(Parse(value, depth + 1, parsed));
      members_.emplace_back(name, std::move(parsed));
    }
    Become(out, Value::Object(std::make_move_iterator(members_.begin() + first),
                              std::make_move_iterator(members_.end())));
    members_.resize(first);
    return simdjson::SUCCESS;
  }

  // Open containers collect here, so that each is allocated once, at its size.
  // A container is parsed apart from its place, which its own content may move.
  Value::List items_;
  Value::Object members_;
};

simdjson::error_code ParseWrapped(std::string_view text, Value& out) {
  // In a list, a lone scalar needs no second kind of parsing.
  std::string wrapped;
  wrapped.reserve(text.size() + 2 + simdjson::SIMDJSON_PADDING);
  absl::StrAppend(&wrapped, "[", text, "]");
  const size_t size = wrapped.size();
  wrapped.append(simdjson::SIMDJSON_PADDING, ' ');
  ondemand::parser parser;
  ondemand::document document;
  ondemand::value root;
  SIMDJSON_TRY(
      parser.iterate(wrapped.data(), size, wrapped.size()).get(document));
  SIMDJSON_TRY(document.get_value().get(root));
  Value list;
  SIMDJSON_TRY(Parser().Parse(root, 0, list));
  Value::List& items = *list.As<Value::List>();
  if (items.empty()) return simdjson::EMPTY;
  if (items.size() > 1 || !document.at_end()) return simdjson::TRAILING_CONTENT;
  out = std::move(items[0]);
  return simdjson::SUCCESS;
}

absl::Status CheckValue(const Value& value, int depth) {
  if (depth > kMaxDepth)
    return Invalid("a value nests deeper than the limit of ", kMaxDepth);
  const auto check_text = [](std::string_view text) {
    return IsUtf8(text)
               ? absl::OkStatus()
               : Invalid(Quote(text), " is not UTF-8, which JSON needs");
  };
  if (const auto* text = value.As<std::string>()) return check_text(*text);
  if (const auto* big = value.As<Value::BigInteger>();
      big != nullptr && !IsInteger(big->digits))
    return Invalid(Quote(big->digits), " is not an integer");
  if (const auto* list = value.As<Value::List>()) {
    for (const Value& item : *list)
      TDICT_RETURN_IF_ERROR(CheckValue(item, depth + 1));
  }
  if (const auto* object = value.As<Value::Object>()) {
    for (const auto& [name, member] : *object) {
      TDICT_RETURN_IF_ERROR(check_text(name));
      TDICT_RETURN_IF_ERROR(CheckValue(member, depth + 1));
    }
  }
  return absl::OkStatus();
}

template <typename T>
absl::StatusOr<const T*> ReadAs(const Value* value, std::string_view what,
                                std::string_view expected) {
  if (value == nullptr) return DataLoss(what, " is missing");
  if (const T* typed = value->As<T>()) return typed;
  return DataLoss(what, " is ", *value, ", not ", expected);
}

}  // namespace

absl::StatusOr<Value> ParseJson(std::string_view text) {
  if (std::ssize(text) > kMaxMetadataBytes)
    return Exhausted("the metadata has ", text.size(), " bytes; the limit is ",
                     kMaxMetadataBytes);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return DataLoss("the JSON is in UTF-16; save it as UTF-8");
  text = WithoutByteOrderMark(text);
  Value value;
  const simdjson::error_code error = ParseWrapped(text, value);
  if (error == simdjson::SUCCESS) return value;
  if (error == simdjson::MEMALLOC)
    return Exhausted("there is no memory to parse ", text.size(),
                     " bytes of JSON");
  if (error == simdjson::DEPTH_ERROR)
    return DataLoss("the JSON nests deeper than the limit of ", kMaxJsonDepth);
  return DataLoss("the JSON is malformed or cut short (",
                  simdjson::error_message(error), ")");
}

struct JsonWriter::State {
  simdjson::builder::string_builder text;
  bool needs_comma = false;

  simdjson::builder::string_builder& Next() {
    if (std::exchange(needs_comma, true)) text.append_comma();
    return text;
  }
};

JsonWriter::JsonWriter() : state_(std::make_unique<State>()) {}
JsonWriter::JsonWriter(JsonWriter&&) noexcept = default;
JsonWriter& JsonWriter::operator=(JsonWriter&&) noexcept = default;
JsonWriter::~JsonWriter() = default;

JsonWriter& JsonWriter::BeginObject() {
  state_->Next().start_object();
  state_->needs_comma = false;
  return *this;
}

JsonWriter& JsonWriter::EndObject() {
  state_->text.end_object();
  state_->needs_comma = true;
  return *this;
}

JsonWriter& JsonWriter::BeginList() {
  state_->Next().start_array();
  state_->needs_comma = false;
  return *this;
}

JsonWriter& JsonWriter::EndList() {
  state_->text.end_array();
  state_->needs_comma = true;
  return *this;
}

JsonWriter& JsonWriter::Name(std::string_view name) {
  String(name);
  state_->text.append_colon();
  state_->needs_comma = false;
  return *this;
}

JsonWriter& JsonWriter::Null() {
  state_->Next().append_null();
  return *this;
}

JsonWriter& JsonWriter::Bool(bool flag) {
  state_->Next().append_raw(flag ? "true" : "false");
  return *this;
}

JsonWriter& JsonWriter::Integer(int64_t number) {
  state_->Next().append_raw(absl::AlphaNum(number).Piece());
  return *this;
}

JsonWriter& JsonWriter::String(std::string_view text) {
  if (IsUtf8(text)) {
    state_->Next().escape_and_append_with_quotes(text);
    return *this;
  }
  std::string mended;
  while (!text.empty()) {
    const size_t length = Utf8Length(text);
    mended += length > 0 ? text.substr(0, length) : "\xef\xbf\xbd";
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return String(mended);
}

JsonWriter& JsonWriter::Integers(absl::Span<const int64_t> numbers) {
  BeginList();
  for (const int64_t number : numbers) Integer(number);
  return EndList();
}

JsonWriter& JsonWriter::Names(const DimNames& names, size_t rank) {
  BeginList();
  for (size_t d = 0; d < rank; ++d)
    d < names.size() && names[d] ? String(*names[d]) : Null();
  return EndList();
}

JsonWriter& JsonWriter::Any(const Value& value) {
  if (const auto* flag = value.As<bool>()) return Bool(*flag);
  if (const auto* integer = value.As<int64_t>()) return Integer(*integer);
  if (const auto* text = value.As<std::string>()) return String(*text);
  if (const auto* list = value.As<Value::List>()) {
    BeginList();
    for (const Value& item : *list) Any(item);
    return EndList();
  }
  if (const auto* object = value.As<Value::Object>()) {
    BeginObject();
    for (const auto& [name, member] : *object) Name(name).Any(member);
    return EndObject();
  }
  if (value.is_null()) return Null();
  std::string token;
  if (const auto* big = value.As<Value::BigInteger>()) {
    token = big->digits;
  } else if (const double number = *value.As<double>(); std::isfinite(number)) {
    token = Scalar(number).ToString();
    // Without a point it would read back as an integer.
    if (token.find_first_of(".e") == std::string::npos) token += ".0";
  } else {
    token = std::isnan(number)
                ? "NaN"
                : absl::StrCat(number < 0 ? "-" : "", "Infinity");
  }
  state_->Next().append_raw(std::string_view(token));
  return *this;
}

absl::StatusOr<std::string> JsonWriter::Finish() const {
  std::string_view text;
  if (state_->text.view().get(text) != simdjson::SUCCESS)
    return Exhausted("there is no memory for the metadata");
  if (std::ssize(text) > kMaxMetadataBytes)
    return Exhausted("the metadata would have ", text.size(),
                     " bytes; the limit is ", kMaxMetadataBytes);
  return std::string(text);
}

absl::StatusOr<std::string> ToJson(const Value& value) {
  return JsonWriter().Any(value).Finish();
}

absl::Status CheckJson(const Value& value) { return CheckValue(value, 0); }

absl::StatusOr<int64_t> ReadInteger(const Value* value, std::string_view what) {
  TDICT_ASSIGN_OR_RETURN(const auto* integer,
                         ReadAs<int64_t>(value, what, "a 64-bit integer"));
  return *integer;
}

absl::StatusOr<std::string_view> ReadString(const Value* value,
                                            std::string_view what) {
  TDICT_ASSIGN_OR_RETURN(const auto* text,
                         ReadAs<std::string>(value, what, "a string"));
  return std::string_view(*text);
}

absl::StatusOr<const Value::List*> ReadList(const Value* value,
                                            std::string_view what) {
  return ReadAs<Value::List>(value, what, "a list");
}

absl::StatusOr<const Value::Object*> ReadObject(const Value* value,
                                                std::string_view what) {
  return ReadAs<Value::Object>(value, what, "an object");
}

absl::StatusOr<std::vector<int64_t>> ReadIntegers(const Value* value,
                                                  std::string_view what) {
  TDICT_ASSIGN_OR_RETURN(const Value::List* items, ReadList(value, what));
  std::vector<int64_t> numbers;
  for (const Value& item : *items) {
    TDICT_ASSIGN_OR_RETURN(numbers.emplace_back(), ReadInteger(&item, what));
  }
  return numbers;
}

absl::StatusOr<Shape> ReadShape(const Value* value, std::string_view what) {
  TDICT_ASSIGN_OR_RETURN(const Value::List* list, ReadList(value, what));
  Shape shape;
  for (const Value& item : *list) {
    if (item.As<int64_t>() == nullptr)
      return DataLoss(what, " is ", *value, ", not a list of 64-bit integers");
    shape.push_back(*item.As<int64_t>());
  }
  TDICT_RETURN_IF_ERROR(AsDataLoss(CountElements(shape).status()));
  return shape;
}

absl::StatusOr<DType> ReadDType(const Value* value) {
  TDICT_ASSIGN_OR_RETURN(const std::string_view name,
                         ReadString(value, "dtype"));
  return AsDataLoss(ParseDType(name));
}

std::optional<std::string> DescribeUnknownDType(const Value* value) {
  const std::string_view name = ReadString(value, "dtype").value_or("");
  if (!name.starts_with("torch.") || ParseDType(name).ok()) return std::nullopt;
  return absl::StrCat("tensor of ", name);
}

absl::StatusOr<DimNames> ReadNames(const Value* value) {
  DimNames names;
  if (value == nullptr || value->is_null()) return names;
  TDICT_ASSIGN_OR_RETURN(const Value::List* list, ReadList(value, "names"));
  for (const Value& item : *list) {
    names.emplace_back();
    if (item.is_null()) continue;
    TDICT_ASSIGN_OR_RETURN(names.back(), ReadString(&item, "a dimension name"));
  }
  if (std::count(names.begin(), names.end(), std::nullopt) == std::ssize(names))
    names.clear();
  return names;
}

bool IsTrue(const Value* value) {
  return value != nullptr && value->As<bool>() != nullptr && *value->As<bool>();
}

}  // namespace tdict::internal
