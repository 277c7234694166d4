#include "tdict/tools/cli/output/strict_json.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/tensor/scalar.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::cli {
namespace {

// JSON escapes the C0 codes. A terminal also obeys DEL and the C1 codes.
std::string EscapeControlCodes(std::string_view json) {
  std::string safe;
  for (size_t i = 0; i < json.size(); ++i) {
    const bool c1 =
        json[i] == '\xc2' && static_cast<uint8_t>(json[i + 1]) < 0xa0;
    if (c1) ++i;
    c1 || json[i] == '\x7f'
        ? absl::StrAppend(
              &safe, "\\u",
              absl::Hex(static_cast<uint8_t>(json[i]), absl::kZeroPad4))
        : safe.push_back(json[i]);
  }
  return safe;
}

}  // namespace

Value Finite(Value value) {
  if (const auto* number = value.As<double>();
      number != nullptr && !std::isfinite(*number))
    return Scalar(*number).ToString();
  if (auto* list = value.As<Value::List>()) {
    for (Value& item : *list) item = Finite(std::move(item));
  }
  if (auto* object = value.As<Value::Object>()) {
    for (auto& [name, member] : *object) member = Finite(std::move(member));
  }
  return value;
}

absl::StatusOr<std::string> FinishLine(const internal::JsonWriter& json) {
  TDICT_ASSIGN_OR_RETURN(const std::string text, json.Finish());
  return EscapeControlCodes(text) + "\n";
}

}  // namespace tdict::cli
