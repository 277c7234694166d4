#include "tdict/tensor/internal/prefetch.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "tdict/base/internal/threads/thread_pool.h"

namespace tdict::internal {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// The kernel cuts a request down to the disk's read-ahead, whose default this
// is.
constexpr uintptr_t kLongestRequest = 128 << 10;

constinit thread_local int keeping_read_ahead = 0;

uintptr_t PageStart(uintptr_t address) {
  return address & -static_cast<uintptr_t>(getpagesize());
}

// A refusal only leaves the pages to be read when they are touched.
void Advise(uintptr_t page, uintptr_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  madvise(reinterpret_cast<void*>(page), size, MADV_WILLNEED);
}

// A read counts as soon as this thread has started it.
int64_t BlocksRead() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_inblock;
}

int64_t Nanoseconds() {
  return std::chrono::steady_clock::now().time_since_epoch() /
         std::chrono::nanoseconds(1);
}

}  // namespace

bool PageList::full() const { return page_bytes_ >= int64_t{1} << 30; }

void PageList::Add(const std::byte* data, int64_t size) {
  if (size <= 0 || full()) return;
  const auto begin = reinterpret_cast<uintptr_t>(data);
  ranges_.push_back({begin, begin + std::min<int64_t>(size, 1 << 30)});
  page_bytes_ += RoundUp(size, getpagesize());
}

void PageList::Add(Dims shape, const Operand& array, int dim,
                   absl::Span<const int64_t> rows) {
  struct Loop {
    int64_t step;
    int64_t count;
  };
  absl::InlinedVector<Loop, 6> loops;
  const std::byte* lowest = array.data;
  for (int d = 0; d < std::ssize(shape); ++d) {
    if (d == dim) continue;
    if (shape[d] == 0) return;
    const int64_t step = array.strides[d] * array.element_size;
    lowest += std::min<int64_t>(step, 0) * (shape[d] - 1);
    loops.push_back({std::abs(step), shape[d]});
  }
  // Loops that skip no whole page are one range.
  std::ranges::sort(loops, std::greater(), &Loop::step);
  int64_t width = array.element_size;
  for (; !loops.empty() && loops.back().step < width + getpagesize();
       loops.pop_back())
    width += loops.back().step * (loops.back().count - 1);

  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.count;
  const auto add_slice = [&](const std::byte* slice) {
    for (int64_t i = 0; i < count && !full(); ++i) {
      const std::byte* start = slice;
      for (int64_t rest = i; const Loop& loop : loops)
        start +=
            std::exchange(rest, rest / loop.count) % loop.count * loop.step;
      Add(start, width);
    }
  };
  if (dim < 0) return add_slice(lowest);
  for (const int64_t row : rows)
    add_slice(lowest + row * array.strides[dim] * array.element_size);
}

bool PageList::Request() {
  std::ranges::sort(ranges_, {}, &Range::begin);
  std::vector<Range> requests;
  uintptr_t covered = 0;
  for (const Range& range : ranges_) {
    for (uintptr_t page = std::max(PageStart(range.begin), covered);
         page < range.end; page = covered) {
      if (requests.empty() || page != covered ||
          covered - requests.back().begin >= kLongestRequest)
        requests.push_back({page, page});
      requests.back().end = covered = page + getpagesize();
    }
  }
  const int64_t before = BlocksRead();
  // Starting a read takes about as long as copying 64 KiB. Doing it from
  // several threads gains more than io_uring or process_madvise() would, and no
  // container forbids it.
  ParallelRanges(std::ssize(requests), std::ssize(requests) << 16,
                 [&](int64_t first, int64_t last) {
                   for (int64_t i = first; i < last; ++i)
                     Advise(requests[i].begin,
                            requests[i].end - requests[i].begin);
                 });
  return BlocksRead() != before;
}

bool PageList::Probe() {
  const auto end = ranges_.begin() + std::min<int64_t>(std::ssize(ranges_), 2);
  std::ranges::partial_sort(ranges_, end, std::greater(), [](Range range) {
    return range.end - range.begin;
  });
  const int64_t before = BlocksRead();
  for (auto range = ranges_.begin(); range != end; ++range)
    Advise(PageStart(range->begin + (range->end - range->begin) / 2), 1);
  return BlocksRead() != before;
}

bool Prefetcher::IsSequential(absl::Span<const int64_t> rows) const {
  const int64_t count = std::ssize(rows);
  const int64_t jump = rows[0] - last_row_.exchange(rows[0], kRelaxed);
  return std::abs(jump) / 2 <= count &&
         std::ranges::all_of(rows, [&](int64_t row) {
           return std::abs(row - rows[0]) < count;
         });
}

void Prefetcher::RequestIfCold(absl::Span<const int64_t> rows,
                               Lister list) const {
  // A program may make a new view for each gather, so the sources that are used
  // for the first time take turns to look.
  constinit thread_local int64_t next_first_look = 0;
  if (rows.empty() || keeping_read_ahead > 0) return;
  const int64_t start = Nanoseconds();
  const int64_t due = next_look_.load(kRelaxed);
  if (due == 0) next_look_.store(start, kRelaxed);
  if (start < (due == 0 ? next_first_look : due)) return;

  PageList few;
  PageList all;
  if (!IsSequential(rows)) list(rows.subspan((rows.size() - 1) / 2, 2), few);
  const int before = few.empty() ? 0 : cold_.load(kRelaxed);
  const bool found = before == 0 && !few.empty() && few.Probe();
  if (found || before > 0) list(rows, all);
  // One request that reads nothing proves little. It may repeat an earlier one,
  // or its reads may all have been started by other threads.
  constexpr int kProof = 3;
  const int cold = !all.empty() && (all.Request() || found)
                       ? kProof
                       : std::max(before - 1, 0);
  cold_.store(cold, kRelaxed);

  constexpr int64_t kLongestPause = 2'000'000;
  const int64_t pause =
      cold > 0 ? 0 : std::min(100 * (Nanoseconds() - start), kLongestPause);
  next_look_.store(start + pause, kRelaxed);
  // A few of them may come in quick succession.
  if (due == 0 && !few.empty())
    next_first_look =
        std::max(next_first_look, start - 4 * kLongestPause) + pause;
}

KeepReadAhead::KeepReadAhead() { ++keeping_read_ahead; }

KeepReadAhead::~KeepReadAhead() { --keeping_read_ahead; }

}  // namespace tdict::internal
