#ifndef TDICT_TENSOR_SCALAR_H_
#define TDICT_TENSOR_SCALAR_H_

#include <array>
#include <complex>
#include <cstddef>
#include <string>
#include <type_traits>

#include "absl/status/status.h"
#include "tdict/tensor/dtype.h"

namespace tdict {

// One element of any dtype, held without loss.
class Scalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a number is a Scalar.
  template <typename T>
    requires std::is_arithmetic_v<T>
  Scalar(T value) : Scalar(DTypeOf<T>(), &value) {}
  Scalar(std::complex<float> value) : Scalar(DType::kComplex64, &value) {}
  Scalar(std::complex<double> value) : Scalar(DType::kComplex128, &value) {}
  // NOLINTEND(google-explicit-constructor)

  // Reads one element from memory.
  Scalar(DType dtype, const void* element);

  DType dtype() const { return dtype_; }

  // Converts as Tensor::To does.
  template <typename T>
  T As() const {
    T value{};
    Store(DTypeOf<T>(), &value);
    return value;
  }

  // Writes one element to memory, converted likewise.
  void Store(DType dtype, void* element) const;

  // An error if `dtype` cannot hold this value but for rounding: 300 in uint8,
  // NaN in int32, 1e10 in float16, or an imaginary part in a real type.
  absl::Status CheckFits(DType dtype) const;

  // The shortest text that reads back as the same value.
  std::string ToString() const;

  // Compares values, whatever the dtypes.
  friend bool operator==(const Scalar& a, const Scalar& b);

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Scalar& scalar) {
    sink.Append(scalar.ToString());
  }

 private:
  alignas(8) std::array<std::byte, 16> bytes_{};
  DType dtype_;
};

}  // namespace tdict

#endif  // TDICT_TENSOR_SCALAR_H_
