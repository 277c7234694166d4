#include "tdict/cuda/internal/block_pool.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

constexpr int64_t kMostKeptBytes = int64_t{512} << 20;
constexpr size_t kMostKeptBlocks = 64;

// Eight sizes for each doubling, so that batches of about one size share their
// blocks.
int64_t SizeClass(int64_t size) {
  constexpr int64_t kSmallest = 4096;
  return RoundUp(
      std::max(size, kSmallest),
      std::max(static_cast<int64_t>(std::bit_floor<uint64_t>(size) / 8),
               kSmallest));
}

}  // namespace

absl::StatusOr<CudaBlock> BlockPool::Take(int64_t size) {
  if (CudaContext::IsInherited()) return Allocate(size);
  const int64_t rounded = size <= kMostKeptBytes ? SizeClass(size) : size;
  {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(kept_, [&](const CudaBlock& block) {
      return block.size == rounded &&
             (kind_ == Kind::kDevice ||
              std::ranges::all_of(block.uses, &CudaEvent::IsDone));
    });
    if (found != kept_.end()) {
      CudaBlock block = std::move(*found);
      kept_.erase(found);
      kept_bytes_ -= block.size;
      if (kind_ == Kind::kPinned) block.uses.clear();
      return block;
    }
  }
  absl::StatusOr<CudaBlock> block = Allocate(rounded);
  if (!absl::IsResourceExhausted(block.status())) return block;
  Trim(0);
  return Annotate(Allocate(rounded), "cannot allocate ", size, " bytes of ",
                  kind_ == Kind::kDevice ? "device" : "pinned", " memory");
}

absl::StatusOr<CudaBlock> BlockPool::Allocate(int64_t size) const {
  CudaBlock block{.size = size};
  if (kind_ == Kind::kDevice) {
    TDICT_RETURN_IF_ERROR(
        context_->Call(&CudaApi::cuMemAlloc_v2, &block.address, size));
    return block;
  }
  void* data = nullptr;
  TDICT_RETURN_IF_ERROR(
      context_->Call(&CudaApi::cuMemHostAlloc, &data, size, cu::kPortable));
  block.address = std::bit_cast<cu::Address>(data);
  return block;
}

void BlockPool::Give(CudaBlock block) {
  // The mutex may belong to a thread that is not in this process.
  if (CudaContext::IsInherited()) return;
  {
    const std::lock_guard lock(mutex_);
    kept_bytes_ += block.size;
    // One that is too large to keep goes before the others would.
    block.size > kMostKeptBytes ? kept_.push_front(std::move(block))
                                : kept_.push_back(std::move(block));
  }
  Trim(kMostKeptBytes);
}

void BlockPool::Trim(int64_t bytes) {
  while (!CudaContext::IsInherited()) {
    std::unique_lock lock(mutex_);
    if (kept_bytes_ <= bytes && kept_.size() <= kMostKeptBlocks) return;
    const CudaBlock block = std::move(kept_.front());
    kept_.pop_front();
    kept_bytes_ -= block.size;
    lock.unlock();
    AwaitAll(block.uses);
    (kind_ == Kind::kDevice
         ? context_->Call(&CudaApi::cuMemFree_v2, block.address)
         : context_->Call(&CudaApi::cuMemFreeHost, block.data()))
        .IgnoreError();
  }
}

}  // namespace tdict::internal
