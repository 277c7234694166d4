#include "tdict/persistent/internal/chunks/grid.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"

namespace tdict::internal {
namespace {

// Decoding a byte takes about as long as copying this many.
constexpr int64_t kDecodingCost = 16;

}  // namespace

ChunkGrid::Cuts::Cuts(const Box& box, int dim, int64_t chunk_size) {
  for (int64_t i = 0; i < box.count[dim]; i += all.back().count) {
    const bool listed = dim == box.list_dim;
    const int64_t position =
        listed ? box.list[i] : box.start[dim] + i * box.step[dim];
    const int64_t from = position % chunk_size;
    all.push_back({position - from, from, i,
                   listed ? 1
                          : std::min(CeilDiv(chunk_size - from, box.step[dim]),
                                     box.count[dim] - i)});
  }
  std::ranges::sort(all, {}, &Cut::chunk_start);
  for (size_t i = 0; i < all.size(); ++i) {
    if (i == 0 || all[i].chunk_start != all[i - 1].chunk_start)
      firsts.push_back(i);
  }
  firsts.push_back(all.size());
}

ChunkGrid::ChunkGrid(const Chunking& chunking, const Box& box)
    : chunking_(chunking),
      listed_dim_(std::max(box.list_dim, 0)),
      box_strides_(RowMajorStrides(box.count)),
      chunk_strides_(RowMajorStrides(chunking.shape)) {
  for (int d = 0; d < std::ssize(box.count); ++d) {
    cuts_.emplace_back(box, d, chunking.shape[d]);
    stepped_strides_.push_back(chunk_strides_[d] *
                               std::min(box.step[d], chunking.shape[d]));
    size_ *= cuts_.back().chunk_count();
  }
}

bool ChunkGrid::Read(ChunkSource source, bool threaded,
                     std::byte* packed) const {
  const int64_t chunk_bytes = Product(chunking_.shape) * chunking_.item_size;
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  const auto work = [&](int64_t /*worker*/) {
    ChunkDecoder decoder(chunking_.codecs, chunk_bytes, chunking_.item_size);
    for (int64_t i = next++; i < size_ && !failed; i = next++) {
      if (!ReadOne(i, source, decoder, packed)) failed = true;
    }
  };
  const bool parallel =
      threaded && size_ > kParallelBytes / (chunk_bytes * kDecodingCost);
  ParallelFor(parallel ? std::min<int64_t>(ThreadLimit(), size_) : 1, work);
  return !failed;
}

bool ChunkGrid::ReadOne(int64_t index, ChunkSource source,
                        ChunkDecoder& decoder, std::byte* packed) const {
  Shape corner(cuts_.size());
  Shape counts(cuts_.size());
  absl::Span<const Cut> listed;
  int64_t from = 0;
  int64_t to = 0;
  for (int d = static_cast<int>(cuts_.size()) - 1; d >= 0; --d) {
    const absl::Span<const Cut> cuts =
        cuts_[d].OfChunk(index % cuts_[d].chunk_count());
    index /= cuts_[d].chunk_count();
    corner[d] = cuts[0].chunk_start;
    counts[d] = cuts[0].count;
    if (d == listed_dim_) {
      listed = cuts;
    } else {
      from += cuts[0].from * chunk_strides_[d];
      to += cuts[0].to * box_strides_[d];
    }
  }
  const std::optional<StoredChunk> stored = source(corner, decoder.room());
  const std::byte* chunk = stored ? decoder.Decode(*stored) : nullptr;
  if (chunk == nullptr) return false;
  const int64_t item_size = chunking_.item_size;
  const CopyPlan plan(counts, box_strides_, stepped_strides_, item_size);
  for (const Cut& cut : listed)
    plan.Run(
        packed + (to + cut.to * box_strides_[listed_dim_]) * item_size,
        chunk + (from + cut.from * chunk_strides_[listed_dim_]) * item_size);
  return true;
}

}  // namespace tdict::internal
