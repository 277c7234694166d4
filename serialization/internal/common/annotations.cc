#include "tdict/serialization/internal/common/annotations.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

constexpr const char* kAttributes = "attributes";
constexpr const char* kEpisodeStarts = "episode_starts";
// Marks a record whose strings are bytes, each written as one character.
constexpr const char* kLatin1 = "latin1";

void ForEachString(Value& value, absl::FunctionRef<void(std::string&)> visit) {
  if (auto* text = value.As<std::string>()) visit(*text);
  if (auto* list = value.As<Value::List>()) {
    for (Value& item : *list) ForEachString(item, visit);
  }
  if (auto* object = value.As<Value::Object>()) {
    for (auto& [name, member] : *object) {
      visit(name);
      ForEachString(member, visit);
    }
  }
}

void FromLatin1(std::string& text) {
  for (const char byte : std::exchange(text, {}))
    AppendUtf8(static_cast<unsigned char>(byte), text);
}

// False if `text` has a character that is not a byte.
bool ToLatin1(std::string& text) {
  const std::string characters = std::exchange(text, {});
  for (std::string_view rest = characters; !rest.empty();) {
    const size_t length = Utf8Length(rest);
    if (length == 0 || CodePoint(rest.substr(0, length)) > 0xFF) return false;
    text += static_cast<char>(CodePoint(rest.substr(0, length)));
    rest.remove_prefix(length);
  }
  return true;
}

absl::Status ReadAttributes(const Value& json, Node& node) {
  TDICT_ASSIGN_OR_RETURN(const Value::List* records,
                         ReadList(&json, kAttributes));
  absl::flat_hash_map<std::string_view, Node*> leaves;
  for (Node& child : node.children) {
    if (!child.is_branch()) leaves.emplace(child.name, &child);
  }
  for (const Value& record : *records) {
    TDICT_ASSIGN_OR_RETURN(Attribute attribute, FromRecord(record));
    Node* owner = &node;
    if (const Value* leaf = record.Find("leaf")) {
      TDICT_ASSIGN_OR_RETURN(const std::string_view name,
                             ReadString(leaf, "the leaf of an attribute"));
      // Another program may have removed the leaf.
      if (!leaves.contains(name)) continue;
      owner = leaves[name];
    }
    PutAttribute(owner->attributes, std::move(attribute));
  }
  return absl::OkStatus();
}

}  // namespace

bool BytesToCharacters(Value& value) {
  bool is_text = true;
  ForEachString(value,
                [&](const std::string& text) { is_text &= IsUtf8(text); });
  if (!is_text) ForEachString(value, FromLatin1);
  return !is_text;
}

bool CharactersToBytes(Value& value) {
  bool is_latin1 = true;
  ForEachString(value, [&](std::string& text) { is_latin1 &= ToLatin1(text); });
  return is_latin1;
}

Value::Object ToRecord(const Attribute& attribute) {
  Value record =
      Value::Object{{"name", attribute.name}, {"value", attribute.value}};
  if (BytesToCharacters(record))
    record.As<Value::Object>()->emplace_back(kLatin1, true);
  return std::move(*record.As<Value::Object>());
}

absl::StatusOr<Attribute> FromRecord(const Value& record) {
  TDICT_ASSIGN_OR_RETURN(
      const std::string_view name,
      ReadString(record.Find("name"), "the name of an attribute"));
  const Value* value = record.Find("value");
  if (value == nullptr)
    return DataLoss("the attribute ", Quote(name), " has no value");
  TDICT_RETURN_IF_ERROR(AsDataLoss(CheckAttributeValue(*value)));
  Attribute attribute{std::string(name), *value};
  if (!IsTrue(record.Find(kLatin1)) ||
      (ToLatin1(attribute.name) && CharactersToBytes(attribute.value)))
    return attribute;
  return DataLoss("the attribute ", Quote(name), " is not in Latin-1");
}

Value::Object AnnotationsOf(const Node& node) {
  Value::List records;
  for (const auto& attribute : node.attributes)
    records.emplace_back(ToRecord(*attribute));
  for (const Node& child : node.children) {
    if (child.is_branch()) continue;
    for (const auto& attribute : child.attributes) {
      Value::Object record = ToRecord(*attribute);
      record.emplace(record.begin(), "leaf", child.name);
      records.emplace_back(std::move(record));
    }
  }
  Value::Object members;
  if (!records.empty()) members.emplace_back(kAttributes, std::move(records));
  if (const std::vector<int64_t>& starts = node.episode_starts; !starts.empty())
    members.emplace_back(kEpisodeStarts,
                         Value::List(starts.begin(), starts.end()));
  return members;
}

absl::Status ReadAnnotations(const Value* metadata, Node& node) {
  if (metadata == nullptr) return absl::OkStatus();
  if (const Value* attributes = metadata->Find(kAttributes))
    TDICT_RETURN_IF_ERROR(ReadAttributes(*attributes, node));
  if (const Value* json = metadata->Find(kEpisodeStarts)) {
    TDICT_ASSIGN_OR_RETURN(node.episode_starts,
                           ReadIntegers(json, kEpisodeStarts));
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal
