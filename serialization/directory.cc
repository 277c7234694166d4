#include "tdict/serialization/directory.h"

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/serialization/internal/directory/disk_tree.h"
#include "tdict/serialization/internal/directory/tree_changes.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/memory_backend.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::DiskFolder;
using internal::File;
using internal::Folder;
using internal::kDirectoryFormat;
using internal::Node;
using internal::PathLock;
using internal::Printable;
using internal::SaveTree;
using internal::TensorData;
using internal::TreeChecksum;

// The directory at `path`, or the old one that a save has set aside and not yet
// replaced.
absl::StatusOr<File> OpenRoot(const std::string& path) {
  absl::StatusOr<File> root = File::Open(path, O_RDONLY | O_DIRECTORY);
  if (!absl::IsNotFound(root.status())) return root;
  if (absl::StatusOr<File> old =
          File::Open(PathLock::DisplacedPath(path), O_RDONLY | O_DIRECTORY);
      old.ok())
    return old;
  return File::Open(path, O_RDONLY | O_DIRECTORY);
}

// Runs `read` until it has seen one version of the directory from start to end.
// A save deletes the version that it replaced, even under a reader.
absl::Status ReadOneVersion(
    const std::filesystem::path& path, const MapOptions& options,
    absl::FunctionRef<absl::Status(std::unique_ptr<Folder>)> read) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute,
                         internal::AbsolutePath(path));
  constexpr int kAttempts = 100;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    TDICT_ASSIGN_OR_RETURN(const File root, OpenRoot(absolute));
    TDICT_ASSIGN_OR_RETURN(const internal::FileInfo before, root.Stat());
    // `root` stays open, so that its inode cannot pass to a later version.
    TDICT_ASSIGN_OR_RETURN(File copy, File::Duplicate(root.fd(), root.path()));
    absl::Status status =
        read(std::make_unique<DiskFolder>(std::move(copy), options));
    if (const absl::StatusOr<internal::FileInfo> after =
            internal::Stat(root.path());
        after.ok() && after->id == before.id)
      return status;
  }
  return absl::AbortedError(absl::StrCat(Printable(absolute), " was replaced ",
                                         kAttempts,
                                         " times while it was being opened"));
}

// Waits for the turn to change a directory that exists.
absl::StatusOr<PathLock> TakeTurn(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute,
                         internal::AbsolutePath(path));
  absl::StatusOr<PathLock> turn = PathLock::Take(absolute, {});
  // That the directory is missing says more than that its lock is.
  if (!turn.ok()) TDICT_RETURN_IF_ERROR(OpenRoot(absolute).status());
  return turn;
}

absl::StatusOr<TensorDict> SaveAndOpen(const Node& root,
                                       const std::filesystem::path& path,
                                       IfExists if_exists, TensorData data) {
  TensorDict dict;
  TDICT_RETURN_IF_ERROR(
      SaveTree(root, path, {.if_exists = if_exists, .checksums = false}, data,
               {.open = [&] {
                 TDICT_ASSIGN_OR_RETURN(
                     dict, OpenDirectory(path, {.access = Access::kReadWrite}));
                 return absl::OkStatus();
               }}));
  return dict;
}

absl::StatusOr<TensorDict> CreateZeros(const TensorDict& model,
                                       const std::filesystem::path& path,
                                       const CreateDirectoryOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Node root, internal::OutlineToSave(model));
  return SaveAndOpen(
      root, path, options.if_exists,
      options.sparse ? TensorData::kSparseZeros : TensorData::kZeros);
}

// Adds to `result` what is found of the dict at `key`.
void Compare(const Folder& folder, const Value& meta, const Key& key,
             absl::Span<const TreeChecksum> checksums, Verification& result) {
  if (!internal::IsMetaIntact(meta) &&
      std::ranges::count(result.differing, Key()) == 0)
    result.differing.emplace_back();
  const bool stale = folder.Has(internal::kStaleMarker);
  absl::flat_hash_map<std::string_view, const Value*> entries;
  for (const auto& [name, entry] : *meta.As<Value::Object>())
    entries.emplace(name, &entry);
  for (const TreeChecksum& checksum : checksums) {
    const Value* stored =
        stale ? nullptr : entries.at(checksum.name)->Find(checksum.field);
    if (stored != nullptr && *stored == Value(checksum.computed)) continue;
    std::vector<Key>& keys =
        stored != nullptr ? result.differing : result.unchecked;
    if (const Key leaf = key.Child(checksum.name);
        keys.empty() || keys.back() != leaf)
      keys.push_back(leaf);
  }
}

}  // namespace

absl::StatusOr<TensorDict> OpenDirectory(const std::filesystem::path& path,
                                         const OpenOptions& options) {
  TensorDict dict;
  TDICT_RETURN_IF_ERROR(ReadOneVersion(
      path, {.access = options.access, .loading = options.loading},
      [&](std::unique_ptr<Folder> root) {
        TDICT_ASSIGN_OR_RETURN(
            const std::unique_ptr<Folder> folder,
            internal::FindFolder(std::move(root), options.subtree.names(),
                                 /*fields=*/false));
        internal::TreeHooks hooks;
        if (options.access == Access::kReadWrite) {
          hooks.on_dict = [](const Folder& own, const Value& meta, const Key&,
                             absl::Span<const TreeChecksum>) {
            return internal::MarkStale(own, meta);
          };
        }
        TDICT_ASSIGN_OR_RETURN(Node node, internal::ReadTree(*folder, hooks));
        TDICT_ASSIGN_OR_RETURN(
            dict, Annotate(internal::FinishOpening(std::move(node),
                                                   {.access = options.access}),
                           Printable(folder->path())));
        return absl::OkStatus();
      }));
  return dict;
}

