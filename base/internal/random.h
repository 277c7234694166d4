// Random numbers that a seed fixes on every platform, which those of <random>'s
// distributions and of Abseil are not.
#ifndef TDICT_BASE_INTERNAL_RANDOM_H_
#define TDICT_BASE_INTERNAL_RANDOM_H_

#include <algorithm>
#include <bit>
#include <cstdint>

#include "absl/numeric/int128.h"

namespace tdict::internal {

// The finaliser of SplitMix64: each bit of the result depends on all of `x`.
constexpr uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// What SplitMix64 adds to its state at each step: 2^64 over the golden ratio.
inline constexpr uint64_t kGoldenStep = 0x9e3779b97f4a7c15;

// The first number of the SplitMix64 stream whose state is `seed`.
constexpr uint64_t SplitMix(uint64_t seed) { return Mix(seed + kGoldenStep); }

// Neighbouring seeds give unrelated streams.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(Mix(seed)) {}

  uint64_t Next() { return Mix(state_ += kGoldenStep); }
  // From 0 up to but not including `limit`, which is positive.
  int64_t Below(int64_t limit) {
    return static_cast<int64_t>(absl::Uint128High64(
        absl::uint128(Next()) * static_cast<uint64_t>(limit)));
  }
  // From 0 up to but not including 1.
  double Fraction() { return static_cast<double>(Next() >> 11) * 0x1p-53; }

 private:
  uint64_t state_;
};

// A shuffle of 0 to size - 1 that stores nothing, so that any position of it
// costs the same: a Feistel network, applied until its result is in range.
class Permutation {
 public:
  Permutation(int64_t size, uint64_t seed)
      : size_(size),
        key_(Random(seed).Next()),
        // Halves of very few bits give too few of the possible orders.
        bits_(std::max<int>(std::bit_width(size_ - 1), 6)) {}

  int64_t operator()(int64_t position) const {
    auto x = static_cast<uint64_t>(position);
    do {
      x = Scramble(x);
    } while (x >= size_);
    return static_cast<int64_t>(x);
  }

 private:
  uint64_t Scramble(uint64_t x) const {
    const int low_bits = bits_ / 2;
    const uint64_t low_mask = (uint64_t{1} << low_bits) - 1;
    const uint64_t high_mask = (uint64_t{1} << (bits_ - low_bits)) - 1;
    uint64_t low = x & low_mask;
    uint64_t high = x >> low_bits;
    for (uint64_t round = 0; round < 6; round += 2) {
      high = (high + Mix(key_ ^ (low << 3 | round))) & high_mask;
      low = (low + Mix(key_ ^ (high << 3 | (round + 1)))) & low_mask;
    }
    return high << low_bits | low;
  }

  uint64_t size_;
  uint64_t key_;
  int bits_;
};

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_RANDOM_H_
