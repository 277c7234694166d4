#include "tdict/persistent/internal/zarr/additions.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/annotations.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/ledger.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::zarr {
namespace {

constexpr const char* kChecksum = "meta_crc32c";

bool IsReserved(std::string_view name) {
  return name == kBatchAttribute || name == kNonTensorAttribute ||
         name == kStackAttribute || name == kOurAttribute;
}

// Other readers refuse the whole file for a bare NaN or infinity.
bool IsStrictJson(const Value& value) {
  if (const auto* real = value.As<double>()) return std::isfinite(*real);
  if (const auto* list = value.As<Value::List>())
    return std::ranges::all_of(*list, IsStrictJson);
  const auto* object = value.As<Value::Object>();
  return object == nullptr ||
         std::ranges::all_of(*object, IsStrictJson,
                             &std::pair<std::string, Value>::second);
}

// It leaves out the members that another program fills in, or spells in its own
// way, when it writes the file again.
absl::StatusOr<int64_t> ChecksumOf(const Value& metadata) {
  Value::List covered;
  for (const char* name : {"node_type", "shape", "data_type", "attributes"}) {
    if (const Value* member = metadata.Find(name)) covered.push_back(*member);
  }
  for (auto& [name, attribute] : *covered.back().As<Value::Object>()) {
    if (auto* ours = attribute.As<Value::Object>();
        ours != nullptr && name == kOurAttribute)
      std::erase_if(
          *ours, [](const auto& member) { return member.first == kChecksum; });
  }
  TDICT_ASSIGN_OR_RETURN(const std::string text, ToJson(covered));
  return Crc32c(BytesOf(text));
}

}  // namespace

const Value* FindWithin(const Value& attributes, std::string_view attribute,
                        std::string_view name) {
  const Value* found = attributes.Find(attribute);
  return found != nullptr ? found->Find(name) : nullptr;
}

absl::StatusOr<Attributes> ReadUserAttributes(const Value& attributes) {
  Attributes list;
  if (attributes.is_null()) return list;
  TDICT_ASSIGN_OR_RETURN(const Value::Object* members,
                         ReadObject(&attributes, "attributes"));
  for (const auto& [name, value] : *members) {
    if (IsReserved(name)) continue;
    TDICT_RETURN_IF_ERROR(AsDataLoss(CheckAttributeValue(value)));
    PutAttribute(list, {name, value});
  }
  if (const Value* escaped =
          FindWithin(attributes, kOurAttribute, "attributes")) {
    TDICT_ASSIGN_OR_RETURN(const Value::List* texts,
                           ReadList(escaped, "attributes"));
    for (const Value& each : *texts) {
      TDICT_ASSIGN_OR_RETURN(const std::string_view text,
                             ReadString(&each, "an attribute"));
      TDICT_ASSIGN_OR_RETURN(const Value record, ParseJson(text));
      TDICT_ASSIGN_OR_RETURN(Attribute attribute, FromRecord(record));
      PutAttribute(list, std::move(attribute));
    }
  }
  return list;
}

absl::StatusOr<std::string> WriteNode(Value::Object metadata,
                                      Value::Object python,
                                      const Attributes& user,
                                      Value::Object ours, bool checksum) {
  Value::Object attributes = std::move(python);
  Value::List escaped;
  for (const auto& attribute : user) {
    const auto& [name, value, is_opaque, stored] = *attribute;
    if (!IsReserved(name) && IsUtf8(name) && CheckJson(value).ok() &&
        IsStrictJson(value)) {
      attributes.emplace_back(name, value);
    } else {
      TDICT_ASSIGN_OR_RETURN(escaped.emplace_back(),
                             ToJson(ToRecord(*attribute)));
    }
  }
  ours.emplace(ours.begin(), "version", kExtensionVersion);
  if (!escaped.empty()) ours.emplace_back("attributes", std::move(escaped));
  attributes.emplace_back(kOurAttribute, std::move(ours));
  metadata.emplace_back("attributes", std::move(attributes));
  Value json = std::move(metadata);
  if (checksum) {
    TDICT_ASSIGN_OR_RETURN(const int64_t crc32c, ChecksumOf(json));
    const auto last = [](Value& object) -> Value& {
      return object.As<Value::Object>()->back().second;
    };
    last(last(json)).As<Value::Object>()->emplace_back(kChecksum, crc32c);
  }
  return ToJson(json);
}

std::optional<bool> IsIntact(const Value& metadata) {
  const Value* attributes = metadata.Find("attributes");
  const Value* stored = attributes != nullptr
                            ? FindWithin(*attributes, kOurAttribute, kChecksum)
                            : nullptr;
  if (stored == nullptr) return std::nullopt;
  return *stored == ChecksumOf(metadata).value_or(-1);
}

}  // namespace tdict::internal::zarr
