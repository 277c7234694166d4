// The formats that hold a dict, for tests that run over all of them.

#ifndef TDICT_TESTING_FORMATS_H_
#define TDICT_TESTING_FORMATS_H_

#include <array>
#include <ostream>
#include <string_view>

#include "tdict/testing/samples.h"

namespace tdict {

struct FormatCase {
  std::string_view name;
  std::string_view file;
  Abilities abilities;
  bool writable;  // In place.

  friend std::ostream& operator<<(std::ostream& out, const FormatCase& format) {
    return out << format.name;
  }
};

// HDF5 has tests of its own.
inline constexpr std::array<FormatCase, 5> kFormatCases = {{
    {"memmap", "data", {}, true},
    {"consolidated", "data.mmap", {}, true},
    {"tdz", "data.tdz", {}, false},
    {"safetensors",
     "data.safetensors",
     {.complex128 = false, .nested = false},
     true},
    {"npz", "data.npz", {.bfloat16 = false, .nested = false}, false},
}};

}  // namespace tdict

#endif  // TDICT_TESTING_FORMATS_H_
