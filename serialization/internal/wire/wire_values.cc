#include "tdict/serialization/internal/wire/wire_values.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/non_tensor_access.h"

namespace tdict::internal {
namespace {

absl::Status TooDeep() {
  return Exhausted("a non-tensor value has more than ", kMaxDepth, " levels");
}

absl::Status EncodeValue(std::string_view name, const Value& value, int depth,
                         wire::NonTensor& out) {
  if (depth > kMaxDepth) return TooDeep();
  wire::Value& message = *out.add_values();
  if (!name.empty()) message.set_name(name);
  if (const auto* boolean = value.As<bool>()) {
    message.set_boolean(*boolean);
  } else if (const auto* integer = value.As<int64_t>()) {
    message.set_integer(*integer);
  } else if (const auto* big = value.As<Value::BigInteger>()) {
    message.set_big_integer(big->digits);
  } else if (const auto* number = value.As<double>()) {
    message.set_number(*number);
  } else if (const auto* text = value.As<std::string>()) {
    message.set_text(*text);
  } else if (const auto* list = value.As<Value::List>()) {
    message.set_list_size(std::ssize(*list));
    for (const Value& item : *list) {
      TDICT_RETURN_IF_ERROR(EncodeValue("", item, depth + 1, out));
    }
  } else if (const auto* object = value.As<Value::Object>()) {
    message.set_object_size(std::ssize(*object));
    for (const auto& [key, item] : *object) {
      TDICT_RETURN_IF_ERROR(EncodeValue(key, item, depth + 1, out));
    }
  }
  return absl::OkStatus();
}

// Formats write these digits out as they are, so nothing else may pass for
// them.
bool IsDecimal(std::string_view digits) {
  if (digits.starts_with('-')) digits.remove_prefix(1);
  return !digits.empty() &&
         std::all_of(digits.begin(), digits.end(), absl::ascii_isdigit);
}

// Reads the value at `next` with all that it holds, and moves past them.
absl::StatusOr<Value> DecodeValue(const wire::NonTensor& from, int depth,
                                  int& next) {
  if (depth > kMaxDepth) return TooDeep();
  if (next == from.values_size())
    return DataLoss("a list or object lacks some of its items");
  const wire::Value& message = from.values(next++);
  switch (message.kind_case()) {
    case wire::Value::kBoolean:
      return Value(message.boolean());
    case wire::Value::kInteger:
      return Value(message.integer());
    case wire::Value::kBigInteger:
      if (!IsDecimal(message.big_integer())) {
        return DataLoss(Quote(message.big_integer()), " is not an integer");
      }
      return Value(Value::BigInteger{message.big_integer()});
    case wire::Value::kNumber:
      return Value(message.number());
    case wire::Value::kText:
      return Value(message.text());
    case wire::Value::kListSize: {
      Value::List list;
      while (std::ssize(list) < message.list_size()) {
        TDICT_ASSIGN_OR_RETURN(list.emplace_back(),
                               DecodeValue(from, depth + 1, next));
      }
      return Value(std::move(list));
    }
    case wire::Value::kObjectSize: {
      Value::Object object;
      while (std::ssize(object) < message.object_size()) {
        const int position = next;
        TDICT_ASSIGN_OR_RETURN(Value item, DecodeValue(from, depth + 1, next));
        object.emplace_back(from.values(position).name(), std::move(item));
      }
      return Value(std::move(object));
    }
    case wire::Value::KIND_NOT_SET:
      break;
  }
  return Value();
}

}  // namespace

absl::Status EncodeNonTensor(const NonTensor& values, wire::NonTensor& out) {
  out.mutable_shape()->Assign(values.shape().begin(), values.shape().end());
  out.set_uniform(values.is_uniform());
  out.set_read_only(values.is_read_only());
  const int64_t count = values.is_uniform() ? 1 : Product(values.shape());
  if (count > kMaxNonTensorElements) {
    return Exhausted("cannot send ", count, " non-tensor values; the limit is ",
                     kMaxNonTensorElements);
  }
  for (int64_t i = 0; i < count; ++i) {
    TDICT_RETURN_IF_ERROR(EncodeValue("", values.at(i), 0, out));
  }
  return absl::OkStatus();
}

absl::StatusOr<NonTensor> DecodeNonTensor(const wire::NonTensor& message) {
  const Shape shape(message.shape().begin(), message.shape().end());
  TDICT_ASSIGN_OR_RETURN(const int64_t elements, CountElements(shape));
  std::vector<Value> values;
  for (int next = 0; next < message.values_size();) {
    TDICT_ASSIGN_OR_RETURN(values.emplace_back(),
                           DecodeValue(message, 0, next));
  }
  if (const int64_t needed = message.uniform() ? 1 : elements;
      std::ssize(values) != needed) {
    return DataLoss("expected ", needed, " non-tensor values, but found ",
                    values.size());
  }
  TDICT_ASSIGN_OR_RETURN(
      const NonTensor result,
      message.uniform() ? NonTensorAccess::Uniform(std::move(values[0]), shape)
                        : NonTensor::PerElement(std::move(values), shape));
  return message.read_only() ? result.AsReadOnly() : result;
}

absl::Status EncodeAttributes(const Attributes& list, wire::Node& node) {
  if (list.empty()) return absl::OkStatus();
  return EncodeNonTensor(NonTensor(ToObject(list)), *node.mutable_attributes());
}

absl::StatusOr<Attributes> DecodeAttributes(const wire::Node& node) {
  Attributes list;
  if (!node.has_attributes()) return list;
  int next = 0;
  TDICT_ASSIGN_OR_RETURN(Value decoded,
                         DecodeValue(node.attributes(), 0, next));
  auto* members = decoded.As<Value::Object>();
  if (members == nullptr) return DataLoss("the attributes are not an object");
  for (auto& [name, value] : *members) {
    TDICT_RETURN_IF_ERROR(CheckAttributeValue(value));
    // In any other order, building the list would take quadratic time.
    if (!list.empty() && name <= list.back()->name)
      return DataLoss("the attribute ", Quote(name), " is out of order");
    PutAttribute(list, {std::move(name), std::move(value)});
  }
  return list;
}

}  // namespace tdict::internal
