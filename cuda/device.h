// NVIDIA GPUs, and host memory that is pinned for them. The driver is loaded
// when it is first needed, so nothing links CUDA. See docs/cuda.md.
//
// An error of the driver names its function and CUDA's code. It is
// ResourceExhausted for a lack of memory, and otherwise Internal. In a process
// that was forked after CUDA was first used, calls return Unavailable.

#ifndef TDICT_CUDA_DEVICE_H_
#define TDICT_CUDA_DEVICE_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "tdict/tensor/storage.h"

struct CUstream_st;  // NOLINT(readability-identifier-naming): it is CUDA's.

namespace tdict {
namespace internal {
struct CudaDevice;
struct DeviceAccess;
}  // namespace internal

namespace cuda {

// A cudaStream_t or CUstream of the device's primary context, except
// cudaStreamPerThread, which differs between threads. Null is the
// legacy default stream.
using Stream = CUstream_st*;

// A GPU, through the primary context that torch and the CUDA runtime also use.
// It keeps up to 512 MiB each of freed device and pinned memory for reuse,
// until its last handle and all that was made with it are gone. Thread-safe.
class Device {
 public:
  // Its number among the visible devices.
  int ordinal() const;

 private:
  friend struct internal::DeviceAccess;

  explicit Device(std::shared_ptr<internal::CudaDevice> state)
      : state_(std::move(state)) {}

  std::shared_ptr<internal::CudaDevice> state_;
};

// Returns Unavailable, and says why, if there is no driver or no such device.
// Opening is slow, so keep the result.
absl::StatusOr<Device> OpenDevice(int ordinal = 0);

// `size` uninitialized bytes of pinned host memory, which a device can read
// without the help of the CPU. ConsolidateInto() puts a dict in them.
absl::StatusOr<Storage> PinnedStorage(const Device& device, int64_t size);

// Keeps a storage alive and pinned. Dropping the last copy waits for the copies
// to a device that read the storage, and unpins it.
using Pinning = std::shared_ptr<const void>;

// Pins a writable storage on the heap or in shared memory. Returns
// InvalidArgument for a mapped file, which ToDevice() copies without that.
absl::StatusOr<Pinning> Pin(const Device& device, const Storage& storage);

// Whether PinnedStorage() or Pin() has pinned all the bytes of `storage`.
// Memory that another library pinned does not count. Never loads the driver.
bool IsPinned(const Storage& storage);

}  // namespace cuda
}  // namespace tdict

#endif  // TDICT_CUDA_DEVICE_H_
