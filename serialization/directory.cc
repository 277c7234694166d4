#include "tdict/serialization/directory.h"

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/base/internal/text.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/directory/disk_tree.h"
#include "tdict/serialization/internal/directory/tree_changes.h"
#include "tdict/serialization/internal/directory/versions.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/tree/outline.h"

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

}  // namespace

absl::StatusOr<TensorDict> OpenDirectory(const std::filesystem::path& path,
                                         const OpenOptions& options) {
  TensorDict dict;
  TDICT_RETURN_IF_ERROR(internal::ReadOneVersion(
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
  TDICT_ASSIGN_OR_RETURN(const PathLock turn, internal::TakeTurn(path));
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

absl::Status internal::CheckDirectoryHolds(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(const Node root, OutlineToSave(dict));
  return TreePlan::Of(root, Spelling::kPortable, kDirectoryFormat).status();
}

}  // namespace tdict
