#include "tdict/serialization/torchrl.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/directory/disk_tree.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/ops.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using internal::Annotate;
using internal::kTorchRlMetadata;
using internal::Printable;

constexpr const char* kH5Checkpoint = "checkpoint.h5";

// A child of a dict may have any of TorchRL's names, but is a directory.
bool IsFile(const fs::path& path) {
  return internal::Stat(path.native())
      .value_or(internal::FileInfo())
      .is_regular();
}

fs::path StorageDirectory(const fs::path& path) {
  return IsFile(path / internal::kTorchRlBufferMetadata)
             ? path / internal::kTorchRlStorageFolder
             : path;
}

absl::StatusOr<Value> ReadJson(const fs::path& path) {
  TDICT_ASSIGN_OR_RETURN(const auto file, internal::File::Open(path, O_RDONLY));
  TDICT_ASSIGN_OR_RETURN(const std::string text,
                         file.ReadAll(kMaxMetadataBytes));
  return Annotate(internal::ParseJson(text), Printable(path.native()));
}

absl::Status CheckForm(const fs::path& directory) {
  if (IsFile(directory / kH5Checkpoint) &&
      !IsFile(directory / kTorchRlMetadata))
    return internal::Unimplemented(Printable(directory.native()),
                                   " is from TorchRL's H5StorageCheckpointer, "
                                   "whose rows cannot be rebuilt; open its ",
                                   kH5Checkpoint,
                                   " for the arrays as they are stored");
  if (IsFile(directory / "_storage_shape" / internal::kMetaFile) &&
      IsFile(directory / "is_full" / internal::kMetaFile))
    return internal::Unimplemented(
        Printable(directory.native()),
        " is from TorchRL's FlatStorageCheckpointer or "
        "NestedStorageCheckpointer, whose rows "
        "cannot be rebuilt; save it with the default checkpointer, or read the "
        "arrays as they are stored with OpenDirectory()");
  return absl::OkStatus();
}

// How much of a storage is filled.
struct Filling {
  // The elements of the storage's first `ndim` dimensions.
  int64_t length = 0;
  // Known if tdict saved it.
  std::optional<int64_t> rows;
  // The next row to write, and how many were written, if the writer was saved.
  std::optional<int64_t> cursor;
  std::optional<int64_t> written;

  static absl::StatusOr<Filling> Of(const fs::path& directory) {
    const auto optional = [](const Value* value) {
      const absl::StatusOr<int64_t> number = internal::ReadInteger(value, "");
      return number.ok() ? std::optional(*number) : std::nullopt;
    };
    const std::string name = Printable((directory / kTorchRlMetadata).native());
    TDICT_ASSIGN_OR_RETURN(const Value storage,
                           ReadJson(directory / kTorchRlMetadata));
    if (internal::IsTrue(storage.Find("is_pytree")))
      return internal::Unimplemented(
          name, ": the TorchRL storage holds a pytree, not a tensordict");
    Filling filling;
    TDICT_ASSIGN_OR_RETURN(
        filling.length,
        Annotate(internal::ReadInteger(storage.Find("len"), "len"), name));
    if (const Value* ours = storage.Find(internal::kTreeExtension)) {
      TDICT_RETURN_IF_ERROR(Annotate(
          internal::CheckExtensionVersion(ours->Find("version")), name));
      filling.rows = optional(ours->Find("rows"));
    }
    const fs::path buffer = directory / "..";
    const fs::path writer = buffer / internal::kTorchRlWriterMetadata;
    if (!IsFile(writer) || !IsFile(buffer / internal::kTorchRlBufferMetadata) ||
        internal::Stat(buffer / internal::kTorchRlStorageFolder)
                .value_or(internal::FileInfo())
                .id !=
            internal::Stat(directory).value_or(internal::FileInfo()).id)
      return filling;
    TDICT_ASSIGN_OR_RETURN(const Value state, ReadJson(writer));
    filling.cursor = optional(state.Find("cursor"));
    filling.written = optional(state.Find("write_count"));
    return filling;
  }

