// Keeps freed blocks of device or pinned memory, since the driver takes far
// longer to allocate one than to copy a batch, and stalls the device to free
// it.

#ifndef TDICT_CUDA_INTERNAL_BLOCK_POOL_H_
#define TDICT_CUDA_INTERNAL_BLOCK_POOL_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/cuda/internal/context.h"

namespace tdict::internal {

struct CudaBlock {
  // In the host's address space, if the block is pinned.
  std::byte* data() const { return std::bit_cast<std::byte*>(address); }

  cu::Address address = 0;
  int64_t size = 0;
  // The work that may still use it.
  std::vector<CudaEvent> uses;
};

// Thread-safe.
class BlockPool {
 public:
  enum class Kind : uint8_t { kDevice, kPinned };

  BlockPool(std::shared_ptr<const CudaContext> context, Kind kind)
      : context_(std::move(context)), kind_(kind) {}
  ~BlockPool() { Trim(0); }

  // At least `size` bytes. A pinned block is idle. A device block may have
  // `uses`, which the stream that writes it must wait for.
  absl::StatusOr<CudaBlock> Take(int64_t size);

  // Past the pool's limit, waits for the oldest blocks and frees them.
  void Give(CudaBlock block);

  // Frees blocks until at most `bytes` are kept.
  void Trim(int64_t bytes);

 private:
  absl::StatusOr<CudaBlock> Allocate(int64_t size) const;

  const std::shared_ptr<const CudaContext> context_;
  const Kind kind_;
  std::mutex mutex_;
  // The oldest first.
  std::deque<CudaBlock> kept_;
  int64_t kept_bytes_ = 0;
};

// What a cuda::Device is a handle to.
struct CudaDevice {
  explicit CudaDevice(std::shared_ptr<const CudaContext> its_context)
      : context(std::move(its_context)) {}

  const std::shared_ptr<const CudaContext> context;
  BlockPool device_blocks{context, BlockPool::Kind::kDevice};
  BlockPool pinned_blocks{context, BlockPool::Kind::kPinned};
};

}  // namespace tdict::internal

#endif  // TDICT_CUDA_INTERNAL_BLOCK_POOL_H_
