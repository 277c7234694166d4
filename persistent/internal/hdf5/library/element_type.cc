#include "tdict/persistent/internal/hdf5/library/element_type.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

using Kind = ElementType::Kind;

constexpr std::string_view kAction = "handle a datatype";
constexpr std::string_view kNumpyPrefix = "NUMPY:";

absl::StatusOr<Id> Copy(hid_t type) { return Own(H5Tcopy(type), kAction); }

absl::StatusOr<Id> ShortFloat(size_t exponent_bits) {
  const size_t mantissa_bits = 15 - exponent_bits;
  TDICT_ASSIGN_OR_RETURN(Id type, Copy(H5T_IEEE_F32LE));
  TDICT_RETURN_IF_ERROR(Check(H5Tset_fields(type.get(), 15, mantissa_bits,
                                            exponent_bits, 0, mantissa_bits),
                              kAction));
  TDICT_RETURN_IF_ERROR(Check(H5Tset_size(type.get(), 2), kAction));
  TDICT_RETURN_IF_ERROR(
      Check(H5Tset_ebias(type.get(), (size_t{1} << (exponent_bits - 1)) - 1),
            kAction));
  return type;
}

absl::StatusOr<Id> BoolType() {
  constexpr int8_t kFalse = 0;
  constexpr int8_t kTrue = 1;
  TDICT_ASSIGN_OR_RETURN(Id type, Own(H5Tenum_create(H5T_STD_I8LE), kAction));
  TDICT_RETURN_IF_ERROR(
      Check(H5Tenum_insert(type.get(), "FALSE", &kFalse), kAction));
  TDICT_RETURN_IF_ERROR(
      Check(H5Tenum_insert(type.get(), "TRUE", &kTrue), kAction));
  return type;
}

// A packed compound whose fields all have `type`.
absl::StatusOr<Id> CompoundOf(absl::Span<const std::string> names,
                              const Id& type) {
  const size_t size = H5Tget_size(type.get());
  TDICT_ASSIGN_OR_RETURN(
      Id compound, Own(H5Tcreate(H5T_COMPOUND, size * names.size()), kAction));
  for (size_t i = 0; i < names.size(); ++i)
    TDICT_RETURN_IF_ERROR(
        Check(H5Tinsert(compound.get(), names[i].c_str(), i * size, type.get()),
              kAction));
  return compound;
}

std::vector<std::string> MemberNames(hid_t type) {
  std::vector<std::string> names(std::max(H5Tget_nmembers(type), 0));
  for (unsigned i = 0; i < names.size(); ++i)
    names[i] = TakeString(H5Tget_member_name(type, i));
  return names;
}

std::optional<DType> IntegerDType(hid_t type, bool is_signed) {
  for (const DType dtype :
       {DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64,
        DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64}) {
    if (std::cmp_equal(ElementSize(dtype), H5Tget_size(type)) &&
        is_signed == (dtype >= DType::kInt8))
      return dtype;
  }
  return std::nullopt;
}

std::optional<DType> FloatDType(hid_t type) {
  std::array<size_t, 5> fields{};
  auto& [sign, exponent_at, exponent_bits, mantissa_at, mantissa_bits] = fields;
  if (H5Tget_fields(type, &sign, &exponent_at, &exponent_bits, &mantissa_at,
                    &mantissa_bits) < 0)
    return std::nullopt;
  const size_t size = H5Tget_size(type);
  if (1 + exponent_bits + mantissa_bits != 8 * size) return std::nullopt;
  const size_t bias = H5Tget_ebias(type);
  if (size == 1 && exponent_bits == 4 && bias == 7) return DType::kFloat8E4M3FN;
  if (size == 1 && exponent_bits == 5 && bias == 15) return DType::kFloat8E5M2;
  if (size == 2 && exponent_bits == 5) return DType::kFloat16;
  if (size == 2 && exponent_bits == 8) return DType::kBFloat16;
  if (size == 4 && exponent_bits == 8) return DType::kFloat32;
  if (size == 8 && exponent_bits == 11) return DType::kFloat64;
  return std::nullopt;
}

std::optional<DType> ComplexOf(hid_t part_type) {
  const std::optional<DType> part = FloatDType(part_type);
  if (part == DType::kFloat16) return DType::kComplex32;
  if (part == DType::kFloat32) return DType::kComplex64;
  if (part == DType::kFloat64) return DType::kComplex128;
  return std::nullopt;
}

