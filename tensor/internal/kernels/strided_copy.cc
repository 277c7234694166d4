#include "tdict/tensor/internal/kernels/strided_copy.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/types/span.h"
#include "tdict/base/internal/threads/thread_pool.h"

namespace tdict::internal {
namespace {

using Loop = CopyPlan::Loop;
using Loops = absl::Span<const Loop>;

constexpr int64_t kCacheLine = 64;

template <size_t kWidth>
struct CopyExactly {
  void operator()(std::byte* to, const std::byte* from) const {
    std::memcpy(to, from, kWidth);
  }
};

// Covers any width from kPart to 2 * kPart with two fixed moves that may
// overlap.
template <size_t kPart>
struct CopyBothEnds {
  size_t width;
  void operator()(std::byte* to, const std::byte* from) const {
    std::memcpy(to, from, kPart);
    std::memcpy(to + width - kPart, from + width - kPart, kPart);
  }
};

struct CopyAnyWidth {
  size_t width;
  void operator()(std::byte* to, const std::byte* from) const {
    std::memcpy(to, from, width);
  }
};

// Calls `body` with the cheapest way to copy `bytes`, so that the choice is
// made outside its loop.
template <typename Body>
void WithCopier(int64_t bytes, const Body& body) {
  const auto width = static_cast<size_t>(bytes);
  if (width == 1) return body(CopyExactly<1>{});
  if (width == 4) return body(CopyExactly<4>{});
  if (width == 8) return body(CopyExactly<8>{});
  if (width < 4) return body(CopyBothEnds<2>{width});
  if (width < 8) return body(CopyBothEnds<4>{width});
  if (width <= 16) return body(CopyBothEnds<8>{width});
  if (width <= 32) return body(CopyBothEnds<16>{width});
  if (width <= 64) return body(CopyBothEnds<32>{width});
  if (width <= 128) return body(CopyBothEnds<64>{width});
  return body(CopyAnyWidth{width});
}

bool IsTransposed(Loop outer, Loop inner, int64_t width) {
  return outer.count > 1 && width < kCacheLine &&
         std::abs(outer.from_step) < std::abs(inner.from_step);
}

// A tile of a transposed source is long runs of a few of its rows. Rows that
// are a power of two apart compete for one place in the cache, so more would
// evict each other.
constexpr int64_t kTileLength = 256;
constexpr int64_t kTileRows = 16;

// Transposes four rows of four 4-byte elements, in registers.
inline void TransposeBlock(std::byte* to, int64_t to_step,
                           const std::byte* from, int64_t from_step) {
  using Row [[gnu::vector_size(16)]] = uint32_t;
  const auto load = [&](int64_t j) {
    Row row;
    std::memcpy(&row, from + j * from_step, sizeof(row));
    return row;
  };
  const auto store = [&](int64_t i, Row row) {
    std::memcpy(to + i * to_step, &row, sizeof(row));
  };
  const Row a = load(0), b = load(1), c = load(2), d = load(3);
  const Row ab_low = {a[0], b[0], a[1], b[1]},
            ab_high = {a[2], b[2], a[3], b[3]};
  const Row cd_low = {c[0], d[0], c[1], d[1]},
            cd_high = {c[2], d[2], c[3], d[3]};
  store(0, Row{ab_low[0], ab_low[1], cd_low[0], cd_low[1]});
  store(1, Row{ab_low[2], ab_low[3], cd_low[2], cd_low[3]});
  store(2, Row{ab_high[0], ab_high[1], cd_high[0], cd_high[1]});
  store(3, Row{ab_high[2], ab_high[3], cd_high[2], cd_high[3]});
}

// The two innermost loops. Where the source is transposed they go tile by
// tile, so that each cache line is used up before it is evicted.
void CopyPlane(Loop outer, Loop inner, int64_t width, std::byte* to,
               const std::byte* from) {
  const bool transposed = IsTransposed(outer, inner, width);
  const bool in_blocks =
      transposed && width == 4 && outer.from_step == 4 && inner.to_step == 4;
  const int64_t outer_tile = transposed ? kTileLength : outer.count;
  const int64_t inner_tile = transposed ? kTileRows : inner.count;
  WithCopier(width, [&](auto copy) {
    for (int64_t i0 = 0; i0 < outer.count; i0 += outer_tile) {
      const int64_t i_end = std::min(i0 + outer_tile, outer.count);
      for (int64_t j0 = 0; j0 < inner.count; j0 += inner_tile) {
        const int64_t j_end = std::min(j0 + inner_tile, inner.count);
        int64_t i = i0;
        for (; in_blocks && j_end - j0 == kTileRows && i + 4 <= i_end; i += 4) {
          for (int64_t j = j0; j < j_end; j += 4)
            TransposeBlock(to + i * outer.to_step + j * 4, outer.to_step,
                           from + i * 4 + j * inner.from_step, inner.from_step);
        }
        for (; i < i_end; ++i) {
          for (int64_t j = j0; j < j_end; ++j) {
            copy(to + i * outer.to_step + j * inner.to_step,
                 from + i * outer.from_step + j * inner.from_step);
          }
        }
      }
    }
  });
}

void RunLoops(Loops loops, int64_t width, std::byte* to,
              const std::byte* from) {
  if (loops.empty()) {
    std::memcpy(to, from, width);
  } else if (loops.size() <= 2) {
    CopyPlane(loops.size() == 2 ? loops[0] : Loop{}, loops.back(), width, to,
              from);
  } else {
    for (int64_t i = 0; i < loops[0].count; ++i) {
      RunLoops(loops.subspan(1), width, to + i * loops[0].to_step,
               from + i * loops[0].from_step);
    }
  }
}

// Random rows miss the cache, so those ahead are requested while one is copied.
void GatherRuns(Loop step, int64_t width, absl::Span<const int64_t> rows,
                std::byte* to, const std::byte* from) {
  // Within a wide row the processor prefetches by itself.
  const int64_t last = std::min(width, 32 * kCacheLine) - 1;
  // About as many lines as it can have on their way.
  const size_t ahead = std::clamp<int64_t>(96 * kCacheLine / (last + 1), 1, 24);
  const auto prefetch = [&](size_t i) {
    const std::byte* row = from + rows[i] * step.from_step;
    for (int64_t at = 0; at < last; at += kCacheLine)
      __builtin_prefetch(row + at);
    __builtin_prefetch(row + last);
  };
  for (size_t i = 0; i < std::min(ahead, rows.size()); ++i) prefetch(i);
  WithCopier(width, [&](auto copy) {
    for (size_t i = 0; i < rows.size(); ++i) {
      if (i + ahead < rows.size()) prefetch(i + ahead);
      copy(to + static_cast<int64_t>(i) * step.to_step,
           from + rows[i] * step.from_step);
    }
  });
}

void GatherLoops(Loops loops, Loop step, int64_t width,
                 absl::Span<const int64_t> rows, std::byte* to,
                 const std::byte* from) {
  if (loops.empty()) {
    GatherRuns(step, width, rows, to, from);
  } else if (std::abs(loops[0].from_step) > std::abs(step.from_step)) {
    // This loop lies outside the gathered dimension in memory, so it goes
    // first.
    for (int64_t i = 0; i < loops[0].count; ++i) {
      GatherLoops(loops.subspan(1), step, width, rows,
                  to + i * loops[0].to_step, from + i * loops[0].from_step);
    }
  } else {
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      RunLoops(loops, width, to + i * step.to_step,
               from + rows[i] * step.from_step);
    }
  }
}

template <typename Word>
void SwapWords(absl::Span<std::byte> bytes, Word (*swap)(Word)) {
  for (size_t at = 0; at + sizeof(Word) <= bytes.size(); at += sizeof(Word)) {
    Word word;
    std::memcpy(&word, &bytes[at], sizeof(word));
    word = swap(word);
    std::memcpy(&bytes[at], &word, sizeof(word));
  }
}

}  // namespace

