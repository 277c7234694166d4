#ifndef TDICT_TENSOR_SCALAR_H_
#define TDICT_TENSOR_SCALAR_H_

#include <array>
#include <complex>
#include <concepts>
#include <cstddef>
#include <iosfwd>
#include <string>
#include <type_traits>

#include "absl/status/status.h"
#include "tdict/tensor/dtype.h"

namespace tdict {

// One element of any dtype, held without loss. C++ numbers convert to it
// implicitly.
class Scalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a number is a Scalar.
  template <typename T>
    requires std::is_arithmetic_v<T> || std::same_as<T, Float16> ||
             std::same_as<T, BFloat16>
  Scalar(T value) : Scalar(DTypeOf<T>(), &value) {}
  Scalar(std::complex<float> value) : Scalar(DType::kComplex64, &value) {}
  Scalar(std::complex<double> value) : Scalar(DType::kComplex128, &value) {}
  // NOLINTEND(google-explicit-constructor)

  // Copies one element of `dtype` from the address `element`.
  Scalar(DType dtype, const void* element);

  DType dtype() const { return dtype_; }

  // The value converted to T, by the rules of Tensor::To(). Does not check that
  // it fits.
  template <typename T>
  T As() const {
    T value{};
    Store(DTypeOf<T>(), &value);
    return value;
  }

  // Writes the value to the address `element` as one element of `dtype`,
  // converted by the rules of Tensor::To(). Does not check that it fits.
  void Store(DType dtype, void* element) const;

  // Returns OutOfRange if converting to `dtype` would do more than round the
  // value or drop its fraction: for example 300 in uint8, NaN in int32, 1e10 in
  // float16, or an imaginary part in a real type. Any value fits bool.
  absl::Status CheckFits(DType dtype) const;

  // The shortest text that reads back as the same value.
  std::string ToString() const;

  // Whether the values are numerically equal, whatever their dtypes.
  friend bool operator==(const Scalar& a, const Scalar& b);

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Scalar& scalar) {
    sink.Append(scalar.ToString());
  }

  // Prints ToString().
  template <typename Traits>
  friend std::basic_ostream<char, Traits>& operator<<(
      std::basic_ostream<char, Traits>& out, const Scalar& scalar) {
    return out << scalar.ToString();
  }

 private:
  alignas(8) std::array<std::byte, 16> bytes_{};
  DType dtype_;
};

}  // namespace tdict

#endif  // TDICT_TENSOR_SCALAR_H_
