#include "tdict/persistent/internal/chunks/compression.h"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "libdeflate.h"
#include "tdict/base/internal/errors.h"

extern "C" {
#include "liblzf/lzf.h"
}
#ifndef TDICT_NO_BLOSC
#include "blosc2.h"
#endif
#ifndef TDICT_NO_LZ4
#include "lz4.h"
#endif
#ifndef TDICT_NO_ZSTD
#include "zstd.h"
#include "zstd_errors.h"
#endif

namespace tdict::internal {
namespace {

using Input = absl::Span<const std::byte>;
using Output = absl::Span<std::byte>;
using Size = absl::StatusOr<size_t>;

absl::Status Damaged(std::string_view library) {
  return DataLoss(library, " cannot decompress it");
}

absl::Status TooLong() {
  return OutOfRange("it claims to hold more bytes than a chunk has");
}

absl::Status NoMemory() {
  return Exhausted("there is no memory to decompress");
}

// The context in `kept`, which `make` gives the first time. Null if that fails.
template <typename Make, typename Free>
auto Context(std::shared_ptr<void>& kept, Make make, Free free) {
  if (kept == nullptr) {
    if (auto* made = make()) kept.reset(made, free);
  }
  return static_cast<decltype(make())>(kept.get());
}

Size Inflate(std::shared_ptr<void>& kept, Codec codec, Input from, Output to) {
  auto* context = Context(kept, libdeflate_alloc_decompressor,
                          libdeflate_free_decompressor);
  if (context == nullptr) return NoMemory();
  size_t size = 0;
  const libdeflate_result result =
      (codec == Codec::kGzip ? libdeflate_gzip_decompress
                             : libdeflate_zlib_decompress)(
          context, from.data(), from.size(), to.data(), to.size(), &size);
  if (result == LIBDEFLATE_SUCCESS) return size;
  return result == LIBDEFLATE_INSUFFICIENT_SPACE ? TooLong() : Damaged("gzip");
}

unsigned LzfSize(size_t size) { return std::min<size_t>(size, UINT_MAX); }

Size DecompressLzf(Input from, Output to) {
  if (from.empty()) return Damaged("LZF");
  errno = 0;
  const size_t size = lzf_decompress(from.data(), LzfSize(from.size()),
                                     to.data(), LzfSize(to.size()));
  if (size > 0) return size;
  return errno == E2BIG ? TooLong() : Damaged("LZF");
}

#ifndef TDICT_NO_ZSTD
Size DecompressZstd(std::shared_ptr<void>& kept, Input from, Output to) {
  auto* context = Context(kept, ZSTD_createDCtx, ZSTD_freeDCtx);
  if (context == nullptr) return NoMemory();
  const uint64_t claimed = ZSTD_getFrameContentSize(from.data(), from.size());
  if (claimed < ZSTD_CONTENTSIZE_ERROR && claimed > to.size()) return TooLong();
  const size_t size = ZSTD_decompressDCtx(context, to.data(), to.size(),
                                          from.data(), from.size());
  if (ZSTD_isError(size) == 0) return size;
  return ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall
             ? TooLong()
             : Damaged("zstd");
}
#endif

#ifndef TDICT_NO_LZ4
// The whole size (8 bytes) and that of a block (4), and then each block after
// its stored size (4). All are big-endian. A block that did not shrink is
// stored as it is.
Size DecompressLz4(Input from, Output to) {
  const auto take = [&](size_t width) {
    uint64_t number = 0;
    for (const std::byte byte : from.first(width))
      number = number << 8 | std::to_integer<uint64_t>(byte);
    from.remove_prefix(width);
    return number;
  };
  if (from.size() < 12) return Damaged("LZ4");
  const uint64_t total = take(8);
  const uint64_t block_size = take(4);
  if (total > to.size()) return TooLong();
  for (Output rest = to.first(total); !rest.empty();) {
    const Output block = rest.subspan(0, block_size);
    if (from.size() < 4 || block.empty() || block.size() > INT_MAX)
      return Damaged("LZ4");
    const uint64_t stored = take(4);
    if (stored > std::min<size_t>(from.size(), INT_MAX)) return Damaged("LZ4");
    if (stored == block.size()) {
      std::ranges::copy(from.first(stored), block.begin());
    } else if (LZ4_decompress_safe(reinterpret_cast<const char*>(from.data()),
                                   reinterpret_cast<char*>(block.data()),
                                   static_cast<int>(stored),
                                   static_cast<int>(block.size())) !=
               std::ssize(block)) {
      return Damaged("LZ4");
    }
    from.remove_prefix(stored);
    rest.remove_prefix(block.size());
  }
  return total;
}
#endif

#ifndef TDICT_NO_BLOSC
Size DecompressBlosc(std::shared_ptr<void>& kept, Input from, Output to) {
  // Both shuffles at once announce Blosc 2's longer header. That can name a
  // plugin, which the library would start a program to look for.
  constexpr std::byte kLongHeader{BLOSC_DOSHUFFLE | BLOSC_DOBITSHUFFLE};
  int32_t size = 0;
  if (from.size() < BLOSC_MIN_HEADER_LENGTH || from.size() > INT_MAX ||
      from[BLOSC2_CHUNK_VERSION] > std::byte{BLOSC1_VERSION_FORMAT} ||
      (from[BLOSC2_CHUNK_FLAGS] & kLongHeader) == kLongHeader ||
      blosc2_cbuffer_sizes(from.data(), &size, nullptr, nullptr) < 0 ||
      size < 0)
    return Damaged("Blosc");
  if (std::cmp_greater(size, to.size())) return TooLong();
  auto* context = Context(
      kept, [] { return blosc2_create_dctx(BLOSC2_DPARAMS_DEFAULTS); },
      blosc2_free_ctx);
  if (context == nullptr) return NoMemory();
  if (blosc2_decompress_ctx(context, from.data(),
                            static_cast<int32_t>(from.size()), to.data(),
                            size) != size)
    return Damaged("Blosc");
  return size;
}
#endif

}  // namespace

bool IsBuiltIn([[maybe_unused]] Codec codec) {
#ifdef TDICT_NO_BLOSC
  if (codec == Codec::kBlosc) return false;
#endif
#ifdef TDICT_NO_LZ4
  if (codec == Codec::kLz4) return false;
#endif
#ifdef TDICT_NO_ZSTD
  if (codec == Codec::kZstd) return false;
#endif
  return true;
}

Size Decompressor::Run(Codec codec, Input from, Output to) {
  if (codec == Codec::kZlib || codec == Codec::kGzip)
    return Inflate(zlib_, codec, from, to);
  if (codec == Codec::kLzf) return DecompressLzf(from, to);
#ifndef TDICT_NO_BLOSC
  if (codec == Codec::kBlosc) return DecompressBlosc(blosc_, from, to);
#endif
#ifndef TDICT_NO_LZ4
  if (codec == Codec::kLz4) return DecompressLz4(from, to);
#endif
#ifndef TDICT_NO_ZSTD
  if (codec == Codec::kZstd) return DecompressZstd(zstd_, from, to);
#endif
  return Unimplemented("tdict was built without the library for this codec");
}

size_t CompressLzf(Input from, Output to) {
  return lzf_compress(from.data(), LzfSize(from.size()), to.data(),
                      LzfSize(to.size()));
}

#ifdef TDICT_NO_ZSTD
size_t CompressZstd(Input /*from*/, Output /*to*/, int /*level*/) { return 0; }
#else
size_t CompressZstd(Input from, Output to, int level) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(
      ZSTD_createCCtx(), ZSTD_freeCCtx);
  if (context == nullptr) return 0;
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, level);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  const size_t size = ZSTD_compress2(context.get(), to.data(), to.size(),
                                     from.data(), from.size());
  return ZSTD_isError(size) == 0 ? size : 0;
}
#endif

}  // namespace tdict::internal
