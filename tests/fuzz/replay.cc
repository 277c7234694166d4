// Stands in for libFuzzer: runs a fuzzer on each file named, and on seeded
// mutations of it.
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "tdict/testing/process.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int argc, char** argv) {
  constexpr int kMutations = 300;
  std::mt19937_64 random(argc);
  for (int i = 1; i < argc; ++i) {
    const std::string seed = tdict::ReadBytes(argv[i]);
    for (int round = 0; round <= (seed.empty() ? 0 : kMutations); ++round) {
      std::vector<uint8_t> input(seed.begin(), seed.end());
      if (round > 0)
        input[random() % input.size()] = static_cast<uint8_t>(
            round % 2 == 0 ? random() : '0' + random() % 10);
      LLVMFuzzerTestOneInput(input.data(), input.size());
    }
  }
  return argc > 1 ? 0 : 1;
}
