#include "tdict/serialization/internal/common/stored_file.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/serialization/internal/common/not_data.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

absl::StatusOr<StoredFile> StoredFile::Open(const std::filesystem::path& path,
                                            const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(path));
  TDICT_ASSIGN_OR_RETURN(File file,
                         File::Open(absolute, OpenFlags(options.access)));
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatRegular(file));
  if (info.size == 0) return DataLoss(Printable(absolute), " is empty");
  TDICT_ASSIGN_OR_RETURN(
      Storage storage,
      LoadFile(file, info, info.size,
               {.access = options.access, .loading = options.loading}));
  const std::string_view text = TextOf(storage.bytes());
  // A consolidated file starts with a tensor's bytes, which could be such a
  // pointer, but ends in zeros.
  if (text.back() != '\0')
    TDICT_RETURN_IF_ERROR(CheckNotLfsPointer(text, absolute));
  return StoredFile{std::move(file), std::move(storage)};
}

absl::StatusOr<Tensor> TensorAt(const Storage& storage, DType dtype,
                                const Shape& shape, int64_t offset) {
  if ((reinterpret_cast<uintptr_t>(storage.data()) + offset) %
          ElementAlignment(dtype) ==
      0)
    return Tensor::FromStorage(storage, dtype, shape, offset);
  TDICT_ASSIGN_OR_RETURN(const int64_t size, CountBytes(dtype, shape));
  TDICT_ASSIGN_OR_RETURN(
      const Tensor bytes,
      Tensor::FromStorage(storage, DType::kUInt8, {size}, offset));
  if (size > 0 && storage.is_shared() &&
      storage.access() == Access::kReadWrite) {
    return Precondition(TypeString(dtype, shape), " at byte ", offset,
                        " is not aligned, so it cannot be opened read-write; "
                        "save the file again");
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor copy, bytes.Clone());
  TDICT_ASSIGN_OR_RETURN(Tensor tensor,
                         Tensor::FromStorage(copy.storage(), dtype, shape));
  return storage.access() == Access::kReadOnly ? tensor.AsReadOnly() : tensor;
}

absl::Status CheckDisjoint(std::vector<Region> regions) {
  std::erase_if(
      regions, [](const Region& region) { return region.begin == region.end; });
  const auto by_start = [](const Region& a, const Region& b) {
    return a.begin < b.begin;
  };
  if (!std::is_sorted(regions.begin(), regions.end(), by_start))
    std::sort(regions.begin(), regions.end(), by_start);
  for (size_t i = 1; i < regions.size(); ++i) {
    if (regions[i].begin < regions[i - 1].end)
      return DataLoss(Quote(regions[i - 1].name), " and ",
                      Quote(regions[i].name), " overlap at byte ",
                      regions[i].begin);
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal
