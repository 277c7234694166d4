// Writes the chunks of one array in Zarr version 3, as its bytes arrive.

#ifndef TDICT_PERSISTENT_INTERNAL_ZARR_ARRAY_WRITER_H_
#define TDICT_PERSISTENT_INTERNAL_ZARR_ARRAY_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/persistent/internal/zarr/array_format.h"
#include "tdict/serialization/options.h"
#include "tdict/tensordict/value.h"

namespace tdict::internal::zarr {

inline Value ListOf(Dims sizes) {
  return Value::List(sizes.begin(), sizes.end());
}

// Each chunk is a run of the row-major elements: whole rows where those are
// small. Unless one chunk holds all of a run, the chunks are packed into
// shards, so that they can be small without taking a file each.
class ArrayWriter {
 public:
  // `root` and `options` must outlive it. `folder` exists within `root`.
  ArrayWriter(const File& root, std::string folder, DType dtype, Shape shape,
              const SaveOptions& options);

  // Takes the next bytes of the elements.
  absl::Status Add(absl::Span<const std::byte> bytes);

  // All but the attributes.
  Value::Object Metadata() const;

 private:
  std::string Encode(std::string_view elements) const;
  absl::Status Store(absl::Span<const std::string> chunks);
  absl::Status AppendToFile(int64_t shard, std::string_view bytes,
                            bool is_last);

  const File& root_;
  const SaveOptions& options_;
  std::string folder_;
  // Has the shapes, and names the files.
  ArrayFormat format_;
  // The dimension that the chunks cut. Each position of the dimensions before
  // it starts a run.
  size_t dim_ = 0;
  int64_t run_bytes_ = 0;
  int64_t chunks_per_run_ = 1;
  int64_t chunks_per_shard_ = 1;

  // The start of the next chunk.
  std::string pending_;
  int64_t chunks_done_ = 0;
  // Of the shard that is being written.
  std::string index_;
  int64_t file_size_ = 0;
};

}  // namespace tdict::internal::zarr

#endif  // TDICT_PERSISTENT_INTERNAL_ZARR_ARRAY_WRITER_H_
