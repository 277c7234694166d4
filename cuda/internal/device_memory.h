// One buffer on a device, and the order of the work on it.

#ifndef TDICT_CUDA_INTERNAL_DEVICE_MEMORY_H_
#define TDICT_CUDA_INTERNAL_DEVICE_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/cuda/internal/block_pool.h"
#include "tdict/cuda/internal/context.h"
#include "tdict/tensor/storage.h"

namespace tdict::internal {

// The invariant is that all work on the buffer is queued on one of the streams
// that this has been told of. So an event on each of them covers it all, and
// the buffer is reused or freed only after those. Thread-safe.
class DeviceMemory {
 public:
  using Device = std::shared_ptr<CudaDevice>;

  // At least `size` bytes, which work on `stream` may write.
  static absl::StatusOr<std::shared_ptr<DeviceMemory>> Allocate(
      const Device& device, int64_t size, CUstream_st* stream, bool shareable);

  // Maps the buffer of another process, given its descriptor() and size().
  static absl::StatusOr<std::shared_ptr<DeviceMemory>> Import(
      const Device& device, Fd descriptor, int64_t size, CUstream_st* stream);

  // A storage that holds `memory`, and whose address the host must not touch.
  static Storage AsStorage(const std::shared_ptr<DeviceMemory>& memory);

  DeviceMemory(Device device, CUstream_st* stream)
      : device_(std::move(device)), streams_{stream} {}
  ~DeviceMemory();

  const Device& device() const { return device_; }
  int64_t size() const { return block_.size; }
  // The host must not touch them.
  absl::Span<std::byte> bytes() const {
    return {block_.data(), static_cast<size_t>(size())};
  }
  // Negative unless it is shareable.
  int descriptor() const { return descriptor_.get(); }

  // Runs `queue` with the buffer's own stream, which first waits for the work
  // that the other streams have so far. Later users wait for what it queues.
  absl::Status Use(absl::FunctionRef<absl::Status(CUstream_st*)> queue);

  // Makes `stream` wait for the work of the buffer's own so far, and lets it
  // have work on the buffer.
  absl::Status Share(CUstream_st* stream);

  // Makes `stream` the buffer's own, after the last Use() and not after what
  // the old one has queued since. There must have been no other work on the
  // buffer.
  absl::Status HandOver(CUstream_st* stream);

  // Waits on the host for all the work so far.
  absl::Status Synchronize();

 private:
  absl::Status Map(cu::Allocation allocation);
  // An event for each stream from position `first` on.
  absl::StatusOr<std::vector<CudaEvent>> Mark(size_t first) const;

  const Device device_;
  CudaBlock block_;
  // Of a shareable buffer, which does not come from the pool.
  Fd descriptor_;
  bool is_mapped_ = false;

  std::mutex mutex_;
  // Its own comes first.
  std::vector<CUstream_st*> streams_;
  std::optional<CudaEvent> last_use_;
};

}  // namespace tdict::internal

#endif  // TDICT_CUDA_INTERNAL_DEVICE_MEMORY_H_
