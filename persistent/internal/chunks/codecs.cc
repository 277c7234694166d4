#include "tdict/persistent/internal/chunks/codecs.h"

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "absl/types/span.h"
#include "libdeflate.h"

extern "C" {
#include "liblzf/lzf.h"
}

namespace tdict::internal {
namespace {

void Unshuffle(absl::Span<const std::byte> planes, size_t item_size,
               std::byte* items) {
  const size_t count = planes.size() / item_size;
  for (size_t byte = 0; byte < item_size; ++byte) {
    for (size_t i = 0; i < count; ++i)
      items[i * item_size + byte] = planes[byte * count + i];
  }
}

}  // namespace

ChunkDecoder::ChunkDecoder(absl::Span<const Codec> codecs, size_t chunk_bytes,
                           size_t item_size)
    : codecs_(codecs),
      chunk_bytes_(chunk_bytes),
      item_size_(item_size),
      // Compression can lengthen a chunk a little.
      capacity_(chunk_bytes + chunk_bytes / 8 + 64),
      current_(new (std::nothrow) std::byte[capacity_]),
      spare_(new (std::nothrow) std::byte[capacity_]),
      inflater_(libdeflate_alloc_decompressor(), libdeflate_free_decompressor) {
}

absl::Span<std::byte> ChunkDecoder::room() {
  if (current_ == nullptr || spare_ == nullptr || inflater_ == nullptr)
    return {};
  return {current_.get(), capacity_};
}

const std::byte* ChunkDecoder::Decode(StoredChunk stored) {
  size_t size = stored.size;
  for (size_t i = codecs_.size(); i-- > 0;) {
    if ((stored.skipped >> i & 1) != 0) continue;
    if (!Undo(codecs_[i], size)) return nullptr;
    std::swap(current_, spare_);
    size = chunk_bytes_;
  }
  return size == chunk_bytes_ ? current_.get() : nullptr;
}

bool ChunkDecoder::Undo(Codec codec, size_t size) {
  switch (codec) {
    case Codec::kZlib:
      return libdeflate_zlib_decompress(inflater_.get(), current_.get(), size,
                                        spare_.get(), chunk_bytes_,
                                        nullptr) == LIBDEFLATE_SUCCESS;
    case Codec::kLzf:
      return std::cmp_equal(
          DecompressLzf({current_.get(), size}, {spare_.get(), chunk_bytes_}),
          chunk_bytes_);
    case Codec::kShuffle:
      break;
  }
  if (size != chunk_bytes_) return false;
  Unshuffle({current_.get(), size}, item_size_, spare_.get());
  return true;
}

int64_t DecompressLzf(absl::Span<const std::byte> from,
                      absl::Span<std::byte> to) {
  if (from.empty()) return 0;
  errno = 0;
  const unsigned size =
      lzf_decompress(from.data(), static_cast<unsigned>(from.size()), to.data(),
                     static_cast<unsigned>(to.size()));
  return size == 0 && errno == E2BIG ? -1 : int64_t{size};
}

}  // namespace tdict::internal
