// Copies between any host memory and a device, through two pinned blocks. The
// host works on one while the device copies the other.

#ifndef TDICT_CUDA_INTERNAL_STAGING_H_
#define TDICT_CUDA_INTERNAL_STAGING_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/cuda/internal/block_pool.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/internal/tree/array.h"

namespace tdict::internal {

// Leaves start at multiples of this on a device, as the driver's own buffers
// do.
inline constexpr int64_t kDeviceAlignment = 256;

// Two arrays of one dtype and shape. `device` has any strides, over a storage
// from DeviceMemory.
struct StagedTransfer {
  Tensor device;
  Array host;
};

// Reads all the host arrays now, and queues their copies on `stream`. With
// `is_fresh`, the bytes between neighboring device tensors may be overwritten,
// which lets one copy serve all of a block.
absl::Status Upload(CudaDevice& device, CUstream_st* stream,
                    absl::Span<const StagedTransfer> transfers, bool is_fresh);

// Fills the host arrays, which are writable tensors, and waits for that.
absl::Status Download(CudaDevice& device, CUstream_st* stream,
                      absl::Span<const StagedTransfer> transfers);

}  // namespace tdict::internal

#endif  // TDICT_CUDA_INTERNAL_STAGING_H_
