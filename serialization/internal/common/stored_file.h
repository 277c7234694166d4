// A format that is one file: mapping it, and finding its tensors.

#ifndef TDICT_SERIALIZATION_INTERNAL_COMMON_STORED_FILE_H_
#define TDICT_SERIALIZATION_INTERNAL_COMMON_STORED_FILE_H_

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/serialization/options.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal {

struct StoredFile {
  // Explains files that are commonly taken for data: empty ones, and Git LFS
  // pointers.
  static absl::StatusOr<StoredFile> Open(const std::filesystem::path& path,
                                         const OpenOptions& options);

  File file;
  Storage storage;
};

// A row-major view of `storage`. At an address that is not aligned it is a
// copy, which is refused if writes to it are meant to reach the file.
absl::StatusOr<Tensor> TensorAt(const Storage& storage, DType dtype,
                                const Shape& shape, int64_t offset);

// A range of a file that belongs to one leaf.
struct Region {
  std::string_view name;
  int64_t begin;
  int64_t end;
};
absl::Status CheckDisjoint(std::vector<Region> regions);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_COMMON_STORED_FILE_H_
