// Asks the kernel for the pages that a gather is about to read from mapped
// files.
//
// Left alone, the kernel serves one page fault at a time, and reads up to
// megabytes around each. Asking for exactly the pages, all at once, avoids
// both. But asking costs several times more than a gather from the page cache
// does, so it is done only while the data is *cold*: while asking makes this
// thread read from a disk. For warm data, two pages are asked for now and then
// to find out.

#ifndef TDICT_TENSOR_INTERNAL_PREFETCH_H_
#define TDICT_TENSOR_INTERNAL_PREFETCH_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/kernels/runs.h"
#include "tdict/tensor/internal/layout.h"

namespace tdict::internal {

// Bytes of mapped files. They are never touched, so a mapping may end before
// the list does. Whatever is added after the first GiB of pages is dropped,
// since it could evict what came before.
class PageList {
 public:
  void Add(const std::byte* data, int64_t size);

  // Adds the slices `rows` along `dim` of an array of `shape`, or with a `dim`
  // of -1 all of the array.
  void Add(Dims shape, const Operand& array, int dim = -1,
           absl::Span<const int64_t> rows = {});

  bool empty() const { return ranges_.empty(); }

  // Starts reading all the pages, without waiting for them. Returns whether
  // that read from a disk.
  bool Request();

  // Does as Request() for just one page of each of the two longest ranges. The
  // widest leaves are the likeliest to have been evicted.
  bool Probe();

 private:
  struct Range {
    uintptr_t begin;
    uintptr_t end;
  };

  bool full() const;

  std::vector<Range> ranges_;
  int64_t page_bytes_ = 0;
};

// Keeps track of whether one source of rows is cold. Thread-safe.
class Prefetcher {
 public:
  // Adds the bytes that hold `rows`, which are a part of those that were given
  // to RequestIfCold().
  using Lister =
      absl::FunctionRef<void(absl::Span<const int64_t> rows, PageList& pages)>;

  // Call this before gathering `rows`. Consecutive rows that follow the last
  // ones are left to the kernel's read-ahead. While the data is warm, this
  // takes at most about a hundredth of the caller's time.
  void RequestIfCold(absl::Span<const int64_t> rows, Lister list) const;

  bool is_cold() const { return cold_.load(std::memory_order_relaxed) > 0; }

 private:
  bool IsSequential(absl::Span<const int64_t> rows) const;

  mutable std::atomic<int64_t> next_look_ = 0;  // Zero before the first call.
  mutable std::atomic<int64_t> last_row_ = 0;
  // How many more requests must find everything cached before the data counts
  // as warm.
  mutable std::atomic<int> cold_ = 0;
};

// While one lives, this thread asks for no pages. For a reader whose gathers
// look random, but between them cover whole stretches of rows.
class KeepReadAhead {
 public:
  KeepReadAhead();
  KeepReadAhead(const KeepReadAhead&) = delete;
  KeepReadAhead& operator=(const KeepReadAhead&) = delete;
  ~KeepReadAhead();
};

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_PREFETCH_H_