  // Whether the writer would be where it is with so many rows filled.
  bool Agrees(int64_t filled, int64_t capacity) const {
    if (!cursor) return false;
    return filled == capacity
               ? written.value_or(capacity) >= capacity
               : filled == *cursor && written.value_or(0) < capacity;
  }
};

absl::StatusOr<int64_t> FilledRows(internal::Dims batch_size,
                                   const Filling& filling,
                                   std::optional<int> ndim) {
  const int64_t length = filling.length;
  std::vector<int64_t> counts;
  for (int dims = 1; dims <= std::ssize(batch_size); ++dims) {
    const int64_t per_row = internal::Product(batch_size.subspan(1, dims - 1));
    if (ndim.value_or(dims) != dims || per_row == 0 || length < 0 ||
        length % per_row != 0 || length / per_row > batch_size[0])
      continue;
    const int64_t rows = length / per_row;
    if ((ndim || filling.rows.value_or(rows) == rows) &&
        std::ranges::count(counts, rows) == 0)
      counts.push_back(rows);
  }
  if (counts.empty())
    return internal::DataLoss("a length of ", length,
                              " does not fit batch size ",
                              ShapeToString(batch_size),
                              ndim ? absl::StrCat(" with ndim ", *ndim) : "");
  const auto agrees = [&](int64_t rows) {
    return filling.Agrees(rows, batch_size[0]);
  };
  if (counts.size() == 1) return counts[0];
  if (std::ranges::count_if(counts, agrees) == 1)
    return *std::ranges::find_if(counts, agrees);
  return internal::Precondition(
      "a length of ", length, " is ", counts[0], " or ", counts[1], " rows of ",
      ShapeToString(batch_size),
      "; give OpenTorchRlStorage() the storage's ndim, or read every row "
      "with OpenDirectory()");
}

// `front` and then `back`, with no start of an episode where they meet.
absl::StatusOr<TensorDict> Seamless(const TensorDict& front,
                                    const TensorDict& back) {
  TDICT_ASSIGN_OR_RETURN(std::vector<int64_t> starts, front.GetEpisodeStarts());
  TDICT_ASSIGN_OR_RETURN(const internal::Boundaries later,
                         back.backend().GetBoundaries());
  later.AppendTo(starts, back.size(0), front.size(0));
  TDICT_ASSIGN_OR_RETURN(TensorDict both, LazyConcat({front, back}));
  both.backend().SetBoundaries(internal::Boundaries(std::move(starts)));
  return both;
}

// `ring` from its row `oldest` on, and then the rows before that.
absl::StatusOr<TensorDict> Rotated(const TensorDict& ring, int64_t oldest) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict older,
                         ring.Index({Slice(oldest, kEnd)}));
  TDICT_ASSIGN_OR_RETURN(const TensorDict newer,
                         ring.Index({Slice(0, oldest)}));
  return Seamless(older, newer);
}

absl::StatusOr<TensorDict> Padded(const TensorDict& rows, int64_t capacity) {
  const int64_t spare = capacity - rows.batch_size()[0];
  if (spare == 0) return rows;
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, rows.Gather({0}));
  TDICT_ASSIGN_OR_RETURN(TensorDict zeros, ZerosLike(first));
  TDICT_ASSIGN_OR_RETURN(
      zeros, zeros.Expand(internal::WithSize(rows.batch_size(), 0, spare)));
  return Seamless(rows, zeros);
}

