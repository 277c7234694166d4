// Converts elements between dtypes as PyTorch does on x86-64.

#ifndef TDICT_TENSOR_INTERNAL_KERNELS_CAST_H_
#define TDICT_TENSOR_INTERNAL_KERNELS_CAST_H_

#include <complex>
#include <cstddef>
#include <cstdint>

#include "tdict/tensor/dtype.h"

namespace tdict::internal {

// Converts `count` elements. Steps count bytes, and the two sides must not
// overlap.
void CastRun(DType to_dtype, std::byte* to, int64_t to_step, DType from_dtype,
             const std::byte* from, int64_t from_step, int64_t count);

// Which of int64, uint64, float64 and complex128 holds every value of `dtype`.
constexpr DType Widest(DType dtype) {
  if (IsComplex(dtype)) return DType::kComplex128;
  if (IsFloating(dtype)) return DType::kFloat64;
  return dtype == DType::kUInt64 ? DType::kUInt64 : DType::kInt64;
}

// Calls `body` with a value of the C++ type of Widest(dtype).
template <typename Body>
auto WithWidest(DType dtype, const Body& body) {
  if (IsComplex(dtype)) return body(std::complex<double>{});
  if (IsFloating(dtype)) return body(double{});
  if (dtype == DType::kUInt64) return body(uint64_t{});
  return body(int64_t{});
}

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_KERNELS_CAST_H_