CopyPlan::CopyPlan(Dims shape, Dims to_strides, Dims from_strides,
                   int64_t element_size, int skipped_dim)
    : width_(element_size) {
  for (int d = 0; d < std::ssize(shape); ++d) {
    const Loop loop{shape[d], to_strides[d] * element_size,
                    from_strides[d] * element_size};
    if (d == skipped_dim) {
      skipped_ = loop;
    } else if (loop.count == 0) {
      width_ = 0;
    } else if (loop.count > 1) {
      // Kept in the order of the destination, so that writes are sequential.
      auto* at = loops_.end();
      while (at != loops_.begin() &&
             std::abs(at[-1].to_step) < std::abs(loop.to_step))
        --at;
      loops_.insert(at, loop);
    }
  }
  while (!loops_.empty() && loops_.back().to_step == width_ &&
         loops_.back().from_step == width_) {
    width_ *= loops_.back().count;
    loops_.pop_back();
  }
  for (size_t i = loops_.size(); i-- > 1;) {
    const Loop inner = loops_[i];
    Loop& outer = loops_[i - 1];
    if (outer.to_step == inner.to_step * inner.count &&
        outer.from_step == inner.from_step * inner.count) {
      outer = {outer.count * inner.count, inner.to_step, inner.from_step};
      loops_.erase(loops_.begin() + i);
    }
  }
}

