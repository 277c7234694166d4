#include "tdict/tensor/scalar.h"

#include <array>
#include <charconv>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/kernels/cast.h"

namespace tdict {
namespace {

// Holds every real value of every dtype exactly.
long double RealPart(const Scalar& scalar) {
  if (scalar.dtype() == DType::kUInt64) return scalar.As<uint64_t>();
  if (IsInteger(scalar.dtype())) return scalar.As<int64_t>();
  return scalar.As<double>();
}

double ImaginaryPart(const Scalar& scalar) {
  return scalar.As<std::complex<double>>().imag();
}

// Overflow gives an infinity, or NaN in a type that has none.
bool OnlyRounded(long double value, long double stored) {
  return std::isinf(value) == std::isinf(stored) &&
         std::isnan(value) == std::isnan(stored);
}

std::string FloatToString(double value, bool single) {
  if (std::isnan(value)) return "nan";
  std::array<char, 32> text{};
  char* const end = text.data() + text.size();
  const auto result =
      single ? std::to_chars(text.data(), end, static_cast<float>(value))
             : std::to_chars(text.data(), end, value);
  return {text.data(), result.ptr};
}

}  // namespace

Scalar::Scalar(DType dtype, const void* element) : dtype_(dtype) {
  std::memcpy(bytes_.data(), element, ElementSize(dtype));
}

void Scalar::Store(DType dtype, void* element) const {
  internal::CastRun(dtype, static_cast<std::byte*>(element), 0, dtype_,
                    bytes_.data(), 0, 1);
}

absl::Status Scalar::CheckFits(DType dtype) const {
  if (dtype == DType::kBool) return absl::OkStatus();
  Scalar stored = *this;
  stored.dtype_ = dtype;
  Store(dtype, stored.bytes_.data());
  const long double real = RealPart(*this);
  const bool real_fits = IsInteger(dtype) ? std::trunc(real) == RealPart(stored)
                                          : OnlyRounded(real, RealPart(stored));
  const double imaginary = ImaginaryPart(*this);
  const bool imaginary_fits =
      IsComplex(dtype) ? OnlyRounded(imaginary, ImaginaryPart(stored))
                       : imaginary == 0;
  if (real_fits && imaginary_fits) return absl::OkStatus();
  return internal::OutOfRange(dtype, " cannot hold ", ToString());
}

std::string Scalar::ToString() const {
  if (dtype_ == DType::kBool) return As<bool>() ? "true" : "false";
  if (dtype_ == DType::kUInt64) return absl::StrCat(As<uint64_t>());
  if (IsInteger(dtype_)) return absl::StrCat(As<int64_t>());
  const bool single = ElementAlignment(dtype_) <= 4;
  std::string real = FloatToString(As<double>(), single);
  if (!IsComplex(dtype_)) return real;
  const std::string imaginary = FloatToString(ImaginaryPart(*this), single);
  return absl::StrCat(real, imaginary.starts_with('-') ? "" : "+", imaginary,
                      "j");
}

bool operator==(const Scalar& a, const Scalar& b) {
  return RealPart(a) == RealPart(b) && ImaginaryPart(a) == ImaginaryPart(b);
}

}  // namespace tdict
