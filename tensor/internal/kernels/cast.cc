#include "tdict/tensor/internal/kernels/cast.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "tdict/tensor/internal/kernels/small_floats.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace tdict::internal {
namespace {

// A byte of a file may hold any value, which a C++ bool must not.
struct Bool {
  uint8_t byte;
};

template <typename Part>
struct Complex {
  Part real;
  Part imag;
};

template <typename T>
concept IsSmallFloat = requires(T value) { value.ToFloat(); };
template <typename T>
concept IsComplexType = requires(T value) { value.imag; };

// C++ leaves NaN and values out of range undefined. x86 gives the lowest
// integer.
template <typename Integer>
Integer Truncate(double value) {
  constexpr Integer kLowest = std::numeric_limits<Integer>::min();
  constexpr auto kBound = static_cast<double>(kLowest);
  return value >= kBound && value < -kBound ? static_cast<Integer>(value)
                                            : kLowest;
}

template <typename To>
To FloatToInteger(double value) {
  if constexpr (std::is_same_v<To, uint64_t>) {
    if (value >= 0x1p63)
      return value < 0x1p64 ? static_cast<uint64_t>(value) : 0;
  }
  constexpr bool kThrough64 = sizeof(To) == 8 || std::is_same_v<To, uint32_t> ||
                              std::is_same_v<To, uint8_t>;
  return static_cast<To>(
      Truncate<std::conditional_t<kThrough64, int64_t, int32_t>>(value));
}

template <typename To, typename From>
To Convert(From value) {
  if constexpr (std::is_same_v<From, Bool>) {
    return Convert<To>(uint8_t{value.byte != 0});
  } else if constexpr (IsSmallFloat<From>) {
    return Convert<To>(value.ToFloat());
  } else if constexpr (IsComplexType<From> && IsComplexType<To>) {
    return {Convert<decltype(To::real)>(value.real),
            Convert<decltype(To::real)>(value.imag)};
  } else if constexpr (IsComplexType<From> && std::is_same_v<To, Bool>) {
    return {value.real != 0 || value.imag != 0};
  } else if constexpr (IsComplexType<From>) {
    return Convert<To>(value.real);
  } else if constexpr (IsComplexType<To>) {
    return {Convert<decltype(To::real)>(value), {}};
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {value != 0};
  } else if constexpr (IsSmallFloat<To>) {
    return To::From(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> &&
                       std::is_floating_point_v<From>) {
    return FloatToInteger<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <typename To, typename From>
[[gnu::always_inline]] inline void ConvertRun(std::byte* __restrict to,
                                              int64_t to_step,
                                              const std::byte* __restrict from,
                                              int64_t from_step,
                                              int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, from + i * from_step, sizeof(value));
    const To converted = Convert<To>(value);
    std::memcpy(to + i * to_step, &converted, sizeof(converted));
  }
}

template <typename Body>
void WithType(DType dtype, const Body& body) {
  switch (Carrier(dtype)) {
    case DType::kBool:
      return body(Bool{});
    case DType::kUInt16:
      return body(uint16_t{});
    case DType::kUInt32:
      return body(uint32_t{});
    case DType::kUInt64:
      return body(uint64_t{});
    case DType::kInt8:
      return body(int8_t{});
    case DType::kInt16:
      return body(int16_t{});
    case DType::kInt32:
      return body(int32_t{});
    case DType::kInt64:
      return body(int64_t{});
    case DType::kFloat8E4M3FN:
      return body(Float8E4M3FN{});
    case DType::kFloat8E5M2:
      return body(Float8E5M2{});
    case DType::kFloat16:
      return body(Float16Bits{});
    case DType::kBFloat16:
      return body(BFloat16Bits{});
    case DType::kFloat32:
      return body(float{});
    case DType::kFloat64:
      return body(double{});
    case DType::kComplex32:
      return body(Complex<Float16Bits>{});
    case DType::kComplex64:
      return body(Complex<float>{});
    case DType::kComplex128:
      return body(Complex<double>{});
    default:
      return body(uint8_t{});
  }
}

// The type that holds every value of T, and so converts as T itself would.
template <typename T>
using Wide = std::conditional_t<
    IsComplexType<T>, Complex<double>,
    std::conditional_t<
        IsSmallFloat<T> || std::is_floating_point_v<T>, double,
        std::conditional_t<std::is_same_v<T, uint64_t>, uint64_t, int64_t>>>;

template <typename From>
void Narrow(DType dtype, std::byte* to, int64_t to_step, const std::byte* from,
            int64_t count) {
  WithType(dtype, [&]<typename To>(To) {
    ConvertRun<To, From>(to, to_step, from, sizeof(From), count);
  });
}

using DenseCast = void (*)(std::byte*, const std::byte*, int64_t);

#if defined(__x86_64__)
#define TDICT_VECTOR_TARGET __attribute__((target("avx2,f16c")))
bool CanVectorize() {
  // Before version 18, Clang's builtin does not know F16C.
  static const bool supported = [] {
    unsigned features = 0;
    unsigned unused = 0;
    return __builtin_cpu_supports("avx2") &&
           __get_cpuid(1, &unused, &unused, &features, &unused) != 0 &&
           (features & bit_F16C) != 0;
  }();
  return supported;
}
#else
#define TDICT_VECTOR_TARGET
bool CanVectorize() { return true; }
#endif

// With constant steps, the compiler vectorises the loop.
template <typename To, typename From>
TDICT_VECTOR_TARGET void CastDense(std::byte* to, const std::byte* from,
                                   int64_t count) {
  int64_t done = 0;
#if defined(__x86_64__)
  if constexpr (std::is_same_v<To, Float16Bits>) {
    for (; done + 8 <= count; done += 8) {
      const __m256 floats =
          _mm256_loadu_ps(reinterpret_cast<const float*>(from) + done);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + 2 * done),
                       _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    }
  } else if constexpr (std::is_same_v<From, Float16Bits>) {
    for (; done + 8 <= count; done += 8) {
      const __m128i halves =
          _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + 2 * done));
      _mm256_storeu_ps(reinterpret_cast<float*>(to) + done,
                       _mm256_cvtph_ps(halves));
    }
  }
