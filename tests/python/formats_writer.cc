// formats_writer PATH SEED ABILITIES saves a random dict. ABILITIES has a
// letter for each that is allowed: bfloat16, complex128, values, nested, lazy
// stacks, and deflate.
#include <cstdint>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "tdict/io/io.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/samples.h"

int main(int argc, char** argv) {
  uint64_t seed = 0;
  if (argc != 4 || !absl::SimpleAtoi(argv[2], &seed)) return 2;
  const auto has = [&](char letter) {
    return absl::StrContains(argv[3], letter);
  };
  const tdict::TensorDict dict =
      tdict::RandomDict(seed, {.bfloat16 = has('b'),
                               .complex128 = has('c'),
                               .values = has('v'),
                               .nested = has('n'),
                               .lazy_stacks = has('l')});
  tdict::Must(
      tdict::Save(dict, argv[1],
                  {.sync = false,
                   .compression = has('d') ? tdict::Compression::kDeflate
                                           : tdict::Compression::kNone}));
  return 0;
}
