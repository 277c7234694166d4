#include "tdict/tensor/scalar.h"

#include <array>
#include <complex>
#include <cstdint>
#include <limits>

#include "gtest/gtest.h"

namespace tdict {
namespace {

TEST(Scalar, HoldsTheWidestValuesWithoutLoss) {
  constexpr uint64_t kLargest = std::numeric_limits<uint64_t>::max();
  EXPECT_EQ(Scalar(kLargest).As<uint64_t>(), kLargest);
  const std::complex<double> number(0.1, -1e300);
  EXPECT_EQ(Scalar(number).As<std::complex<double>>(), number);
}

TEST(Scalar, StoreConvertsAndWritesOneElementOnly) {
  std::array<uint16_t, 2> bits = {7, 7};
  Scalar(1).Store(DType::kFloat16, bits.data());
  EXPECT_EQ(bits[0], 0x3c00);  // IEEE 754's binary16 for 1.
  EXPECT_EQ(bits[1], 7);
  EXPECT_EQ(Scalar(DType::kFloat16, bits.data()).As<double>(), 1.0);
}

}  // namespace
}  // namespace tdict
