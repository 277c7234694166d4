#include "tdict/serialization/internal/directory/tree_meta.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

bool IsCovered(const Value& entry) {
  return entry.Find("crc32c") != nullptr || entry.Find(kCovered) != nullptr;
}

bool IsMeaningful(const std::string& name, const Value& member, bool top) {
  if (!top)
    return name != "crc32c" && name != "shape_crc32c" &&
           name != kMetaChecksum && name != "device";
  if (member.As<Value::Object>() != nullptr)
    return name == kTreeExtension || IsCovered(member);
  return name == "shape" || name == "_type" || name == "_names" ||
         name == "len" || name == "stack_dim" || name == "stack_dim_name";
}

void WriteSorted(const Value& value, bool top, JsonWriter& json) {
  const auto* object = value.As<Value::Object>();
  if (object == nullptr) {
    json.Any(value);
    return;
  }
  std::vector<const Value::Object::value_type*> members;
  for (const auto& member : *object) {
    if (IsMeaningful(member.first, member.second, top))
      members.push_back(&member);
  }
  std::ranges::sort(members, {}, &Value::Object::value_type::first);
  json.BeginObject();
  for (const auto* member : members)
    WriteSorted(member->second, /*top=*/false, json.Name(member->first));
  json.EndObject();
}

}  // namespace

bool IsChild(const Value& entry) { return entry.Find("type") != nullptr; }
bool IsLeaf(const Value& entry) {
  return !IsChild(entry) && entry.Find("dtype") != nullptr &&
         entry.Find("shape") != nullptr;
}

std::string EscapeKey(std::string_view key) {
  if (key.empty()) return "%";
  const bool dots = key == "." || key == "..";
  std::string escaped;
  for (const char c : key) {
    if (dots || absl::ascii_iscntrl(c) ||
        absl::StrContains("%/\\:*?\"<>| ", c)) {
      absl::StrAppendFormat(&escaped, "%%%02X", c);
    } else {
      escaped += c;
    }
  }
  return escaped;
}

bool StaysInside(std::string_view path) {
  for (const std::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part == "." || part == ".." ||
        absl::StrContains(part, '\0'))
      return false;
  }
  return true;
}

absl::StatusOr<uint32_t> MetaChecksum(const Value& meta) {
  JsonWriter json;
  WriteSorted(meta, /*top=*/true, json);
  TDICT_ASSIGN_OR_RETURN(const std::string text, json.Finish());
  return static_cast<uint32_t>(absl::ComputeCrc32c(text));
}

bool IsMetaIntact(const Value& meta) {
  const Value* extension = meta.Find(kTreeExtension);
  // Only tdict writes checksums, and never without its own member.
  if (extension == nullptr) {
    return std::ranges::none_of(
        *meta.As<Value::Object>(),
        [](const auto& member) { return IsCovered(member.second); });
  }
  const Value* stored = extension->Find(kMetaChecksum);
  if (stored == nullptr) return true;
  const absl::StatusOr<uint32_t> computed = MetaChecksum(meta);
  return computed.ok() && *stored == Value(*computed);
}

}  // namespace tdict::internal