#endif
  ConvertRun<To, From>(to + done * sizeof(To), sizeof(To),
                       from + done * sizeof(From), sizeof(From), count - done);
}

DenseCast FindDenseCast(DType to, DType from) {
  using enum DType;
  struct Known {
    DType to;
    DType from;
    DenseCast cast;
  };
  static constexpr auto kKnown = std::to_array<Known>({
      {kFloat32, kUInt8, CastDense<float, uint8_t>},
      {kFloat32, kBool, CastDense<float, Bool>},
      {kFloat32, kInt16, CastDense<float, int16_t>},
      {kFloat32, kInt32, CastDense<float, int32_t>},
      {kFloat32, kFloat16, CastDense<float, Float16Bits>},
      {kFloat32, kBFloat16, CastDense<float, BFloat16Bits>},
      {kFloat32, kFloat64, CastDense<float, double>},
      {kFloat16, kFloat32, CastDense<Float16Bits, float>},
      {kBFloat16, kFloat32, CastDense<BFloat16Bits, float>},
      {kFloat64, kFloat32, CastDense<double, float>},
      {kInt64, kInt32, CastDense<int64_t, int32_t>},
      {kInt32, kInt64, CastDense<int32_t, int64_t>},
  });
  for (const Known& known : kKnown) {
    if (known.to == to && known.from == from)
      return CanVectorize() ? known.cast : nullptr;
  }
  return nullptr;
}

}  // namespace

void CastRun(DType to_dtype, std::byte* to, int64_t to_step, DType from_dtype,
             const std::byte* from, int64_t from_step, int64_t count) {
  if (count > 1 && to_step == ElementSize(to_dtype) &&
      from_step == ElementSize(from_dtype)) {
    if (const DenseCast cast = FindDenseCast(to_dtype, from_dtype))
      return cast(to, from, count);
  }
  // Other pairs go through a wide type, which spares a loop for each pair.
  constexpr int64_t kBlock = 256;
  alignas(16) std::array<std::byte, kBlock * sizeof(Complex<double>)> block;
  WithType(from_dtype, [&]<typename From>(From) {
    for (int64_t done = 0; done < count; done += kBlock) {
      const int64_t part = std::min(kBlock, count - done);
      ConvertRun<Wide<From>, From>(block.data(), sizeof(Wide<From>),
                                   from + done * from_step, from_step, part);
      Narrow<Wide<From>>(to_dtype, to + done * to_step, to_step, block.data(),
                         part);
    }
  });
}

}  // namespace tdict::internal