absl::Status SaveCheckpoint(const TensorDict& rows, int64_t capacity,
                            const fs::path& path, const SaveOptions& options,
                            int ndim, bool whole_buffer) {
  if (rows.rank() == 0 || rows.batch_size()[0] == 0 ||
      rows.batch_size()[0] > capacity)
    return internal::Invalid("a TorchRL storage needs from 1 to ", capacity,
                             " rows, but the batch size is ",
                             ShapeToString(rows.batch_size()));
  if (ndim < 1 || ndim > rows.rank())
    return internal::Invalid("ndim is ", ndim, ", but the batch size is ",
                             ShapeToString(rows.batch_size()));
  TDICT_ASSIGN_OR_RETURN(const TensorDict padded, Padded(rows, capacity));
  TDICT_ASSIGN_OR_RETURN(const internal::Node root,
                         internal::OutlineToSave(padded));
  const int64_t count = rows.batch_size()[0];
  internal::TreeExtras extras{
      .folder = whole_buffer ? internal::kTorchRlStorageFolder : ""};
  std::vector<std::pair<std::string, Value::Object>> files = {
      {fs::path(extras.folder) / kTorchRlMetadata,
       {{"metadata", Value::Object{}},
        {"is_pytree", false},
        {"len",
         internal::Product(internal::Dims(rows.batch_size()).first(ndim))},
        {std::string(internal::kTreeExtension),
         Value::Object{{"version", internal::kExtensionVersion},
                       {"rows", count}}}}}};
  if (whole_buffer) {
    files.push_back({internal::kTorchRlWriterMetadata,
                     {{"cursor", count % capacity}, {"write_count", count}}});
    files.push_back(
        {internal::kTorchRlBufferMetadata, {{"batch_size", Value()}}});
  }
  for (const auto& [name, members] : files) {
    TDICT_ASSIGN_OR_RETURN(std::string text, internal::ToJson(members));
    extras.files.push_back({name, std::move(text)});
  }
  return internal::SaveTree(root, path, options, internal::TensorData::kCopy,
                            extras);
}

}  // namespace

bool IsTorchRlStorage(const fs::path& path) {
  const fs::path directory = StorageDirectory(path);
  return IsFile(directory / kTorchRlMetadata) ||
         (directory != path && IsFile(directory / kH5Checkpoint));
}

absl::StatusOr<fs::path> internal::StorageToCheck(const fs::path& path) {
  if (!IsTorchRlStorage(path)) return path;
  // A length that is only ambiguous is no damage.
  if (const absl::Status opens = OpenTorchRlStorage(path).status();
      !absl::IsFailedPrecondition(opens))
    TDICT_RETURN_IF_ERROR(opens);
  return StorageDirectory(path);
}

absl::StatusOr<TensorDict> OpenTorchRlStorage(const fs::path& path,
                                              const OpenOptions& options,
                                              std::optional<int> ndim) {
  const fs::path directory = StorageDirectory(path);
  TDICT_RETURN_IF_ERROR(CheckForm(directory));
  TDICT_ASSIGN_OR_RETURN(const Filling filling, Filling::Of(directory));
  OpenOptions of_root = options;
  of_root.subtree = {};
  TDICT_ASSIGN_OR_RETURN(const TensorDict all,
                         OpenDirectory(directory, of_root));
  TDICT_ASSIGN_OR_RETURN(const int64_t rows,
                         Annotate(FilledRows(all.batch_size(), filling, ndim),
                                  Printable(directory.native())));
  TDICT_ASSIGN_OR_RETURN(TensorDict filled, all.Index({Slice(0, rows)}));
  TDICT_ASSIGN_OR_RETURN(filled, filled.GetDict(options.subtree));
  const int64_t cursor = filling.cursor.value_or(0);
  const bool wrapped =
      rows == all.batch_size()[0] && cursor > 0 && cursor < rows;
  return options.oldest_first && wrapped ? Rotated(filled, cursor) : filled;
}

absl::Status SaveTorchRlStorage(const TensorDict& rows, int64_t capacity,
                                const fs::path& path,
                                const SaveOptions& options, int ndim) {
  return SaveCheckpoint(rows, capacity, path, options, ndim,
                        /*whole_buffer=*/false);
}

absl::Status SaveTorchRlBuffer(const TensorDict& rows, int64_t capacity,
                               const fs::path& path, const SaveOptions& options,
                               int ndim) {
  return SaveCheckpoint(rows, capacity, path, options, ndim,
                        /*whole_buffer=*/true);
}

}  // namespace tdict
