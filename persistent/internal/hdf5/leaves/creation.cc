#include "tdict/persistent/internal/hdf5/leaves/creation.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/persistent/internal/hdf5/library/filters.h"
#include "tdict/persistent/internal/hdf5/library/links.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

constexpr std::string_view kCreating = "create a dataset";

// A sampled row costs the decoding of its chunk, and smaller ones compress
// badly.
constexpr int64_t kChunkBytes = int64_t{16} << 10;
constexpr int64_t kLargestChunkBytes = int64_t{64} << 20;

Shape ChunkShape(Dims shape, int64_t item_size,
                 const H5DatasetOptions& options) {
  Shape chunk;
  for (const int64_t size : shape) chunk.push_back(std::max<int64_t>(size, 1));
  chunk[0] = 1;
  const auto bytes = [&] {
    return CountElements(chunk).value_or(kLargestChunkBytes + 1) >
                   kLargestChunkBytes / item_size
               ? kLargestChunkBytes + 1
               : Product(chunk) * item_size;
  };
  while (bytes() > kLargestChunkBytes) {
    int64_t& longest = *std::ranges::max_element(chunk);
    if (longest == 1) break;
    longest = CeilDiv(longest, 2);
  }
  int64_t rows = options.chunk_rows > 0 ? std::min(options.chunk_rows,
                                                   kLargestChunkBytes / bytes())
                                        : kChunkBytes / bytes();
  if (!options.appendable) rows = std::min(rows, shape[0]);
  chunk[0] = std::max<int64_t>(rows, 1);
  return chunk;
}

absl::Status SetChunking(hid_t properties, Dims chunk,
                         const H5DatasetOptions& options) {
  TDICT_RETURN_IF_ERROR(
      Check(H5Pset_chunk(properties, static_cast<int>(chunk.size()),
                         ToSizes(chunk).data()),
            kCreating));
  if (options.shuffle)
    TDICT_RETURN_IF_ERROR(Check(H5Pset_shuffle(properties), kCreating));
  if (options.gzip_level > 0)
    TDICT_RETURN_IF_ERROR(
        Check(H5Pset_deflate(properties, options.gzip_level), kCreating));
  if (const unsigned level = options.zstd_level; level > 0)
    TDICT_RETURN_IF_ERROR(Check(
        H5Pset_filter(properties, kZstdFilter, H5Z_FLAG_OPTIONAL, 1, &level),
        kCreating));
  return options.fletcher32 ? Check(H5Pset_fletcher32(properties), kCreating)
                            : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Id> CreateUnlinked(hid_t file, hid_t type, Dims shape,
                                  const H5DatasetOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Id properties,
                         Own(H5Pcreate(H5P_DATASET_CREATE), kCreating));
  TDICT_RETURN_IF_ERROR(
      Check(H5Pset_obj_track_times(properties.get(), false), kCreating));
  Shape limits(shape.begin(), shape.end());
  const bool filtered = options.gzip_level > 0 || options.zstd_level > 0 ||
                        options.shuffle || options.fletcher32;
  if (!shape.empty() &&
      (filtered || options.chunk_rows > 0 || options.appendable)) {
    // No chunk may exceed a fixed size, and none may be empty.
    std::ranges::replace(limits, 0, -1);
    if (options.appendable) limits[0] = -1;
    TDICT_RETURN_IF_ERROR(SetChunking(
        properties.get(),
        ChunkShape(shape, static_cast<int64_t>(H5Tget_size(type)), options),
        options));
  }
  TDICT_ASSIGN_OR_RETURN(const Id space, MakeSpace(shape, limits));
  return OwnUnlinked(
      H5Dcreate_anon(file, type, space.get(), properties.get(), H5P_DEFAULT),
      kCreating);
}

absl::StatusOr<Id> CreateGrowing(const Session& session, hid_t old,
                                 hid_t type) {
  TDICT_ASSIGN_OR_RETURN(const Id properties,
                         Own(H5Dget_create_plist(old), kCreating));
  TDICT_ASSIGN_OR_RETURN(const Id old_space, Own(H5Dget_space(old), kCreating));
  TDICT_ASSIGN_OR_RETURN(const Shape shape, ShapeOfSpace(old_space.get()));
  Sizes old_limits(shape.size());
  TDICT_RETURN_IF_ERROR(Check(
      H5Sget_simple_extent_dims(old_space.get(), nullptr, old_limits.data()),
      kCreating));
  Shape limits(old_limits.begin(), old_limits.end());
  std::ranges::replace(limits, 0, -1);
  limits[0] = -1;
  if (H5Pget_layout(properties.get()) != H5D_CHUNKED) {
    // Filters would see only the addresses of data of variable length.
    const bool addresses =
        H5Tis_variable_str(type) > 0 || H5Tget_class(type) == H5T_VLEN;
    H5DatasetOptions options =
        addresses ? H5DatasetOptions() : session.options().datasets;
    options.appendable = true;
    TDICT_RETURN_IF_ERROR(SetChunking(
        properties.get(),
        ChunkShape(shape, static_cast<int64_t>(H5Tget_size(type)), options),
        options));
    TDICT_RETURN_IF_ERROR(Check(
        H5Pset_alloc_time(properties.get(), H5D_ALLOC_TIME_INCR), kCreating));
  }
  TDICT_ASSIGN_OR_RETURN(const Id space, MakeSpace(shape, limits));
  return OwnUnlinked(H5Dcreate_anon(session.file(), type, space.get(),
                                    properties.get(), H5P_DEFAULT),
                     kCreating);
}

absl::Status CheckOptions(const H5DatasetOptions& options) {
  if (options.gzip_level < 0 || options.gzip_level > 9)
    return Invalid("gzip_level is ", options.gzip_level,
                   ", and must be from 0 to 9");
  if (options.zstd_level < 0 || options.zstd_level > 22)
    return Invalid("zstd_level is ", options.zstd_level,
                   ", and must be from 0 to 22");
  if (options.gzip_level > 0 && options.zstd_level > 0)
    return Invalid("gzip and zstd cannot be used together");
  if (options.zstd_level > 0 && !IsBuiltIn(Codec::kZstd))
    return Unimplemented("tdict was built without zstd");
  if (options.chunk_rows < 0)
    return Invalid("chunk_rows is ", options.chunk_rows,
                   ", and cannot be negative");
  return absl::OkStatus();
}

}  // namespace tdict::internal::h5
