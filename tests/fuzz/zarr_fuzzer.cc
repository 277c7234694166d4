#include <cstddef>
#include <cstdint>

#include "tdict/tests/fuzz/formats.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tdict::fuzz::Zarr({reinterpret_cast<const char*>(data), size});
  return 0;
}