std::optional<DType> ComplexDType(hid_t compound) {
  if (MemberNames(compound) != std::vector<std::string>{"r", "i"})
    return std::nullopt;
  const Id real(H5Tget_member_type(compound, 0));
  const Id imaginary(H5Tget_member_type(compound, 1));
  if (H5Tget_class(real.get()) != H5T_FLOAT ||
      H5Tequal(real.get(), imaginary.get()) <= 0)
    return std::nullopt;
  return ComplexOf(real.get());
}

std::optional<DType> NumberDType(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_ENUM:
      if (MemberNames(type) == std::vector<std::string>{"FALSE", "TRUE"})
        return DType::kBool;
      return NumberDType(Id(H5Tget_super(type)).get());
    case H5T_INTEGER:
      return IntegerDType(type, H5Tget_sign(type) == H5T_SGN_2);
    case H5T_BITFIELD:
      return IntegerDType(type, /*is_signed=*/false);
    case H5T_FLOAT:
      return FloatDType(type);
    case H5T_COMPOUND:
      return ComplexDType(type);
#if H5_VERSION_GE(2, 0, 0)
    case H5T_COMPLEX:
      return ComplexOf(Id(H5Tget_super(type)).get());
#endif
    default:
      return std::nullopt;
  }
}

// HDF5 converts enums and bitfields only within their class.
absl::StatusOr<Id> NumberMemory(hid_t stored, DType dtype) {
  const H5T_class_t type_class = H5Tget_class(stored);
  if (type_class == H5T_FLOAT && ElementSize(dtype) == 1) return Copy(stored);
#if H5_VERSION_GE(2, 0, 0)
  if (type_class == H5T_COMPLEX) {
    TDICT_ASSIGN_OR_RETURN(
        const Id part, NumberType(*FloatDType(Id(H5Tget_super(stored)).get())));
    return Own(H5Tcomplex_create(part.get()), kAction);
  }
#endif
  if (dtype != DType::kBool &&
      (type_class == H5T_ENUM || type_class == H5T_BITFIELD))
    return Own(H5Tget_native_type(stored, H5T_DIR_ASCEND), kAction);
  return NumberType(dtype);
}

void ClassifyNumpy(hid_t stored, ElementType& type) {
  const std::string tag = TakeString(H5Tget_tag(stored));
  std::string_view code = tag;
  if (!absl::ConsumePrefix(&code, kNumpyPrefix)) return;
  const size_t size = H5Tget_size(stored);
  if (code.starts_with("|S")) type.kind = Kind::kNumpyBytes;
  if (code.starts_with("<U") && size % 4 == 0) type.kind = Kind::kNumpyText;
  for (const auto& [known, dtype] :
       {std::pair("<i8", DType::kInt64), std::pair("<u8", DType::kUInt64),
        std::pair("<f8", DType::kFloat64), std::pair("|b1", DType::kBool)}) {
    if (code != known || std::cmp_not_equal(size, ElementSize(dtype))) continue;
    type.kind = Kind::kNumpyNumber;
    type.dtype = dtype;
  }
}

// Of a type that is not an array.
absl::StatusOr<ElementType> ClassifyItem(hid_t stored) {
  ElementType type;
  const H5T_class_t type_class = H5Tget_class(stored);
  const Id base(type_class == H5T_VLEN ? H5Tget_super(stored)
                                       : H5I_INVALID_HID);
  const hid_t number = base.valid() ? base.get() : stored;
  if (const std::optional<DType> dtype = NumberDType(number)) {
    TDICT_ASSIGN_OR_RETURN(type.memory, NumberMemory(number, *dtype));
    if (std::cmp_not_equal(H5Tget_size(type.memory.get()), ElementSize(*dtype)))
      return DataLoss("a number's precision disagrees with its size");
    type.kind = base.valid() ? Kind::kSequence : Kind::kNumber;
    type.dtype = *dtype;
    if (base.valid()) {
      TDICT_ASSIGN_OR_RETURN(type.memory,
                             Own(H5Tvlen_create(type.memory.get()), kAction));
    }
  } else {
    TDICT_ASSIGN_OR_RETURN(type.memory, Copy(stored));
    type.description = type_class == H5T_REFERENCE
                           ? "HDF5 reference"
                           : "HDF5 data of a type that has no dtype";
    if (type_class == H5T_OPAQUE) ClassifyNumpy(stored, type);
    if (type_class == H5T_COMPOUND) {
      type.kind = Kind::kCompound;
      type.fields = MemberNames(stored);
    }
    if (type_class == H5T_STRING) {
      type.kind = Kind::kText;
      type.variable_length = H5Tis_variable_str(stored) > 0;
      type.padding = H5Tget_strpad(stored);
    }
  }
  type.item_size = static_cast<int64_t>(H5Tget_size(type.memory.get()));
  return type;
}

