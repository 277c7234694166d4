// Floats of 8 and 16 bits, rounded to nearest even as PyTorch rounds them.

#ifndef TDICT_TENSOR_INTERNAL_KERNELS_SMALL_FLOATS_H_
#define TDICT_TENSOR_INTERNAL_KERNELS_SMALL_FLOATS_H_

#include <algorithm>
#include <bit>
#include <cstdint>

namespace tdict::internal {

// kHasInfinity is false for float8_e4m3fn, whose top exponent holds ordinary
// numbers and one NaN.
template <typename Bits, int kExponentBits, bool kHasInfinity = true>
struct SmallFloat {
  static constexpr int kSignShift = 8 * sizeof(Bits) - 1;
  static constexpr int kMantissaBits = kSignShift - kExponentBits;
  static constexpr int kDroppedBits = 23 - kMantissaBits;
  static constexpr uint32_t kBias = (1U << (kExponentBits - 1)) - 1;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  static constexpr uint32_t kNan = (1U << kSignShift) - 1;
  // The first pattern that is not a finite number.
  static constexpr uint32_t kOverflow =
      kHasInfinity ? kNan >> kMantissaBits << kMantissaBits : kNan;
  static constexpr uint32_t kFloatInfinity = 0x7f800000;
  // A float whose last place is worth one subnormal step of this type.
  static constexpr uint32_t kSubnormalGrid =
      kRebias + ((kDroppedBits + 1U) << 23);

  static SmallFloat From(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = all & 0x7fffffff;
    uint32_t result = kNan;
    if (kRebias != 0 && magnitude < kRebias + (1U << 23)) {
      // The addition rounds to the grid, and leaves the count of steps.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) +
                                       std::bit_cast<float>(kSubnormalGrid)) -
               kSubnormalGrid;
    } else if (magnitude <= kFloatInfinity) {
      const uint32_t round =
          (1U << (kDroppedBits - 1)) - 1 + (magnitude >> kDroppedBits & 1);
      result =
          std::min((magnitude - kRebias + round) >> kDroppedBits, kOverflow);
    }
    return {static_cast<Bits>(result | (all >> 31 << kSignShift))};
  }

  float ToFloat() const {
    const uint32_t magnitude = bits & kNan;
    uint32_t result = (magnitude << kDroppedBits) + kRebias;
    if (kRebias != 0 && magnitude >= kOverflow) {
      result |= kFloatInfinity;
    } else if (kRebias != 0 && magnitude < (1U << kMantissaBits)) {
      result = std::bit_cast<uint32_t>(
          std::bit_cast<float>(kSubnormalGrid + magnitude) -
          std::bit_cast<float>(kSubnormalGrid));
    }
    return std::bit_cast<float>(result | (uint32_t{bits} >> kSignShift << 31));
  }

  Bits bits;
};

using Float16Bits = SmallFloat<uint16_t, 5>;
using BFloat16Bits = SmallFloat<uint16_t, 8>;
using Float8E5M2 = SmallFloat<uint8_t, 5>;
using Float8E4M3FN = SmallFloat<uint8_t, 4, false>;

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_KERNELS_SMALL_FLOATS_H_
