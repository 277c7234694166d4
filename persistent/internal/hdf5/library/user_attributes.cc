#include "tdict/persistent/internal/hdf5/library/user_attributes.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/serialization/internal/common/annotations.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

std::string MarkOf(std::string_view name) {
  return absl::StrCat(kJsonMarkPrefix, name);
}

// A mark is the checksum of the text, and whether its strings are bytes. It no
// longer applies once another program has changed the text.
Value Mark(std::string_view json, bool is_latin1) {
  return ListOf({static_cast<uint32_t>(absl::ComputeCrc32c(json)), is_latin1});
}

// What `attribute` stands for, if it is marked as JSON.
std::optional<Value> Unmarked(hid_t object, const Attribute& attribute) {
  const auto* json = attribute.value.As<std::string>();
  if (json == nullptr) return std::nullopt;
  const Value mark =
      ReadAttribute(object, MarkOf(attribute.name)).value_or(Value());
  if (mark.is_null()) return std::nullopt;
  const bool is_latin1 = mark == Mark(*json, true);
  if (!is_latin1 && mark != Mark(*json, false)) return std::nullopt;
  absl::StatusOr<Value> value = ParseJson(*json);
  if (!value.ok() || (is_latin1 && !CharactersToBytes(*value)))
    return std::nullopt;
  return *std::move(value);
}

absl::Status WriteAsJson(hid_t object, const Attribute& attribute) {
  Value value = attribute.value;
  const bool is_latin1 = BytesToCharacters(value);
  TDICT_ASSIGN_OR_RETURN(const std::string json, ToJson(value));
  TDICT_RETURN_IF_ERROR(WriteAttribute(object, attribute.name, json));
  return WriteAttribute(object, MarkOf(attribute.name), Mark(json, is_latin1));
}

absl::Status WriteNatively(hid_t object, const Attribute& attribute) {
  if (attribute.stored != nullptr)
    return attribute.stored->AddTo(object, attribute.name);
  if (!attribute.value.is_null())
    return WriteAttribute(object, attribute.name, attribute.value);
  TDICT_ASSIGN_OR_RETURN(const auto empty, StoredAttribute::Empty());
  return empty->AddTo(object, attribute.name);
}

}  // namespace

Attribute ReadAnyAttribute(hid_t object, const std::string& name) {
  Attribute attribute{
      .name = name,
      .value = ReadAttribute(object, name).value_or(Value()),
      .stored = StoredAttribute::Read(object, name).value_or(nullptr)};
  if (attribute.stored != nullptr && attribute.stored->has_references())
    attribute = {.name = name};
  if (std::optional<Value> value = Unmarked(object, attribute))
    attribute = {name, *std::move(value)};
  if (!CheckAttributeValue(attribute.value).ok()) attribute.value = Value();
  attribute.is_opaque =
      attribute.value.is_null() &&
      (attribute.stored == nullptr || !attribute.stored->is_empty());
  return attribute;
}

absl::StatusOr<Attributes> ReadUserAttributes(hid_t object) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         ListUserAttributes(object));
  Attributes list;
  for (const std::string& name : names)
    PutAttribute(list, ReadAnyAttribute(object, name));
  return list;
}

absl::Status CheckUserAttribute(const Attribute& attribute) {
  if (attribute.stored != nullptr) return absl::OkStatus();
  if (attribute.name == kStackAttribute)
    return Invalid("HDF5 files reserve the attribute ", Quote(attribute.name));
  TDICT_RETURN_IF_ERROR(CheckAttributeName(attribute.name));
  return CheckJson(ToRecord(attribute));
}

absl::Status WriteAnyAttribute(hid_t object, const Attribute& attribute) {
  if (attribute.is_opaque && attribute.stored == nullptr)
    return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(RemoveAnyAttribute(object, attribute.name));
  // Besides a value with no HDF5 type, this fails for a large array on an
  // object in an old format, which has room for text of any length.
  absl::Status native = WriteNatively(object, attribute);
  if (native.ok() || attribute.is_opaque) return native;
  return WriteAsJson(object, attribute);
}

absl::Status RemoveAnyAttribute(hid_t object, const std::string& name) {
  TDICT_RETURN_IF_ERROR(RemoveAttribute(object, MarkOf(name)));
  return RemoveAttribute(object, name);
}

}  // namespace tdict::internal::h5
