// What the loader and the replay buffer share.

#ifndef TDICT_PARALLEL_INTERNAL_SAMPLING_H_
#define TDICT_PARALLEL_INTERNAL_SAMPLING_H_

#include <cstdint>

#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// The most rows of one sample or batch.
inline constexpr int64_t kMaxSampledRows = int64_t{1} << 26;

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_SAMPLING_H_
