// The host memory that tdict has pinned, and the copies that still read it.

#ifndef TDICT_CUDA_INTERNAL_PINNED_RANGE_H_
#define TDICT_CUDA_INTERNAL_PINNED_RANGE_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "tdict/cuda/internal/context.h"

namespace tdict::internal {

// Thread-safe.
class PinnedRange {
 public:
  // Called at the end, with the copies that may not be done.
  using Release = std::function<void(std::vector<CudaEvent>)>;

  // Notes that `bytes` are pinned for as long as the result lives.
  static std::shared_ptr<PinnedRange> Add(absl::Span<const std::byte> bytes,
                                          Release release);

  // The range that has all of `bytes`, or null.
  static std::shared_ptr<PinnedRange> Find(absl::Span<const std::byte> bytes);

  PinnedRange(const std::byte* begin, Release release)
      : begin_(begin), release_(std::move(release)) {}
  ~PinnedRange();

  // Notes that the work before `event` reads this memory.
  void AddUse(CudaEvent event);

 private:
  const std::byte* begin_;
  Release release_;
  std::mutex mutex_;
  std::vector<CudaEvent> uses_;
};

}  // namespace tdict::internal

#endif  // TDICT_CUDA_INTERNAL_PINNED_RANGE_H_
