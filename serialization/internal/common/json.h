// JSON as Python reads and writes it, bare NaN and Infinity included.

#ifndef TDICT_SERIALIZATION_INTERNAL_COMMON_JSON_H_
#define TDICT_SERIALIZATION_INTERNAL_COMMON_JSON_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Accepts a byte order mark. Refuses text past kMaxMetadataBytes, and nesting
// past what a dict and a value at kMaxDepth need. Errors are DataLoss.
absl::StatusOr<Value> ParseJson(std::string_view text);

// Writes compact JSON. The caller makes the calls in an order that is valid.
// Bytes that are not UTF-8 become U+FFFD, so savers call CheckJson first.
class JsonWriter {
 public:
  JsonWriter();
  JsonWriter(JsonWriter&&) noexcept;
  JsonWriter& operator=(JsonWriter&&) noexcept;
  ~JsonWriter();

  JsonWriter& BeginObject();
  JsonWriter& EndObject();
  JsonWriter& BeginList();
  JsonWriter& EndList();
  // The name of the next member.
  JsonWriter& Name(std::string_view name);

  JsonWriter& Null();
  JsonWriter& Bool(bool flag);
  JsonWriter& Integer(int64_t number);
  JsonWriter& String(std::string_view text);
  JsonWriter& Integers(absl::Span<const int64_t> numbers);
  // A string or null for each of `rank` dimensions. `names` may be empty.
  JsonWriter& Names(const DimNames& names, size_t rank);
  JsonWriter& Any(const Value& value);

  absl::StatusOr<std::string> Finish() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

absl::StatusOr<std::string> ToJson(const Value& value);

// Refuses a value that would not read back: text that is not UTF-8, a malformed
// BigInteger, or nesting past kMaxDepth.
absl::Status CheckJson(const Value& value);

// Typed reads of metadata. `value` may be null, for a missing member. Errors
// are DataLoss, and call it `what`.
absl::StatusOr<int64_t> ReadInteger(const Value* value, std::string_view what);
absl::StatusOr<std::string_view> ReadString(const Value* value,
                                            std::string_view what);
absl::StatusOr<const Value::List*> ReadList(const Value* value,
                                            std::string_view what);
absl::StatusOr<const Value::Object*> ReadObject(const Value* value,
                                                std::string_view what);
absl::StatusOr<std::vector<int64_t>> ReadIntegers(const Value* value,
                                                  std::string_view what);
absl::StatusOr<Shape> ReadShape(const Value* value, std::string_view what);
absl::StatusOr<DType> ReadDType(const Value* value);
// If `value` names a dtype of PyTorch that tdict lacks, what to call the opaque
// leaf that stands for the tensor.
std::optional<std::string> DescribeUnknownDType(const Value* value);
// Empty if the value is missing or null, or no dimension is named.
absl::StatusOr<DimNames> ReadNames(const Value* value);
bool IsTrue(const Value* value);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_COMMON_JSON_H_
