#include "tdict/persistent/internal/hdf5/library/values.h"

#include <algorithm>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal::h5 {
namespace {

using Kind = ElementType::Kind;

template <typename T>
T Load(std::string_view bytes) {
  T item{};
  bytes.copy(reinterpret_cast<char*>(&item), sizeof(T));
  return item;
}

template <typename T>
void AppendBytes(const T& item, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&item), sizeof(T));
}

template <typename T>
absl::StatusOr<Value::List> ConvertNumbers(const Tensor& numbers) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<T> items, numbers.ToVector<T>());
  Value::List values;
  for (const T item : items) {
    if constexpr (std::is_same_v<T, std::complex<double>>) {
      values.emplace_back(
          Value::Object{{"r", item.real()}, {"i", item.imag()}});
    } else {
      values.emplace_back(item);
    }
  }
  return values;
}

absl::StatusOr<Value::List> DecodeNumbers(DType dtype, std::string_view bytes) {
  if (dtype == DType::kBool) {
    Value::List values;
    for (const char byte : bytes) values.emplace_back(byte != 0);
    return values;
  }
  TDICT_ASSIGN_OR_RETURN(Storage storage, Storage::CopyOf(BytesOf(bytes)));
  TDICT_ASSIGN_OR_RETURN(
      const Tensor numbers,
      Tensor::FromStorage(std::move(storage), dtype,
                          {std::ssize(bytes) / ElementSize(dtype)}));
  if (IsComplex(dtype)) return ConvertNumbers<std::complex<double>>(numbers);
  if (IsFloating(dtype)) return ConvertNumbers<double>(numbers);
  return dtype == DType::kUInt64 ? ConvertNumbers<uint64_t>(numbers)
                                 : ConvertNumbers<int64_t>(numbers);
}

std::string_view Unpadded(std::string_view text, char padding) {
  return text.substr(0, text.find_last_not_of(padding) + 1);
}

std::string FromUtf32(std::string_view units) {
  std::string text;
  for (; !units.empty(); units.remove_prefix(4))
    AppendUtf8(Load<uint32_t>(units), text);
  return std::string(Unpadded(text, '\0'));
}

// `text` is valid UTF-8.
std::string ToUtf32(std::string_view text) {
  std::string units;
  while (!text.empty()) {
    const size_t length = Utf8Length(text);
    AppendBytes(CodePoint(text.substr(0, length)), units);
    text.remove_prefix(length);
  }
  return units;
}

// Frees what the item points to.
Value DecodeItem(const ElementType& type, std::string_view item) {
  if (type.kind == Kind::kNumpyBytes) return Unpadded(item, '\0');
  if (type.kind == Kind::kNumpyText) return FromUtf32(item);
  if (type.kind == Kind::kSequence) {
    const auto sequence = Load<hvl_t>(item);
    absl::StatusOr<Value::List> numbers =
        DecodeNumbers(type.dtype, {static_cast<const char*>(sequence.p),
                                   sequence.len * ElementSize(type.dtype)});
    H5free_memory(sequence.p);
    return numbers.ok() ? Value(*std::move(numbers)) : Value();
  }
  if (type.variable_length) return TakeString(Load<char*>(item));
  // As in h5py, only a terminated string ends at its first NUL.
  if (type.padding == H5T_STR_NULLTERM) return item.substr(0, item.find('\0'));
  return Unpadded(type.padding == H5T_STR_SPACEPAD ? Unpadded(item, ' ') : item,
                  '\0');
}

template <typename T>
bool EncodeNumber(DType dtype, const Value& value, std::string& items) {
  if (dtype != DTypeOf<T>() || value.As<T>() == nullptr) return false;
  AppendBytes(*value.As<T>(), items);
  return true;
}

Value NestFrom(Value*& next, Dims shape) {
  if (shape.empty()) return std::move(*next++);
  Value::List list;
  list.reserve(shape[0]);
  for (int64_t i = 0; i < shape[0]; ++i)
    list.push_back(NestFrom(next, shape.subspan(1)));
  return list;
}

// False if the lists do not have `shape`.
bool Flatten(const Value& value, Dims shape, std::vector<const Value*>& items) {
  if (shape.empty()) {
    items.push_back(&value);
    return true;
  }
  const auto* list = value.As<Value::List>();
  return list != nullptr && std::ssize(*list) == shape[0] &&
         std::ranges::all_of(*list, [&](const Value& inner) {
           return Flatten(inner, shape.subspan(1), items);
         });
}

}  // namespace

