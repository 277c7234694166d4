#include "tdict/tensordict/value.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/scalar.h"

namespace tdict {
namespace {

void Append(const Value& value, size_t limit, std::string& text) {
  if (text.size() > limit) return;
  const auto append_quoted = [&](std::string_view string) {
    absl::StrAppend(&text, "\"", internal::Printable(string.substr(0, limit)),
                    "\"");
  };
  if (const auto* list = value.As<Value::List>()) {
    text += '[';
    for (size_t i = 0; i < list->size() && text.size() <= limit; ++i) {
      if (i > 0) text += ", ";
      Append((*list)[i], limit, text);
    }
    text += ']';
  } else if (const auto* object = value.As<Value::Object>()) {
    text += '{';
    for (size_t i = 0; i < object->size() && text.size() <= limit; ++i) {
      if (i > 0) text += ", ";
      append_quoted((*object)[i].first);
      text += ": ";
      Append((*object)[i].second, limit, text);
    }
    text += '}';
  } else if (const auto* string = value.As<std::string>()) {
    append_quoted(*string);
  } else if (const auto* big = value.As<Value::BigInteger>()) {
    text += internal::Printable(big->digits);
  } else if (const auto* integer = value.As<int64_t>()) {
    absl::StrAppend(&text, *integer);
  } else if (const auto* number = value.As<double>()) {
    const std::string digits = Scalar(*number).ToString();
    text += digits;
    // Otherwise it would look like the integer, to which it is not equal.
    if (digits.find_first_not_of("-0123456789") == std::string::npos)
      text += ".0";
  } else if (const auto* flag = value.As<bool>()) {
    text += *flag ? "true" : "false";
  } else {
    text += "null";
  }
}

}  // namespace

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

const Value* Value::Find(std::string_view name) const {
  if (const auto* object = As<Object>()) {
    for (const auto& [member, value] : *object) {
      if (member == name) return &value;
    }
  }
  return nullptr;
}

std::string Value::ToString(size_t max_length) const {
  std::string text;
  Append(*this, max_length, text);
  if (text.size() <= max_length) return text;
  text.resize(max_length);
  while (!internal::IsUtf8(text)) text.pop_back();
  return text + "...";
}

bool operator==(const Value& a, const Value& b) {
  const auto* x = a.As<double>();
  const auto* y = b.As<double>();
  return (x != nullptr && y != nullptr && std::isnan(*x) && std::isnan(*y)) ||
         a.data_ == b.data_;
}

}  // namespace tdict
