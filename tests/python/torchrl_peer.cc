// torchrl_peer FROM CAPACITY TO: saves the rows of one TorchRL checkpoint as
// another.
#include <cstdint>

#include "absl/strings/numbers.h"
#include "tdict/serialization/torchrl.h"
#include "tdict/testing/matchers.h"

int main(int argc, char** argv) {
  int64_t capacity = 0;
  if (argc != 4 || !absl::SimpleAtoi(argv[2], &capacity)) return 2;
  tdict::Must(tdict::SaveTorchRlStorage(
      tdict::Must(tdict::OpenTorchRlStorage(argv[1])), capacity, argv[3]));
  return 0;
}
