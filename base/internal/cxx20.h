// Whatever needs C++20 reaches this header first, so that a host with an older
// standard learns why, whichever file its build starts with.

#ifndef TDICT_BASE_INTERNAL_CXX20_H_
#define TDICT_BASE_INTERNAL_CXX20_H_

#if __cplusplus < 202002L
#error "tdict needs C++20: add `build --cxxopt=-std=c++20` to your .bazelrc"
// A missing header stops the compiler, which would go on to bury that message.
#include <tdict_needs_cxx20>
#endif

#endif  // TDICT_BASE_INTERNAL_CXX20_H_
