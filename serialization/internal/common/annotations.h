// The JSON in which the formats keep attributes and episode boundaries. See
// docs/formats.md.

#ifndef TDICT_SERIALIZATION_INTERNAL_COMMON_ANNOTATIONS_H_
#define TDICT_SERIALIZATION_INTERNAL_COMMON_ANNOTATIONS_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/value.h"

namespace tdict::internal {

// JSON has no form for bytes that are not UTF-8. If `value` has any, this
// replaces every byte of its strings by the Latin-1 character, and returns
// true.
bool BytesToCharacters(Value& value);

// The inverse of BytesToCharacters(). False if a character is not Latin-1.
bool CharactersToBytes(Value& value);

// An object with the name and value of `attribute`, whose strings are UTF-8.
Value::Object ToRecord(const Attribute& attribute);

// The inverse of ToRecord(). Errors are DataLoss.
absl::StatusOr<Attribute> FromRecord(const Value& record);

// The members to add to our metadata for the dict `node`, with its boundaries,
// its attributes and those of its leaves. Empty if it has none.
Value::Object AnnotationsOf(const Node& node);

// Gives `node`, whose children have been read, the annotations among the
// members of `metadata`, which may be null.
absl::Status ReadAnnotations(const Value* metadata, Node& node);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_COMMON_ANNOTATIONS_H_
