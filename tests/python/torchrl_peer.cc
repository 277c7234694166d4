// Saves rows as a checkpoint of TorchRL.
//
//   torchrl_peer FROM CAPACITY TO               FROM is another checkpoint
//   torchrl_peer FROM CAPACITY TO storage NDIM  FROM is a memmap directory
//   torchrl_peer FROM CAPACITY TO buffer NDIM   the same, with the writer
#include <cstdint>
#include <string_view>

#include "absl/strings/numbers.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/torchrl.h"
#include "tdict/testing/matchers.h"

int main(int argc, char** argv) {
  int64_t capacity = 0;
  if (argc < 4 || !absl::SimpleAtoi(argv[2], &capacity)) return 2;
  if (argc == 4) {
    tdict::Must(tdict::SaveTorchRlStorage(
        tdict::Must(tdict::OpenTorchRlStorage(argv[1])), capacity, argv[3]));
    return 0;
  }
  int ndim = 0;
  if (argc != 6 || !absl::SimpleAtoi(argv[5], &ndim)) return 2;
  const std::string_view layout = argv[4];
  const tdict::TensorDict rows = tdict::Must(tdict::OpenDirectory(argv[1]));
  if (layout == "storage") {
    tdict::Must(tdict::SaveTorchRlStorage(rows, capacity, argv[3], {}, ndim));
  } else if (layout == "buffer") {
    tdict::Must(tdict::SaveTorchRlBuffer(rows, capacity, argv[3], {}, ndim));
  } else {
    return 2;
  }
  return 0;
}
