// What a test can ask of the stand-in for libcuda.

#ifndef TDICT_TESTING_CUDA_CONTROLS_H_
#define TDICT_TESTING_CUDA_CONTROLS_H_

#include <cstdint>

#include "tdict/base/internal/cxx20.h"

namespace tdict::stand_in {

// The symbol kControlsSymbol of the library is one of these. Change it only
// while no other thread uses CUDA.
struct Controls {
  // The call that brings this to 0 fails. Calls that give something back, and
  // those that set the current context, do not count.
  int64_t fail_countdown = 0;
  // If set, every call of this function fails.
  const char* failing = nullptr;
  // Whether cuStreamWaitEvent does nothing, as if the call had been left out.
  bool skips_waits = false;
  int64_t device_bytes_left = int64_t{1} << 40;
  // The last byte of the device's UUID.
  char identity = 0;

  // The copies that have been queued.
  int64_t copies = 0;
  // The allocations, mappings, streams, events and contexts that exist.
  int64_t live = 0;
};

inline constexpr const char* kControlsSymbol = "tdict_stand_in_controls";

}  // namespace tdict::stand_in

#endif  // TDICT_TESTING_CUDA_CONTROLS_H_