absl::StatusOr<ElementType> Classify(hid_t stored,
                                     absl::Span<const std::string> fields) {
  if (H5Tget_class(stored) == H5T_ARRAY) {
    Sizes dims(std::max(H5Tget_array_ndims(stored), 0));
    TDICT_RETURN_IF_ERROR(
        Check(H5Tget_array_dims2(stored, dims.data()), kAction));
    TDICT_ASSIGN_OR_RETURN(const Id base, Own(H5Tget_super(stored), kAction));
    TDICT_ASSIGN_OR_RETURN(ElementType type, Classify(base.get(), fields));
    type.dims.insert(type.dims.begin(), dims.begin(), dims.end());
    TDICT_ASSIGN_OR_RETURN(
        type.memory,
        Own(H5Tarray_create2(type.memory.get(),
                             static_cast<unsigned>(dims.size()), dims.data()),
            kAction));
    return type;
  }
  if (fields.empty()) return ClassifyItem(stored);
  const int position = H5Tget_member_index(stored, fields[0].c_str());
  TDICT_RETURN_IF_ERROR(Check(position, kAction));
  TDICT_ASSIGN_OR_RETURN(const Id member,
                         Own(H5Tget_member_type(stored, position), kAction));
  TDICT_ASSIGN_OR_RETURN(ElementType type,
                         Classify(member.get(), fields.subspan(1)));
  TDICT_ASSIGN_OR_RETURN(type.memory, CompoundOf(fields.first(1), type.memory));
  return type;
}

}  // namespace

absl::StatusOr<ElementType> ElementType::Of(
    hid_t stored, absl::Span<const std::string> fields) {
  if (fields.size() > kMaxDepth)
    return DataLoss("a compound type nests more than ", kMaxDepth, " deep");
  TDICT_ASSIGN_OR_RETURN(ElementType type, Classify(stored, fields));
  type.raw =
      type.kind == Kind::kNumber && H5Tequal(stored, type.memory.get()) > 0;
  return type;
}

absl::StatusOr<Id> NumberType(DType dtype) {
  const auto complex = [](DType part) -> absl::StatusOr<Id> {
    TDICT_ASSIGN_OR_RETURN(const Id type, NumberType(part));
    return CompoundOf({"r", "i"}, type);
  };
  switch (Carrier(dtype)) {
    case DType::kBool:
      return BoolType();
    case DType::kUInt16:
      return Copy(H5T_STD_U16LE);
    case DType::kUInt32:
      return Copy(H5T_STD_U32LE);
    case DType::kUInt64:
      return Copy(H5T_STD_U64LE);
    case DType::kInt8:
      return Copy(H5T_STD_I8LE);
    case DType::kInt16:
      return Copy(H5T_STD_I16LE);
    case DType::kInt32:
      return Copy(H5T_STD_I32LE);
    case DType::kInt64:
      return Copy(H5T_STD_I64LE);
    case DType::kFloat16:
      return ShortFloat(5);
    case DType::kBFloat16:
      return ShortFloat(8);
    case DType::kFloat32:
      return Copy(H5T_IEEE_F32LE);
    case DType::kFloat64:
      return Copy(H5T_IEEE_F64LE);
    case DType::kComplex32:
      return complex(DType::kFloat16);
    case DType::kComplex64:
      return complex(DType::kFloat32);
    case DType::kComplex128:
      return complex(DType::kFloat64);
    default:
      return Copy(H5T_STD_U8LE);
  }
}

absl::StatusOr<Id> TextType(size_t size) {
  TDICT_ASSIGN_OR_RETURN(Id type, Copy(H5T_C_S1));
  TDICT_RETURN_IF_ERROR(Check(H5Tset_size(type.get(), size), kAction));
  if (size != H5T_VARIABLE)
    TDICT_RETURN_IF_ERROR(
        Check(H5Tset_strpad(type.get(), H5T_STR_NULLPAD), kAction));
  TDICT_RETURN_IF_ERROR(Check(H5Tset_cset(type.get(), H5T_CSET_UTF8), kAction));
  return type;
}

absl::StatusOr<Id> NumpyType(std::string_view code, size_t size) {
  TDICT_ASSIGN_OR_RETURN(Id type, Own(H5Tcreate(H5T_OPAQUE, size), kAction));
  TDICT_RETURN_IF_ERROR(
      Check(H5Tset_tag(type.get(), absl::StrCat(kNumpyPrefix, code).c_str()),
            kAction));
  return type;
}

}  // namespace tdict::internal::h5