int64_t CopyPlan::bytes() const {
  int64_t total = width_;
  for (const Loop& loop : loops_) total *= loop.count;
  return total;
}

void CopyPlan::Run(std::byte* to, const std::byte* from) const {
  if (width_ == 0) return;
  if (loops_.empty()) return CopyBytes(to, from, width_);
  // Threads divide whole tiles among them, if there are enough.
  const int64_t count = loops_[0].count;
  const bool tiled =
      loops_.size() == 2 && IsTransposed(loops_[0], loops_[1], width_);
  const int64_t unit =
      tiled ? std::clamp<int64_t>(count / (2 * int64_t{ThreadLimit()}), 1,
                                  kTileLength)
            : 1;
  ParallelRanges(CeilDiv(count, unit), bytes(),
                 [&](int64_t first, int64_t last) {
                   const int64_t begin = first * unit;
                   auto part = loops_;
                   part[0].count = std::min(last * unit, count) - begin;
                   RunLoops(part, width_, to + begin * part[0].to_step,
                            from + begin * part[0].from_step);
                 });
}

void CopyPlan::Gather(std::byte* to, const std::byte* from,
                      absl::Span<const int64_t> rows,
                      absl::Span<const int64_t> places) const {
  if (width_ == 0 || rows.empty()) return;
  // A narrow row costs a cache miss, whatever its width.
  const int64_t cost = std::max(bytes(), 2 * kCacheLine) * std::ssize(rows);
  ParallelRanges(std::ssize(rows), cost, [&](int64_t begin, int64_t end) {
    if (places.empty())
      return GatherLoops(loops_, skipped_, width_,
                         rows.subspan(begin, end - begin),
                         to + begin * skipped_.to_step, from);
    for (int64_t i = begin; i < end; ++i)
      RunLoops(loops_, width_, to + places[i] * skipped_.to_step,
               from + rows[i] * skipped_.from_step);
  });
}

void CopyPlan::Scatter(std::byte* to, const std::byte* from,
                       absl::Span<const int64_t> rows) const {
  if (width_ == 0 || rows.empty()) return;
  const int64_t cost = bytes() * std::ssize(rows);
  // Each thread owns every n-th destination row, so equal rows keep their
  // order.
  const int64_t owners =
      cost >= kParallelBytes && bytes() >= 16 * kCacheLine ? ThreadLimit() : 1;
  ParallelFor(owners, [&](int64_t owner) {
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      if (owners > 1 && rows[i] % owners != owner) continue;
      RunLoops(loops_, width_, to + rows[i] * skipped_.to_step,
               from + i * skipped_.from_step);
    }
  });
}

void CopyBytes(std::byte* to, const std::byte* from, int64_t size) {
  if (size < kParallelBytes) {
    if (size > 0) std::memcpy(to, from, size);
    return;
  }
  ParallelRanges(size, size, [&](int64_t begin, int64_t end) {
    std::memcpy(to + begin, from + begin, end - begin);
  });
}

void SwapBytes(absl::Span<std::byte> bytes, int64_t word_size) {
  if (word_size == 2)
    SwapWords<uint16_t>(bytes,
                        [](uint16_t word) { return __builtin_bswap16(word); });
  if (word_size == 4)
    SwapWords<uint32_t>(bytes,
                        [](uint32_t word) { return __builtin_bswap32(word); });
  if (word_size == 8)
    SwapWords<uint64_t>(bytes,
                        [](uint64_t word) { return __builtin_bswap64(word); });
}

}  // namespace tdict::internal