absl::StatusOr<std::vector<Value>> DecodeValues(
    const ElementType& type, Dims shape,
    absl::FunctionRef<absl::Status(std::byte*)> read) {
  // Empty lists take memory too, so sizes of zero do not cancel the others.
  int64_t lists = 1;
  for (const int64_t size : shape) {
    if (size > kMaxNonTensorElements / lists)
      return Exhausted("cannot hold non-tensor values of shape ",
                       ShapeToString(shape), "; read a part of them");
    if (size == 0) break;
    lists *= size;
  }
  const int64_t count = Product(shape);
  if (type.kind == Kind::kCompound || type.kind == Kind::kUnknown)
    return Value::List(count);
  TDICT_ASSIGN_OR_RETURN(const Tensor buffer,
                         Tensor::Zeros(DType::kUInt8, {count, type.item_size}));
  if (count > 0) TDICT_RETURN_IF_ERROR(read(WritableData(buffer)));
  const std::string_view bytes = TextOf(BytesOf(buffer));
  if (type.kind == Kind::kNumber || type.kind == Kind::kNumpyNumber)
    return DecodeNumbers(type.dtype, bytes);
  const LibraryLock lock;
  Value::List values;
  values.reserve(count);
  for (int64_t i = 0; i < count; ++i)
    values.push_back(
        DecodeItem(type, bytes.substr(i * type.item_size, type.item_size)));
  return values;
}

bool EncodeValue(const ElementType& type, const Value& value,
                 std::string& items) {
  if (type.kind == Kind::kNumpyNumber)
    return EncodeNumber<int64_t>(type.dtype, value, items) ||
           EncodeNumber<double>(type.dtype, value, items) ||
           EncodeNumber<bool>(type.dtype, value, items);
  const auto* text = value.As<std::string>();
  if (text == nullptr) return false;
  if (type.variable_length) {
    AppendBytes(text->c_str(), items);
    return IsPlainText(value);
  }
  if (type.kind == Kind::kNumpyText && !IsUtf8(*text)) return false;
  std::string item = type.kind == Kind::kNumpyText ? ToUtf32(*text) : *text;
  item.resize(type.item_size, type.padding == H5T_STR_SPACEPAD ? ' ' : '\0');
  items += item;
  return DecodeItem(type, item) == value;
}

Value Nest(std::vector<Value> items, Dims shape) {
  Value* next = items.data();
  return NestFrom(next, shape);
}

bool IsPlainText(const Value& value) {
  const auto* text = value.As<std::string>();
  return text != nullptr && text->find('\0') == std::string::npos;
}

std::optional<Literal> Literal::Of(const Value& value, Form form) {
  Literal literal;
  for (const auto* list = value.As<Value::List>(); list != nullptr;
       list = list->empty() ? nullptr : list->front().As<Value::List>())
    literal.shape_.push_back(std::ssize(*list));
  std::vector<const Value*> items;
  if (literal.shape_.size() > H5S_MAX_RANK ||
      !Flatten(value, literal.shape_, items))
    return std::nullopt;
  const bool numpy = form == Form::kNumpy;
  if (literal.AddNumbers<int64_t>(items, numpy ? "<i8" : "") ||
      literal.AddNumbers<double>(items, numpy ? "<f8" : "") ||
      literal.AddNumbers<bool>(items, numpy ? "|b1" : "") ||
      (numpy && !literal.shape_.empty() ? literal.AddUtf32(items)
                                        : literal.AddPointers(items))) {
    return literal;
  }
  return std::nullopt;
}

Literal Literal::FixedText(std::string text) {
  Literal literal;
  literal.bytes_ = std::move(text);
  // No type has a size of zero.
  if (literal.bytes_.empty()) literal.bytes_ += '\0';
  literal.item_size_ = literal.bytes_.size();
  return literal;
}

template <typename T>
bool Literal::AddNumbers(absl::Span<const Value* const> items,
                         std::string_view code) {
  if (!std::ranges::all_of(
          items, [](const Value* item) { return item->As<T>() != nullptr; }))
    return false;
  for (const Value* item : items) AppendBytes(*item->As<T>(), bytes_);
  dtype_ = DTypeOf<T>();
  numpy_code_ = code;
  item_size_ = sizeof(T);
  return true;
}

bool Literal::AddPointers(absl::Span<const Value* const> items) {
  if (!std::ranges::all_of(
          items, [](const Value* item) { return IsPlainText(*item); }))
    return false;
  for (const Value* item : items)
    AppendBytes(item->As<std::string>()->c_str(), bytes_);
  return true;
}

bool Literal::AddUtf32(absl::Span<const Value* const> items) {
  std::vector<std::string> texts;
  item_size_ = 4;
  for (const Value* item : items) {
    if (!IsPlainText(*item) || !IsUtf8(*item->As<std::string>())) return false;
    texts.push_back(ToUtf32(*item->As<std::string>()));
    item_size_ = std::max(item_size_, texts.back().size());
  }
  for (const std::string& text : texts)
    bytes_.append(text).append(item_size_ - text.size(), '\0');
  numpy_code_ = absl::StrCat("<U", item_size_ / 4);
  return true;
}

absl::StatusOr<Id> Literal::MakeType() const {
  if (!numpy_code_.empty()) return NumpyType(numpy_code_, item_size_);
  if (dtype_) return NumberType(*dtype_);
  return TextType(item_size_ > 0 ? item_size_ : H5T_VARIABLE);
}

}  // namespace tdict::internal::h5
