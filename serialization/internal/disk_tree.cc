#include "tdict/serialization/internal/disk_tree.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/memmap/internal/replacement.h"
#include "tdict/serialization/internal/json.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/internal/thread_pool.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

// A Git LFS pointer is a few lines of text.
constexpr int64_t kShortestPointer = 100;
constexpr int64_t kLongestPointer = 1024;

absl::StatusOr<std::string> ReadText(const File& file, int64_t size) {
  std::string text(size, '\0');
  TDICT_RETURN_IF_ERROR(file.ReadAt(
      0,
      absl::MakeSpan(reinterpret_cast<std::byte*>(text.data()), text.size())));
  TDICT_RETURN_IF_ERROR(CheckNotLfsPointer(text, file.path()));
  return text;
}

// Exclusive, so that two keys cannot share a file where letter case is ignored.
absl::Status CreateFile(const File& root, const std::string& name,
                        absl::FunctionRef<absl::Status(const File&)> fill) {
  TDICT_ASSIGN_OR_RETURN(File file,
                         root.OpenAt(name, O_WRONLY | O_CREAT | O_EXCL));
  TDICT_RETURN_IF_ERROR(fill(file));
  return file.Close();
}

absl::Status WriteBlobFiles(TreePlan& plan, const File& root,
                            const SaveOptions& options, TensorData data) {
  // A file that takes several writes, or none, is made beforehand.
  const auto is_one_write = [&](size_t i) {
    const Blob& blob = plan.blobs[i];
    return blob.parts.size() == 1 && blob.size > 0 && blob.size <= kChunkBytes;
  };
  for (size_t i = 0; i < plan.blobs.size(); ++i) {
    const int64_t size = plan.blobs[i].size;
    if (data != TensorData::kCopy && plan.is_tensor_data[i])
      plan.blobs[i] = Blob();
    if (is_one_write(i)) continue;
    TDICT_RETURN_IF_ERROR(
        CreateFile(root, plan.blob_paths[i], [&](const File& file) {
          return data == TensorData::kSparseZeros ? file.Resize(size)
                                                  : file.Reserve(size);
        }));
  }
  Meter meter(options.progress, TotalSize(plan.blobs));
  return StreamBlobs(
      absl::MakeSpan(plan.blobs), options.checksums, meter,
      [&](absl::Span<const Chunk> chunks) {
        for (size_t next = 0; next < chunks.size();) {
          const size_t blob = chunks[next].blob;
          TDICT_ASSIGN_OR_RETURN(
              File file,
              root.OpenAt(
                  plan.blob_paths[blob],
                  is_one_write(blob) ? O_WRONLY | O_CREAT | O_EXCL : O_WRONLY));
          for (; next < chunks.size() && chunks[next].blob == blob; ++next)
            TDICT_RETURN_IF_ERROR(
                file.WriteAt(chunks[next].offset, chunks[next].bytes));
          // Starting the disk now leaves the syncs little to wait for.
          if (options.sync)
            sync_file_range(file.fd(), 0, 0, SYNC_FILE_RANGE_WRITE);
          TDICT_RETURN_IF_ERROR(file.Close());
        }
        return absl::OkStatus();
      });
}

absl::Status SyncTree(const TreePlan& plan, const File& root) {
  std::vector<std::string> paths = plan.blob_paths;
  for (const TreePlan::Meta& meta : plan.metas) paths.push_back(meta.path);
  paths.insert(paths.end(), plan.folders.begin(), plan.folders.end());
  TDICT_RETURN_IF_ERROR(ParallelTry(std::ssize(paths), [&](int64_t i) {
    TDICT_ASSIGN_OR_RETURN(const File file, root.OpenAt(paths[i], O_RDONLY));
    return file.Sync();
  }));
  return root.Sync();
}

bool IsLitter(std::string_view name) {
  return name == ".DS_Store" || name == "__MACOSX" || name == "Thumbs.db" ||
         name.starts_with("._") || name.starts_with(".tdict-") ||
         name.ends_with(".tdict-save");
}

bool LooksLikeOurMeta(const File& directory) {
  const absl::StatusOr<File> file = directory.OpenAt(kMetaFile, O_RDONLY);
  const absl::StatusOr<FileInfo> info =
      file.ok() ? StatRegular(*file) : file.status();
  if (!info.ok() || info->size > kMaxMetadataBytes) return false;
  // Not parsed, so that a damaged save can still be replaced.
  const std::string text = ReadText(*file, info->size).value_or("");
  return (absl::StrContains(text, "\"_type\"") &&
          absl::StrContains(text, "<class '")) ||
         absl::StrContains(text, "\"torch.");
}

absl::Status CheckOurs(const File& directory, int depth) {
  const auto refuse = [&](std::string_view name) {
    return Precondition("it holds ",
                        Printable(absl::StrCat(directory.path(), "/", name)),
                        ", which is not part of a saved dict");
  };
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         directory.List());
  const bool described = LooksLikeOurMeta(directory);
  for (const std::string& name : names) {
    if (IsLitter(name)) continue;
    struct stat info{};
    if (fstatat(directory.fd(), name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0)
      return ErrnoError(errno, "find", name);
    if (depth == 0 && !described) return refuse(name);
    if (S_ISDIR(info.st_mode)) {
      if (depth > 3 * kMaxDepth) return refuse(name);
      TDICT_ASSIGN_OR_RETURN(const File child,
                             directory.OpenAt(name, O_RDONLY | O_DIRECTORY));
      TDICT_RETURN_IF_ERROR(CheckOurs(child, depth + 1));
      continue;
    }
    const bool usual = name == kMetaFile || name.ends_with(".memmap") ||
                       name == kTorchRlMetadata || name == "other.pickle" ||
                       name == "pickle.pkl";
    const bool raw_spelling =
        S_ISLNK(info.st_mode) &&
        (usual || directory.StatAt(EscapeKey(name) + "/" + kMetaFile).ok());
    if (!(usual && described) && !raw_spelling) return refuse(name);
  }
  return absl::OkStatus();
}

}  // namespace

