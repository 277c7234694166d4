#include "tdict/serialization/torchrl.h"

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/memmap/internal/file.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/internal/blob.h"
#include "tdict/serialization/internal/disk_tree.h"
#include "tdict/serialization/internal/json.h"
#include "tdict/serialization/internal/stored_file.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/ops.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using internal::Annotate;
using internal::kTorchRlMetadata;
using internal::Printable;

bool Exists(const fs::path& path) { return internal::Stat(path.native()).ok(); }

fs::path StorageDirectory(const fs::path& path) {
  return Exists(path / "buffer_metadata.json") ? path / "storage" : path;
}

absl::StatusOr<int64_t> ReadLength(const fs::path& path) {
  TDICT_ASSIGN_OR_RETURN(
      const auto file,
      internal::StoredFile::Open(path, {.loading = Loading::kRead}));
  const auto parse = [&]() -> absl::StatusOr<int64_t> {
    TDICT_ASSIGN_OR_RETURN(
        const Value metadata,
        internal::ParseJson(internal::TextOf(file.storage.bytes())));
    if (internal::IsTrue(metadata.Find("is_pytree")))
      return internal::Unimplemented(
          "the storage holds a pytree, not a tensordict");
    return internal::ReadInteger(metadata.Find("len"), "len");
  };
  return Annotate(parse(), Printable(path.native()));
}

// TorchRL counts the elements of the storage's first `ndim` dimensions.
absl::StatusOr<int64_t> FilledRows(internal::Dims batch_size, int64_t length,
                                   std::optional<int> ndim) {
  std::optional<int64_t> rows;
  for (int dims = 1; dims <= std::ssize(batch_size); ++dims) {
    const int64_t per_row = internal::Product(batch_size.subspan(1, dims - 1));
    if (ndim.value_or(dims) != dims || per_row == 0 || length < 0 ||
        length % per_row != 0 || length / per_row > batch_size[0])
      continue;
    if (rows && *rows != length / per_row)
      return internal::Precondition(
          "a length of ", length, " is ", *rows, " or ", length / per_row,
          " rows of ", ShapeToString(batch_size),
          "; give OpenTorchRlStorage() the storage's ndim, or read every row "
          "with OpenDirectory()");
    rows = length / per_row;
  }
  if (rows) return *rows;
  return internal::DataLoss("a length of ", length, " does not fit batch size ",
                            ShapeToString(batch_size),
                            ndim ? absl::StrCat(" with ndim ", *ndim) : "");
}

absl::StatusOr<TensorDict> Padded(const TensorDict& rows, int64_t capacity) {
  const int64_t spare = capacity - rows.batch_size()[0];
  if (spare == 0) return rows;
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, rows.Gather({0}));
  TDICT_ASSIGN_OR_RETURN(TensorDict zeros, ZerosLike(first));
  TDICT_ASSIGN_OR_RETURN(
      zeros, zeros.Expand(internal::WithSize(rows.batch_size(), 0, spare)));
  return LazyConcat({rows, zeros});
}

}  // namespace

bool IsTorchRlStorage(const fs::path& path) {
  return Exists(StorageDirectory(path) / kTorchRlMetadata);
}

absl::StatusOr<TensorDict> OpenTorchRlStorage(const fs::path& path,
                                              const OpenOptions& options,
                                              std::optional<int> ndim) {
  const fs::path directory = StorageDirectory(path);
  TDICT_ASSIGN_OR_RETURN(const int64_t length,
                         ReadLength(directory / kTorchRlMetadata));
  OpenOptions of_root = options;
  of_root.subtree = {};
  TDICT_ASSIGN_OR_RETURN(const TensorDict all,
                         OpenDirectory(directory, of_root));
  TDICT_ASSIGN_OR_RETURN(const int64_t rows,
                         Annotate(FilledRows(all.batch_size(), length, ndim),
                                  Printable(directory.native())));
  TDICT_ASSIGN_OR_RETURN(const TensorDict filled, all.Index({Slice(0, rows)}));
  return filled.GetDict(options.subtree);
}

absl::Status SaveTorchRlStorage(const TensorDict& rows, int64_t capacity,
                                const fs::path& path,
                                const SaveOptions& options) {
  if (rows.rank() == 0 || rows.batch_size()[0] == 0 ||
      rows.batch_size()[0] > capacity)
    return internal::Invalid("a TorchRL storage needs from 1 to ", capacity,
                             " rows, but the batch size is ",
                             ShapeToString(rows.batch_size()));
  TDICT_ASSIGN_OR_RETURN(const TensorDict padded, Padded(rows, capacity));
  TDICT_ASSIGN_OR_RETURN(const internal::Node root,
                         internal::OutlineToSave(padded));
  TDICT_ASSIGN_OR_RETURN(
      const std::string metadata,
      internal::ToJson(Value::Object{{"metadata", Value::Object{}},
                                     {"is_pytree", false},
                                     {"len", rows.batch_size()[0]}}));
  return internal::SaveTree(
      root, path, options, internal::TensorData::kCopy,
      internal::SideFile{kTorchRlMetadata, metadata, std::ssize(metadata)});
}

}  // namespace tdict
