#include "tdict/persistent/internal/hdf5/leaves/chunk_reader.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "hdf5.h"
#include "libdeflate.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/persistent/internal/hdf5/library/lzf_filter.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"

namespace tdict::internal::h5 {
namespace {

// Each thread holds two chunks.
constexpr int64_t kMaxChunkBytes = int64_t{64} << 20;

// Decoding a byte takes about as long as copying this many.
constexpr int64_t kDecodingCost = 16;

// What a box takes from one chunk, along one dimension.
struct Cut {
  int64_t chunk_start;
  int64_t from;  // Within the chunk.
  int64_t to;    // Within the box.
  int64_t count;
};

// The cuts along a dimension, by chunk. Only a list has several to a chunk.
struct Cuts {
  Cuts(const Box& box, int dim, int64_t chunk_size) {
    for (int64_t i = 0; i < box.count[dim]; i += all.back().count) {
      const bool listed = dim == box.list_dim;
      const int64_t position =
          listed ? box.list[i] : box.start[dim] + i * box.step[dim];
      const int64_t from = position % chunk_size;
      all.push_back({position - from, from, i,
                     listed
                         ? 1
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

  int64_t chunk_count() const { return std::ssize(firsts) - 1; }
  absl::Span<const Cut> OfChunk(int64_t i) const {
    return {&all[firsts[i]], firsts[i + 1] - firsts[i]};
  }

  std::vector<Cut> all;
  std::vector<size_t> firsts;
};

void Unshuffle(absl::Span<const std::byte> planes, size_t item_size,
               std::byte* items) {
  const size_t count = planes.size() / item_size;
  for (size_t byte = 0; byte < item_size; ++byte) {
    for (size_t i = 0; i < count; ++i)
      items[i * item_size + byte] = planes[byte * count + i];
  }
}

// One thread's buffers.
class Decoder {
 public:
  Decoder(const Session& session, hid_t dataset, const Chunking& chunking)
      : session_(session),
        dataset_(dataset),
        chunking_(chunking),
        chunk_bytes_(Product(chunking.shape) * chunking.item_size) {}

  // The elements of the chunk that starts at `corner`, or null.
  const std::byte* Decode(const Sizes& corner) {
    uint32_t skipped = 0;
    if (!ReadStored(corner, skipped)) return nullptr;
    for (size_t i = chunking_.filters.size(); i-- > 0;) {
      if ((skipped >> i & 1) != 0) continue;
      if (!Undo(chunking_.filters[i])) return nullptr;
      std::swap(current_, spare_);
      size_ = chunk_bytes_;
    }
    return size_ == chunk_bytes_ ? current_.get() : nullptr;
  }

 private:
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would be zeroed.
  using Buffer = std::unique_ptr<std::byte[]>;

  // Compression can lengthen a chunk a little.
  size_t capacity() const { return chunk_bytes_ + chunk_bytes_ / 8 + 64; }
  Buffer Allocate() const {
    return Buffer(new (std::nothrow) std::byte[capacity()]);
  }

  bool ReadStored(const Sizes& corner, uint32_t& skipped) {
    if (current_ == nullptr || spare_ == nullptr || inflater_ == nullptr)
      return false;
    const LibraryLock lock;
    hsize_t size = 0;
    if (!session_.IsSettled() ||
        H5Dget_chunk_storage_size(dataset_, corner.data(), &size) < 0 ||
        size == 0 || size > capacity())
      return false;
    size_ = size;
#if H5_VERSION_GE(2, 0, 0)
    size_t room = capacity();
    return H5Dread_chunk2(dataset_, H5P_DEFAULT, corner.data(), &skipped,
                          current_.get(), &room) >= 0;
#else
    return H5Dread_chunk(dataset_, H5P_DEFAULT, corner.data(), &skipped,
                         current_.get()) >= 0;
#endif
  }

  // From `current_` into a whole chunk in `spare_`.
  bool Undo(H5Z_filter_t filter) {
    if (filter == H5Z_FILTER_DEFLATE)
      return libdeflate_zlib_decompress(inflater_.get(), current_.get(), size_,
                                        spare_.get(), chunk_bytes_,
                                        nullptr) == LIBDEFLATE_SUCCESS;
    if (filter == kLzfFilter)
      return std::cmp_equal(
          DecompressLzf({current_.get(), size_}, {spare_.get(), chunk_bytes_}),
          chunk_bytes_);
    if (size_ != chunk_bytes_) return false;
    Unshuffle({current_.get(), size_}, chunking_.item_size, spare_.get());
    return true;
  }

  const Session& session_;
  hid_t dataset_;
  const Chunking& chunking_;
  size_t chunk_bytes_;
  Buffer current_ = Allocate();
  Buffer spare_ = Allocate();
  size_t size_ = 0;  // Of what is in `current_`.
  std::unique_ptr<libdeflate_decompressor,
                  decltype(&libdeflate_free_decompressor)>
      inflater_{libdeflate_alloc_decompressor(), libdeflate_free_decompressor};
};

// The chunks that a box touches, in row-major order.
class Grid {
 public:
  Grid(const Chunking& chunking, const Box& box)
      : item_size_(chunking.item_size),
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

  int64_t size() const { return size_; }

  // Copies what the box takes from one chunk.
  bool Read(int64_t index, Decoder& decoder, std::byte* packed) const {
    Sizes corner(cuts_.size());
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
    const std::byte* chunk = decoder.Decode(corner);
    if (chunk == nullptr) return false;
    const CopyPlan plan(counts, box_strides_, stepped_strides_, item_size_);
    for (const Cut& cut : listed)
      plan.Run(
          packed + (to + cut.to * box_strides_[listed_dim_]) * item_size_,
          chunk + (from + cut.from * chunk_strides_[listed_dim_]) * item_size_);
    return true;
  }

 private:
  int64_t item_size_;
  int listed_dim_;  // The one that may have several cuts to a chunk.
  Shape box_strides_;
  Shape chunk_strides_;
  Shape stepped_strides_;
  std::vector<Cuts> cuts_;
  int64_t size_ = 1;
};

}  // namespace

std::optional<Chunking> Chunking::Of(hid_t creation_properties,
                                     int64_t item_size) {
  std::array<hsize_t, H5S_MAX_RANK> sizes{};
  unsigned edge_options = 0;
  const int rank =
      H5Pget_chunk(creation_properties, H5S_MAX_RANK, sizes.data());
  if (rank <= 0 || H5Pget_chunk_opts(creation_properties, &edge_options) < 0 ||
      edge_options != 0)
    return std::nullopt;
  Chunking chunking{.shape = Shape(sizes.begin(), sizes.begin() + rank),
                    .item_size = item_size};
  const int64_t count = CountElements(chunking.shape).value_or(0);
  if (count == 0 || count > kMaxChunkBytes / item_size) return std::nullopt;
  for (int i = 0; i < H5Pget_nfilters(creation_properties); ++i) {
    unsigned parameter = 0;
    size_t parameter_count = 1;
    const H5Z_filter_t filter =
        H5Pget_filter2(creation_properties, i, nullptr, &parameter_count,
                       &parameter, 0, nullptr, nullptr);
    const bool shuffles_items =
        filter == H5Z_FILTER_SHUFFLE && std::cmp_equal(parameter, item_size);
    if (filter != H5Z_FILTER_DEFLATE && filter != kLzfFilter && !shuffles_items)
      return std::nullopt;
    chunking.filters.push_back(filter);
  }
  return chunking;
}

bool ReadChunks(const Session& session, hid_t dataset, const Chunking& chunking,
                const Box& box, std::byte* packed) {
  const Grid grid(chunking, box);
  // HDF5 caches a chunk, which serves a reader who goes row by row.
  if (grid.size() == 1 && Product(box.count) < Product(chunking.shape))
    return false;
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  const auto work = [&](int64_t /*worker*/) {
    Decoder decoder(session, dataset, chunking);
    for (int64_t i = next++; i < grid.size() && !failed; i = next++) {
      if (!grid.Read(i, decoder, packed)) failed = true;
    }
  };
  const int64_t chunk_cost =
      Product(chunking.shape) * chunking.item_size * kDecodingCost;
  const bool parallel =
      grid.size() > kParallelBytes / chunk_cost && !LibraryLock::IsHeld();
  ParallelFor(parallel ? std::min<int64_t>(ThreadLimit(), grid.size()) : 1,
              work);
  return !failed;
}

}  // namespace tdict::internal::h5
