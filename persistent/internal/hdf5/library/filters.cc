#include "tdict/persistent/internal/hdf5/library/filters.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

constinit thread_local size_t chunk_limit = 0;

// One try at a chunk, with `room` bytes for the result. If that succeeds, it
// replaces `*buffer`.
template <typename Convert>
absl::StatusOr<size_t> Replace(void** buffer, size_t* capacity, size_t room,
                               const Convert& convert) {
  void* result = H5allocate_memory(room, /*clear=*/false);
  if (result == nullptr) return absl::ResourceExhaustedError("out of memory");
  absl::StatusOr<size_t> size =
      convert(absl::MakeSpan(static_cast<std::byte*>(result), room));
  if (size.value_or(0) > 0) {
    std::swap(*buffer, result);
    *capacity = room;
  }
  H5free_memory(result);
  return size;
}

// Returns the size of what is then in `*buffer`, or 0 on failure. HDF5 stores a
// chunk as it is if compressing it fails.
template <Codec kCodec>
size_t Filter(unsigned flags, size_t parameter_count,
              const unsigned* parameters, size_t size, size_t* capacity,
              void** buffer) {
  const absl::Span from(static_cast<const std::byte*>(*buffer), size);
  if ((flags & H5Z_FLAG_REVERSE) == 0) {
    const auto compress = [&](absl::Span<std::byte> to) -> size_t {
      if (kCodec == Codec::kLzf) return CompressLzf(from, to.first(size));
      if (kCodec != Codec::kZstd) return 0;
      // To zstd, 0 is its default level.
      return CompressZstd(
          from, to, parameter_count > 0 ? static_cast<int>(parameters[0]) : 0);
    };
    // A zstd frame is kept for its checksum even if it is a little longer.
    return Replace(buffer, capacity, size + size / 128 + 128, compress)
        .value_or(0);
  }
  const auto decompress = [&](absl::Span<std::byte> to) {
    return Decompressor().Run(kCodec, from, to);
  };
  absl::StatusOr<size_t> result = absl::OutOfRangeError("it is too long");
  if (chunk_limit > 0)
    result = Replace(buffer, capacity, chunk_limit, decompress);
  for (size_t room = 4 * size + 64;
       chunk_limit == 0 && absl::IsOutOfRange(result.status()) &&
       room / 2 <= std::numeric_limits<uint32_t>::max();
       room *= 2)
    result = Replace(buffer, capacity, room, decompress);
  if (!result.ok() && LibraryLock::IsHeld())
    SetCause(absl::IsOutOfRange(result.status())
                 ? absl::DataLossError(result.status().message())
                 : result.status());
  return result.value_or(0);
}

struct Added {
  int filter;
  const char* name;
  Codec codec;
  H5Z_func_t function;
  unsigned writes;
};

constexpr std::array<Added, 4> kAdded = {{
    {kLzfFilter, "lzf", Codec::kLzf, Filter<Codec::kLzf>, 1},
    {kZstdFilter, "zstd", Codec::kZstd, Filter<Codec::kZstd>, 1},
    {kLz4Filter, "lz4", Codec::kLz4, Filter<Codec::kLz4>, 0},
    {kBloscFilter, "blosc", Codec::kBlosc, Filter<Codec::kBlosc>, 0},
}};

}  // namespace

std::optional<Codec> CodecOf(int filter) {
  if (filter == H5Z_FILTER_DEFLATE) return Codec::kZlib;
  if (filter == H5Z_FILTER_SHUFFLE) return Codec::kShuffle;
  if (filter == H5Z_FILTER_FLETCHER32) return Codec::kFletcher32;
  for (const Added& added : kAdded) {
    if (added.filter == filter && IsBuiltIn(added.codec)) return added.codec;
  }
  return std::nullopt;
}

std::string FilterName(int filter) {
  constexpr auto kNames = std::to_array<std::pair<int, std::string_view>>({
      {H5Z_FILTER_DEFLATE, "gzip"},
      {H5Z_FILTER_SHUFFLE, "shuffle"},
      {H5Z_FILTER_FLETCHER32, "fletcher32"},
      {H5Z_FILTER_SZIP, "szip"},
      {H5Z_FILTER_NBIT, "nbit"},
      {H5Z_FILTER_SCALEOFFSET, "scaleoffset"},
      {kLzfFilter, "lzf"},
      {kBloscFilter, "blosc"},
      {kLz4Filter, "lz4"},
      {kZstdFilter, "zstd"},
  });
  for (const auto& [number, name] : kNames) {
    if (number == filter) return std::string(name);
  }
  return absl::StrCat("filter ", filter);
}

absl::Status RegisterFilters() {
  for (const auto& [filter, name, codec, function, writes] : kAdded) {
    if (!IsBuiltIn(codec) || H5Zfilter_avail(filter) > 0) continue;
    const H5Z_class2_t described{H5Z_CLASS_T_VERS, filter,  writes,  1, name,
                                 nullptr,          nullptr, function};
    TDICT_RETURN_IF_ERROR(Check(H5Zregister(&described), "register a filter"));
  }
  return absl::OkStatus();
}

ChunkLimit::ChunkLimit(size_t bytes)
    : outer_(std::exchange(chunk_limit, bytes)) {}

ChunkLimit::~ChunkLimit() { chunk_limit = outer_; }

}  // namespace tdict::internal::h5
