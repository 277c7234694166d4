#ifndef TDICT_TENSOR_DTYPE_H_
#define TDICT_TENSOR_DTYPE_H_

#include <array>
#include <bit>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/kernels/small_floats.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {

// The type of a tensor's elements. Elements are stored little-endian.
enum class DType : uint8_t {
  kBool,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat8E4M3FN,
  kFloat8E5M2,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex32,
  kComplex64,
  kComplex128,
  // The quantized dtypes, from here on, behave as the integer types that store
  // them (see Carrier()). No scale or zero point is kept.
  kQInt8,
  kQUInt8,
  kQInt32,
  kQUInt4x2,
  kQUInt2x4,
};

// Every dtype, in the order of the enum.
absl::Span<const DType> AllDTypes();

// The integer dtype that stores a quantized dtype, such as kInt8 for kQInt8.
// Returns any other dtype unchanged.
constexpr DType Carrier(DType dtype) {
  if (dtype < DType::kQInt8) return dtype;
  if (dtype == DType::kQInt8) return DType::kInt8;
  return dtype == DType::kQInt32 ? DType::kInt32 : DType::kUInt8;
}

// The size of one element, in bytes.
constexpr int64_t ElementSize(DType dtype) {
  constexpr std::array<uint8_t, 23> kSizes = {
      1, 1, 2, 4, 8, 1, 2, 4, 8, 1, 1, 2, 2, 4, 8, 4, 8, 16, 1, 1, 4, 1, 1};
  return kSizes[static_cast<size_t>(dtype)];
}

// Whether `dtype` is a real floating-point type. Complex types are not.
constexpr bool IsFloating(DType dtype) {
  return dtype >= DType::kFloat8E4M3FN && dtype <= DType::kFloat64;
}

// Whether `dtype` is complex32, complex64 or complex128.
constexpr bool IsComplex(DType dtype) {
  return dtype >= DType::kComplex32 && dtype <= DType::kComplex128;
}

// Whether `dtype` is an integer or quantized type. Bool is not.
constexpr bool IsInteger(DType dtype) {
  return Carrier(dtype) >= DType::kUInt8 && Carrier(dtype) <= DType::kInt64;
}

// The alignment that an element needs, in bytes.
constexpr int64_t ElementAlignment(DType dtype) {
  return ElementSize(dtype) / (IsComplex(dtype) ? 2 : 1);
}

// PyTorch's name for `dtype` without the "torch." prefix, such as "float32".
std::string_view DTypeName(DType dtype);

// The dtype with a name such as "float32" or "torch.float32". Returns
// InvalidArgument for an unknown name.
absl::StatusOr<DType> ParseDType(std::string_view name);

// The name of PyTorch's legacy storage class for `dtype`, such as
// "FloatStorage". Seventeen dtypes have one; returns NotFound for the others.
absl::StatusOr<std::string_view> LegacyStorageName(DType dtype);

// The dtype of a legacy storage class such as "FloatStorage" or
// "torch.FloatStorage". Returns InvalidArgument for an unknown name.
absl::StatusOr<DType> ParseLegacyStorageName(std::string_view name);

template <typename Sink>
void AbslStringify(Sink& sink, DType dtype) {
  sink.Append(DTypeName(dtype));
}

// Prints DTypeName(dtype). It is a template so that a program's own operator is
// preferred.
template <typename Traits>
std::basic_ostream<char, Traits>& operator<<(
    std::basic_ostream<char, Traits>& out, DType dtype) {
  return out << DTypeName(dtype);
}

// An element of a float16 tensor, for AsSpan() and the like. It converts to and
// from float, and has no arithmetic of its own.
class Float16 {
 public:
  Float16() = default;

  // NOLINTBEGIN(google-explicit-constructor): it is used as a float is.
  // Rounds to the nearest value, and to an even one on a tie, as PyTorch does.
  Float16(float value) : bits_(internal::Float16Bits::From(value)) {}
  operator float() const { return bits_.ToFloat(); }
  // NOLINTEND(google-explicit-constructor)

 private:
  internal::Float16Bits bits_;
};

// An element of a bfloat16 tensor, for AsSpan() and the like. It converts to
// and from float, and has no arithmetic of its own.
class BFloat16 {
 public:
  BFloat16() = default;

  // NOLINTBEGIN(google-explicit-constructor): it is used as a float is.
  // Rounds to the nearest value, and to an even one on a tie, as PyTorch does.
  BFloat16(float value) : bits_(internal::BFloat16Bits::From(value)) {}
  operator float() const { return bits_.ToFloat(); }
  // NOLINTEND(google-explicit-constructor)

 private:
  internal::BFloat16Bits bits_;
};

// The dtype of the C++ type T: bool, an integer type, Float16, BFloat16, float,
// double, or a std::complex of float or double.
template <typename T>
consteval DType DTypeOf() {
  using U = std::remove_const_t<T>;
  if constexpr (std::is_same_v<U, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_integral_v<U>) {
    const DType narrowest = std::is_signed_v<U> ? DType::kInt8 : DType::kUInt8;
    return static_cast<DType>(static_cast<int>(narrowest) +
                              std::countr_zero(sizeof(U)));
  } else if constexpr (std::is_same_v<U, Float16>) {
    return DType::kFloat16;
  } else if constexpr (std::is_same_v<U, BFloat16>) {
    return DType::kBFloat16;
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<U, double>) {
    return DType::kFloat64;
  } else if constexpr (std::is_same_v<U, std::complex<float>>) {
    return DType::kComplex64;
  } else {
    static_assert(std::is_same_v<U, std::complex<double>>,
                  "no dtype holds this type");
    return DType::kComplex128;
  }
}

static_assert(std::endian::native == std::endian::little,
              "tdict maps little-endian files in place");

}  // namespace tdict

#endif  // TDICT_TENSOR_DTYPE_H_
