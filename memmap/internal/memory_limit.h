#ifndef TDICT_MEMMAP_INTERNAL_MEMORY_LIMIT_H_
#define TDICT_MEMMAP_INTERNAL_MEMORY_LIMIT_H_

#include <cstdint>

#include "absl/status/status.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// Refuses more shared memory than the machine or the process's cgroup has. A
// memfd has no quota, so using too much would wake the OOM killer, not fail.
absl::Status CheckFitsInMemory(int64_t size);

}  // namespace tdict::internal

#endif  // TDICT_MEMMAP_INTERNAL_MEMORY_LIMIT_H_
