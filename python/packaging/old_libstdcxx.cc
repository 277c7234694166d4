// Defines the two functions that GCC 14's code needs, and that the libstdc++ of
// GCC 12 lacks. The wheel then runs on Debian 12 and Ubuntu 22.04.

#include <cstddef>
#include <exception>
#include <string>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming):
// they are libstdc++'s.
template void std::string::_M_replace_cold(char*, size_t, const char*, size_t,
                                           size_t);

extern "C" void __cxa_call_terminate(void* /*exception*/) noexcept {
  std::terminate();
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
