// What the metadata of a Zarr array says, in version 2 or 3.

#ifndef TDICT_PERSISTENT_INTERNAL_ZARR_ARRAY_FORMAT_H_
#define TDICT_PERSISTENT_INTERNAL_ZARR_ARRAY_FORMAT_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/persistent/internal/chunks/codecs.h"
#include "tdict/tensor/dtype.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensordict/value.h"

namespace tdict::internal::zarr {

struct ArrayFormat {
  // Both return DataLoss for metadata that is damaged, and Unimplemented, with
  // a few words for an opaque leaf, for an array that tdict cannot read.
  static absl::StatusOr<ArrayFormat> FromVersion2(const Value& json);
  static absl::StatusOr<ArrayFormat> FromVersion3(const Value& json);

  // The name of the file with these coordinates in the grid of files.
  std::string FileName(Dims coordinates) const;

  DType dtype = DType::kUInt8;
  Shape shape;
  // The part of the array that one file holds: a chunk, or a shard of chunks.
  Shape file_shape;
  // Its shape is in the order of `shape`.
  Chunking chunking;
  // The dimensions of a stored chunk, from the slowest to the fastest.
  std::vector<int> order;
  // One element, little-endian.
  std::string fill;

  // A shard has an index with the offset and size of each of its chunks.
  struct Index {
    bool is_at_end = true;
    bool has_crc32c = false;
  };
  std::optional<Index> index;

  // Whether a file's name starts with "c", and what joins its parts.
  bool has_prefix = false;
  char separator = '.';
};

}  // namespace tdict::internal::zarr

#endif  // TDICT_PERSISTENT_INTERNAL_ZARR_ARRAY_FORMAT_H_