absl::Status SaveDirectory(const TensorDict& dict,
                           const std::filesystem::path& path,
                           const SaveOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Node root, internal::OutlineToSave(dict));
  return SaveTree(root, path, options, TensorData::kCopy);
}

absl::StatusOr<TensorDict> CreateDirectory(
    const std::filesystem::path& path, const Shape& batch_size,
    const Schema& schema, const CreateDirectoryOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict model,
                         internal::RepeatedZeros(batch_size, schema));
  return CreateZeros(model, path, options);
}

absl::StatusOr<TensorDict> CreateDirectory(
    const std::filesystem::path& path, const Shape& batch_size,
    const TensorDict& example, const CreateDirectoryOptions& options) {
  TDICT_ASSIGN_OR_RETURN(
      const TensorDict model,
      example.Expand(internal::Concat(batch_size, example.batch_size())));
  return CreateZeros(model, path, options);
}

absl::StatusOr<TensorDict> MemmapFrom(const TensorDict& dict,
                                      const std::filesystem::path& path,
                                      const CreateDirectoryOptions& options) {
  TDICT_ASSIGN_OR_RETURN(Node root, internal::OutlineToSave(dict));
  TDICT_RETURN_IF_ERROR(internal::ForEachNode(
      root, [&](const Node& node, absl::Span<const std::string> key) {
        const Tensor* tensor = node.kind == Node::Kind::kNested
                                   ? &node.leaf->As<NestedTensor>()->values()
                                   : node.array.tensor();
        const internal::Mapping* mapping =
            tensor != nullptr ? internal::MappingOf(tensor->storage())
                              : nullptr;
        if (options.copy_existing || mapping == nullptr ||
            mapping->path.empty())
          return absl::OkStatus();
        return internal::Precondition(Key(key), " is already in ",
                                      Printable(mapping->path),
                                      "; set copy_existing to copy it");
      }));
  return SaveAndOpen(root, path, options.if_exists, TensorData::kCopy);
}

absl::Status AddToDirectory(const std::filesystem::path& path, const Key& key,
                            const Entry& entry, const SaveOptions& options) {
  if (key.empty()) return internal::Invalid("the key is empty");
  TDICT_RETURN_IF_ERROR(internal::CheckUncompressed(options, kDirectoryFormat));
  TDICT_ASSIGN_OR_RETURN(const PathLock turn, TakeTurn(path));
  const std::string& absolute = turn.target();
  // The deepest parent that exists takes the rest of the key.
  for (size_t depth = key.size() - 1;; --depth) {
    TDICT_ASSIGN_OR_RETURN(File root,
                           File::Open(absolute, O_RDONLY | O_DIRECTORY));
    const auto folder = internal::FindFolder(
        std::make_unique<DiskFolder>(std::move(root), MapOptions{}),
        key.names().first(depth), /*fields=*/true);
    if (depth > 0 && absl::IsNotFound(folder.status())) continue;
    TDICT_RETURN_IF_ERROR(folder.status());
    const Key rest(key.names().subspan(depth));
    return Annotate(internal::AddToFolder(**folder, rest, entry, options),
                    "cannot add ", key, " to ", Printable(absolute));
  }
}

absl::Status RefreshDirectory(TensorDict& dict,
                              const std::filesystem::path& path,
                              const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict fresh, OpenDirectory(path, options));
  internal::MemoryBackend* old = internal::MemoryBackend::Of(dict);
  const internal::MemoryBackend* found = internal::MemoryBackend::Of(fresh);
  if (old == nullptr || found == nullptr) {
    return internal::Precondition(
        "only a plain dict can be refreshed in place; open ",
        Printable(path.native()), " again");
  }
  for (const internal::Phase phase :
       {internal::Phase::kCheck, internal::Phase::kCommit}) {
    TDICT_RETURN_IF_ERROR(Annotate(old->Adopt(*found, phase),
                                   "cannot refresh from ",
                                   Printable(path.native())));
  }
  if (dict.is_locked()) dict.Lock();
  return absl::OkStatus();
}

absl::StatusOr<Verification> VerifyDirectory(
    const std::filesystem::path& path) {
  Verification result;
  const auto compare = [&](const Folder& folder, const Value& meta,
                           const Key& key,
                           absl::Span<const TreeChecksum> checksums) {
    Compare(folder, meta, key, checksums, result);
    return absl::OkStatus();
  };
  Node node;
  TDICT_RETURN_IF_ERROR(
      ReadOneVersion(path, {}, [&](std::unique_ptr<Folder> root) {
        result = {};
        TDICT_ASSIGN_OR_RETURN(
            node,
            internal::ReadTree(
                *root, {.audit = true, .stand_ins = true, .on_dict = compare}));
        return absl::OkStatus();
      }));
  return internal::Conclude(std::move(result), std::move(node), path.native());
}

absl::Status SealDirectory(const std::filesystem::path& path) {
  const auto seal = [](const Folder& folder, const Value&, const Key&,
                       absl::Span<const TreeChecksum> checksums) {
    return internal::SealFolder(folder, checksums);
  };
  TDICT_ASSIGN_OR_RETURN(const PathLock turn, TakeTurn(path));
  return ReadOneVersion(path, {}, [&](std::unique_ptr<Folder> root) {
    return internal::ReadTree(
               *root, {.audit = true, .stand_ins = true, .on_dict = seal})
        .status();
  });
}

}  // namespace tdict