bool DiskFolder::Has(const std::string& name) const {
  return faccessat(directory_.fd(), name.c_str(), F_OK, 0) == 0;
}

absl::StatusOr<std::unique_ptr<Folder>> DiskFolder::Enter(
    const std::string& name) const {
  TDICT_ASSIGN_OR_RETURN(File child,
                         directory_.OpenAt(name, O_RDONLY | O_DIRECTORY));
  return std::make_unique<DiskFolder>(std::move(child), options_);
}

absl::StatusOr<Tensor> DiskFolder::Load(const std::string& name,
                                        std::optional<int64_t> size) const {
  TDICT_ASSIGN_OR_RETURN(const File file,
                         directory_.OpenAt(name, OpenFlags(options_.access)));
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatRegular(file));
  // A pointer can be longer than a small leaf, and would then pass for its
  // data.
  if (info.size != size && info.size >= kShortestPointer &&
      info.size <= kLongestPointer)
    TDICT_RETURN_IF_ERROR(ReadText(file, info.size).status());
  TDICT_ASSIGN_OR_RETURN(
      const Storage storage,
      LoadFile(file, info, std::min(info.size, size.value_or(info.size)),
               options_));
  return Tensor::FromStorage(storage, DType::kUInt8, {storage.size()});
}

absl::StatusOr<Value> DiskFolder::ReadMeta() const {
  const absl::StatusOr<File> file = directory_.OpenAt(kMetaFile, O_RDONLY);
  if (absl::IsNotFound(file.status()))
    return DataLoss(Printable(path()), " has no ", kMetaFile,
                    ": it is not a saved dict, or the file is missing");
  TDICT_RETURN_IF_ERROR(file.status());
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatRegular(*file));
  if (info.size > kMaxMetadataBytes)
    return Exhausted(Printable(file->path()), " has ", info.size,
                     " bytes; the limit is ", kMaxMetadataBytes);
  TDICT_ASSIGN_OR_RETURN(const std::string text, ReadText(*file, info.size));
  return Annotate(ParseJson(text), Printable(file->path()));
}

absl::Status WriteTree(TreePlan& plan, const File& root,
                       const SaveOptions& options, TensorData data) {
  for (const std::string& folder : plan.folders)
    TDICT_RETURN_IF_ERROR(root.MakeDirectoryAt(folder));
  TDICT_RETURN_IF_ERROR(WriteBlobFiles(plan, root, options, data));
  for (const auto& [path, target] : plan.links) {
    TDICT_RETURN_IF_ERROR(Perform("link", path, [&] {
      return symlinkat(target.c_str(), root.fd(), path.c_str());
    }));
  }
  TDICT_RETURN_IF_ERROR(ParallelTry(std::ssize(plan.metas), [&](int64_t i) {
    TDICT_ASSIGN_OR_RETURN(const std::string text,
                           plan.MetaText(i, options.checksums));
    return CreateFile(root, plan.metas[i].path, [&](const File& file) {
      return file.WriteAt(0, BytesOf(text));
    });
  }));
  return options.sync ? SyncTree(plan, root) : absl::OkStatus();
}

absl::Status SaveTree(const Node& root, const std::filesystem::path& path,
                      const SaveOptions& options, TensorData data,
                      const std::optional<SideFile>& side_file) {
  TDICT_RETURN_IF_ERROR(CheckUncompressed(options, kDirectoryFormat));
  TDICT_ASSIGN_OR_RETURN(
      TreePlan plan, TreePlan::Of(root, Spelling::kPortable, kDirectoryFormat));
  TDICT_ASSIGN_OR_RETURN(
      Replacement replacement,
      Replacement::Begin(path, {.kind = Replacement::Kind::kDirectory,
                                .if_exists = options.if_exists,
                                .sync = options.sync}));
  if (replacement.replaces())
    TDICT_RETURN_IF_ERROR(CheckHoldsOnlyADict(replacement.target()));
  TDICT_ASSIGN_OR_RETURN(const File staged, replacement.CreateStaged());
  if (side_file) {
    TDICT_RETURN_IF_ERROR(
        CreateFile(staged, side_file->name, [&](const File& file) {
          TDICT_RETURN_IF_ERROR(file.Reserve(side_file->size));
          TDICT_RETURN_IF_ERROR(file.WriteAt(0, BytesOf(side_file->front)));
          return options.sync ? file.Sync() : absl::OkStatus();
        }));
  }
  TDICT_RETURN_IF_ERROR(WriteTree(plan, staged, options, data));
  // Again, because a long save gives others time to put something there.
  if (replacement.replaces())
    TDICT_RETURN_IF_ERROR(CheckHoldsOnlyADict(replacement.target()));
  return replacement.Commit();
}

absl::Status CheckHoldsOnlyADict(const std::string& path) {
  TDICT_ASSIGN_OR_RETURN(const File directory,
                         File::Open(path, O_RDONLY | O_DIRECTORY));
  return Annotate(CheckOurs(directory, 0), "will not replace ",
                  Printable(path));
}

}  // namespace tdict::internal
