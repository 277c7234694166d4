#ifndef TDICT_TENSOR_DTYPE_H_
#define TDICT_TENSOR_DTYPE_H_

#include <array>
#include <bit>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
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
  // Quantized types act as the integers that carry them, and have no scale.
  kQInt8,
  kQUInt8,
  kQInt32,
  kQUInt4x2,
  kQUInt2x4,
};

// Every dtype, in the order above.
absl::Span<const DType> AllDTypes();

// The integer type of a quantized dtype. Any other is its own carrier.
constexpr DType Carrier(DType dtype) {
  if (dtype < DType::kQInt8) return dtype;
  if (dtype == DType::kQInt8) return DType::kInt8;
  return dtype == DType::kQInt32 ? DType::kInt32 : DType::kUInt8;
}

constexpr int64_t ElementSize(DType dtype) {
  constexpr std::array<uint8_t, 23> kSizes = {
      1, 1, 2, 4, 8, 1, 2, 4, 8, 1, 1, 2, 2, 4, 8, 4, 8, 16, 1, 1, 4, 1, 1};
  return kSizes[static_cast<size_t>(dtype)];
}

constexpr bool IsFloating(DType dtype) {
  return dtype >= DType::kFloat8E4M3FN && dtype <= DType::kFloat64;
}
constexpr bool IsComplex(DType dtype) {
  return dtype >= DType::kComplex32 && dtype <= DType::kComplex128;
}
constexpr bool IsInteger(DType dtype) {
  return Carrier(dtype) >= DType::kUInt8 && Carrier(dtype) <= DType::kInt64;
}

// What the address of an element must be a multiple of.
constexpr int64_t ElementAlignment(DType dtype) {
  return ElementSize(dtype) / (IsComplex(dtype) ? 2 : 1);
}

// PyTorch's name without "torch.", such as "float32".
std::string_view DTypeName(DType dtype);

// Accepts the name with or without "torch.".
absl::StatusOr<DType> ParseDType(std::string_view name);

// PyTorch's legacy storage class, such as "FloatStorage". Seventeen dtypes have
// one.
absl::StatusOr<std::string_view> LegacyStorageName(DType dtype);
absl::StatusOr<DType> ParseLegacyStorageName(std::string_view name);

template <typename Sink>
void AbslStringify(Sink& sink, DType dtype) {
  sink.Append(DTypeName(dtype));
}

// The dtype of a C++ type.
template <typename T>
consteval DType DTypeOf() {
  using U = std::remove_const_t<T>;
  if constexpr (std::is_same_v<U, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_integral_v<U>) {
    const DType narrowest = std::is_signed_v<U> ? DType::kInt8 : DType::kUInt8;
    return static_cast<DType>(static_cast<int>(narrowest) +
                              std::countr_zero(sizeof(U)));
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
