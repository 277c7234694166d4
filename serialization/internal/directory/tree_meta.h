// The members of a meta.json, and the names of the files that it lists.

#ifndef TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_META_H_
#define TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_META_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tdict/tensordict/value.h"

namespace tdict::internal {

inline constexpr const char* kMetaFile = "meta.json";
// The member of a meta.json that holds our fields.
inline constexpr std::string_view kTreeExtension = "__tdict__";
// Within that, the checksum of the meta.json.
inline constexpr std::string_view kMetaChecksum = "meta_crc32c";
// Marks an entry that has no checksum of its own as covered by that one.
inline constexpr std::string_view kCovered = "checked";
// The latest version of Python's layout.
inline constexpr int64_t kPythonFormatVersion = 1;

// The folder that holds the fields of a tensorclass.
inline constexpr const char* kFieldsFolder = "_tensordict";
// Beside it, the names of the fields whose values are Python types.
inline constexpr const char* kTypesFile = "json_types.json";

// Whether a member of a dict's meta.json lists a folder, or a tensor.
bool IsChild(const Value& entry);
bool IsLeaf(const Value& entry);

// How Python 0.14 and later spell a key in a file name.
std::string EscapeKey(std::string_view key);

// Whether a relative path names something within its folder.
bool StaysInside(std::string_view path);

// The CRC-32C of what a meta.json means, whatever its spacing and order. It
// leaves out the entries that another program has added.
absl::StatusOr<uint32_t> MetaChecksum(const Value& meta);

// False if `meta` differs from its checksum. True if it has none.
bool IsMetaIntact(const Value& meta);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_META_H_
