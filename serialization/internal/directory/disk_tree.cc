#include "tdict/serialization/internal/directory/disk_tree.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/permissions.h"
#include "tdict/base/internal/files/replacement.h"
#include "tdict/base/internal/text.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/meter.h"
#include "tdict/serialization/internal/common/not_data.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {
namespace {

// A Git LFS pointer is a few lines of text.
constexpr int64_t kShortestPointer = 100;
constexpr int64_t kLongestPointer = 1024;

absl::StatusOr<std::string> ReadText(const File& file) {
  TDICT_ASSIGN_OR_RETURN(std::string text, file.ReadAll(kMaxMetadataBytes));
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
    return blob.parts.size() == 1 && blob.parts[0].tensor() != nullptr &&
           blob.size > 0 && blob.size <= kChunkBytes;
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
  Meter meter(&options.progress, TotalSize(plan.blobs));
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
          if (options.sync) file.StartSync();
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

// Gives each file and folder of `plan` the permissions of the one in `old` that
// it replaces. One that is new there gets those of the old root or its
// meta.json.
absl::Status CopyPermissions(const TreePlan& plan, const TreeExtras& extras,
                             const std::string& old, const File& staged) {
  std::vector<std::string> files = plan.blob_paths;
  for (const TreePlan::Meta& meta : plan.metas) files.push_back(meta.path);
  for (const TreeExtras::SideFile& side : extras.files)
    files.push_back(side.path);
  const auto copy = [&](const std::string& path, const std::string& fallback,
                        mode_t needed) {
    absl::StatusOr<Permissions> found =
        Permissions::Of(absl::StrCat(old, "/", path));
    if (!found.ok()) found = Permissions::Of(absl::StrCat(old, "/", fallback));
    if (!found.ok()) return absl::OkStatus();
    TDICT_ASSIGN_OR_RETURN(const File file, staged.OpenAt(path, O_RDONLY));
    found->With(extras.open ? needed : 0).ApplyTo(file);
    return absl::OkStatus();
  };
  TDICT_RETURN_IF_ERROR(ParallelTry(std::ssize(files), [&](int64_t i) {
    return copy(files[i], plan.metas[0].path, S_IRUSR | S_IWUSR);
  }));
  for (auto folder = plan.folders.rbegin(); folder != plan.folders.rend();
       ++folder)
    TDICT_RETURN_IF_ERROR(copy(*folder, ".", S_IRWXU));
  return absl::OkStatus();
}

// Refuses a replay buffer that has a live writer, whose rows would go nowhere.
// Each writer locks a byte of the control file, so no new one can start while
// the result is open.
absl::StatusOr<File> KeepWritersOut(const std::string& directory) {
  const std::string path = absl::StrCat(directory, "/", kReplayControlFile);
  TDICT_ASSIGN_OR_RETURN(const bool is_buffer, Exists(path));
  if (!is_buffer) return File();
  TDICT_ASSIGN_OR_RETURN(File control, File::Open(path, O_RDONLY));
  if (LockBytes(control.fd(), F_RDLCK, 0, 0) != EAGAIN) return control;
  return Precondition("will not replace ", Printable(directory),
                      ": it is a replay buffer that is open for writing; close "
                      "its writers first");
}

}  // namespace

bool DiskFolder::Has(const std::string& name) const {
  return directory_.Has(name);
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
    TDICT_RETURN_IF_ERROR(ReadText(file).status());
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
                    ", so it is not a saved dict, or that file is missing; ",
                    DescribeContents(directory_));
  TDICT_RETURN_IF_ERROR(file.status());
  TDICT_RETURN_IF_ERROR(StatRegular(*file).status());
  TDICT_ASSIGN_OR_RETURN(const std::string text, ReadText(*file));
  return Annotate(ParseJson(text), Printable(file->path()));
}

absl::Status WriteTree(TreePlan& plan, const File& root,
                       const SaveOptions& options, TensorData data) {
  for (const std::string& folder : plan.folders)
    TDICT_RETURN_IF_ERROR(root.MakeDirectoryAt(folder));
  TDICT_RETURN_IF_ERROR(WriteBlobFiles(plan, root, options, data));
  for (const auto& [path, target] : plan.links)
    TDICT_RETURN_IF_ERROR(root.MakeLinkAt(path, target));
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
                      const TreeExtras& extras) {
  TDICT_RETURN_IF_ERROR(CheckUncompressed(options, kDirectoryFormat));
  TDICT_ASSIGN_OR_RETURN(
      TreePlan plan, TreePlan::Of(root, Spelling::kPortable, kDirectoryFormat));
  if (!extras.folder.empty()) plan.PutIn(extras.folder);
  for (const TreeExtras::SideFile& side : extras.files) {
    const std::string folder = std::filesystem::path(side.path).parent_path();
    if (std::ranges::count(plan.folders, side.path) > 0)
      return CannotHold({std::filesystem::path(side.path).filename()},
                        kDirectoryFormat, "the format reserves this name");
    if (!folder.empty() && folder != extras.folder)
      plan.folders.push_back(folder);
  }
  TDICT_ASSIGN_OR_RETURN(
      Replacement replacement,
      Replacement::Begin(path,
                         {.kind = Replacement::Kind::kDirectory,
                          .replace = options.if_exists == IfExists::kReplace,
                          .sync = options.sync}));
  const std::string& old = replacement.target();
  if (replacement.replaces()) TDICT_RETURN_IF_ERROR(CheckHoldsOnlyADict(old));
  TDICT_ASSIGN_OR_RETURN(const File no_writers,
                         replacement.replaces() ? KeepWritersOut(old) : File());
  TDICT_ASSIGN_OR_RETURN(const File staged, replacement.CreateStaged());
  TDICT_RETURN_IF_ERROR(WriteTree(plan, staged, options, data));
  for (const TreeExtras::SideFile& side : extras.files) {
    TDICT_RETURN_IF_ERROR(CreateFile(staged, side.path, [&](const File& file) {
      TDICT_RETURN_IF_ERROR(file.Reserve(side.size));
      TDICT_RETURN_IF_ERROR(file.WriteAt(0, BytesOf(side.front)));
      return options.sync ? file.Sync() : absl::OkStatus();
    }));
    if (options.sync)
      TDICT_RETURN_IF_ERROR(SyncDirectory(
          (std::filesystem::path(replacement.staged_path()) / side.path)
              .parent_path()));
  }
  if (extras.fill)
    TDICT_RETURN_IF_ERROR(extras.fill(replacement.staged_path()));
  if (replacement.replaces()) {
    TDICT_RETURN_IF_ERROR(CopyPermissions(plan, extras, old, staged));
    // Again, because a long save gives other programs time to put something
    // there.
    TDICT_RETURN_IF_ERROR(CheckHoldsOnlyADict(old));
  }
  TDICT_RETURN_IF_ERROR(replacement.Commit(
      extras.folder.empty() ? kMetaFile : kTorchRlBufferMetadata));
  return extras.open ? extras.open() : absl::OkStatus();
}

}  // namespace tdict::internal
