#include "tdict/serialization/directory.h"

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/memmap/internal/replacement.h"
#include "tdict/serialization/internal/disk_tree.h"
#include "tdict/serialization/internal/json.h"
#include "tdict/tensor/internal/errors.h"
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
using internal::Printable;
using internal::Replacement;
using internal::SaveTree;
using internal::TensorData;
using internal::TreeChecksum;
using internal::TreePlan;

// The directory at `path`, or the old one that a save has set aside and not yet
// replaced.
absl::StatusOr<File> OpenRoot(const std::string& path) {
  absl::StatusOr<File> root = File::Open(path, O_RDONLY | O_DIRECTORY);
  if (!absl::IsNotFound(root.status())) return root;
  if (absl::StatusOr<File> old =
          File::Open(Replacement::DisplacedPath(path), O_RDONLY | O_DIRECTORY);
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
    internal::Fd copy(fcntl(root.fd(), F_DUPFD_CLOEXEC, 0));
    if (!copy.valid()) return internal::ErrnoError(errno, "open", absolute);
    absl::Status status = read(std::make_unique<DiskFolder>(
        File(std::move(copy), root.path()), options));
    if (const absl::StatusOr<internal::FileInfo> after =
            internal::Stat(root.path());
        after.ok() && after->id == before.id)
      return status;
  }
  return absl::AbortedError(absl::StrCat(Printable(absolute), " was replaced ",
                                         kAttempts,
                                         " times while it was being opened"));
}

absl::Status MarkStale(const Folder& folder, const Value& meta) {
  const Value::Object& members = *meta.As<Value::Object>();
  const bool has_checksums =
      std::any_of(members.begin(), members.end(), [](const auto& member) {
        return member.second.Find("crc32c") != nullptr;
      });
  if (!has_checksums || folder.Has(internal::kStaleMarker))
    return absl::OkStatus();
  const File& directory = DiskFolder::DirectoryOf(folder);
  TDICT_RETURN_IF_ERROR(
      directory.OpenAt(internal::kStaleMarker, O_WRONLY | O_CREAT).status());
  return directory.Sync();
}

absl::StatusOr<TensorDict> CreateZeros(const TensorDict& model,
                                       const std::filesystem::path& path,
                                       const CreateDirectoryOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Node root, internal::OutlineToSave(model));
  TDICT_RETURN_IF_ERROR(
      SaveTree(root, path, {.if_exists = options.if_exists, .checksums = false},
               options.sparse ? TensorData::kSparseZeros : TensorData::kZeros));
  return OpenDirectory(path, {.access = Access::kReadWrite});
}

// Rewrites a folder's meta.json atomically. Other changes of it wait until
// `change` has returned.
absl::Status ChangeMeta(const Folder& folder, bool sync,
                        absl::FunctionRef<absl::Status(Value&)> change) {
  const std::string path =
      absl::StrCat(folder.path(), "/", internal::kMetaFile);
  return internal::SaveFile(
      path, {.if_exists = IfExists::kReplace, .sync = sync},
      [&](const File& file) {
        TDICT_ASSIGN_OR_RETURN(Value meta, folder.ReadMeta());
        TDICT_RETURN_IF_ERROR(
            Annotate(internal::ReadObject(&meta, "the metadata").status(),
                     Printable(path)));
        TDICT_RETURN_IF_ERROR(change(meta));
        if (meta.Find(internal::kTreeExtension) == nullptr) {
          meta.As<Value::Object>()->emplace_back(
              internal::kTreeExtension,
              Value::Object{{"version", internal::kExtensionVersion}});
        }
        TDICT_ASSIGN_OR_RETURN(const std::string text, internal::ToJson(meta));
        return file.WriteAt(0, internal::BytesOf(text));
      });
}

// Each listing of a meta.json by its key, since a folder may have very many.
template <typename MaybeConstValue>
absl::flat_hash_map<std::string_view, MaybeConstValue*> Listings(
    MaybeConstValue& meta) {
  absl::flat_hash_map<std::string_view, MaybeConstValue*> listings;
  for (auto& [name, listing] : *meta.template As<Value::Object>())
    listings.emplace(name, &listing);
  return listings;
}

absl::Status SealFolder(const Folder& folder,
                        absl::Span<const TreeChecksum> checksums) {
  // Checksums must not reach the disk before the data that they describe.
  const File& directory = DiskFolder::DirectoryOf(folder);
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         directory.List());
  for (const std::string& name : names) {
    if (const absl::StatusOr<File> file = directory.OpenAt(name, O_RDONLY);
        file.ok() && name.ends_with(".memmap"))
      TDICT_RETURN_IF_ERROR(file->Sync());
  }
  TDICT_RETURN_IF_ERROR(ChangeMeta(folder, /*sync=*/true, [&](Value& meta) {
    auto listings = Listings(meta);
    for (const TreeChecksum& checksum : checksums) {
      Value::Object* fields = listings.contains(checksum.name)
                                  ? listings[checksum.name]->As<Value::Object>()
                                  : nullptr;
      if (fields == nullptr)
        return absl::AbortedError(absl::StrCat(
            Printable(folder.path()), " changed while it was being sealed"));
      std::erase_if(*fields, [&](const auto& field) {
        return field.first == checksum.field;
      });
      fields->emplace_back(checksum.field, checksum.computed);
    }
    return absl::OkStatus();
  }));
  return folder.Has(internal::kStaleMarker)
             ? directory.RemoveAt(internal::kStaleMarker)
             : absl::OkStatus();
}

// Refuses a new key whose files could be taken for those of a key that `meta`
// lists.
absl::Status CheckNamesAreFree(const Value& meta, const std::string& key,
                               const std::vector<std::string>& files) {
  if (meta.Find(key) != nullptr)
    return internal::AlreadyExists("the key ", internal::Quote(key),
                                   " is taken");
  for (const auto& [name, listing] : *meta.As<Value::Object>()) {
    if (listing.As<Value::Object>() == nullptr) continue;
    const bool child = listing.Find("type") != nullptr;
    for (const std::string& spelled : {name, internal::EscapeKey(name)}) {
      const std::string top = spelled.substr(0, spelled.find('/'));
      for (const std::string& file : files) {
        if (child || top != spelled
                ? file == top
                : file == spelled + ".memmap" ||
                      (internal::IsTrue(listing.Find("is_nested")) &&
                       file == spelled + ".shape.memmap")) {
          return internal::Invalid("its file name would clash with that of ",
                                   internal::Quote(name));
        }
      }
    }
  }
  return absl::OkStatus();
}

// Writes the files of a new entry, which count only once `meta` lists them.
absl::Status AddEntry(const Folder& folder, const Key& key, const Entry& entry,
                      const SaveOptions& options, Value& meta) {
  if (meta.Find("shape") == nullptr)
    return internal::Invalid(Printable(folder.path()),
                             " does not hold a plain dict");
  TDICT_ASSIGN_OR_RETURN(const Shape batch_size,
                         internal::ReadShape(meta.Find("shape"), "shape"));
  TDICT_ASSIGN_OR_RETURN(const TensorDict added,
                         TensorDict::Create(batch_size, {{key, entry}}));
  TDICT_ASSIGN_OR_RETURN(const Node root, internal::OutlineToSave(added));
  // Both spellings, because the other keys may use either.
  TDICT_ASSIGN_OR_RETURN(
      TreePlan plan,
      TreePlan::Of(root, internal::Spelling::kBoth, kDirectoryFormat));
  TDICT_ASSIGN_OR_RETURN(
      const Replacement scratch,
      Replacement::Begin(
          folder.path() + "/.tdict-add",
          {.kind = Replacement::Kind::kDirectory, .sync = false}));
  TDICT_ASSIGN_OR_RETURN(const File staged, scratch.CreateStaged());
  TDICT_RETURN_IF_ERROR(internal::WriteTree(plan, staged, options));
  TDICT_ASSIGN_OR_RETURN(std::vector<std::string> files, staged.List());
  std::erase(files, internal::kMetaFile);
  TDICT_RETURN_IF_ERROR(CheckNamesAreFree(meta, key.names()[0], files));

  const File& directory = DiskFolder::DirectoryOf(folder);
  for (const std::string& name : files) {
    const std::string path = absl::StrCat(folder.path(), "/", name);
    // What is there unlisted was left by an earlier attempt, if it is ours at
    // all.
    if (const absl::StatusOr<internal::FileInfo> old = directory.StatAt(name);
        old.ok() && old->is_directory()) {
      TDICT_RETURN_IF_ERROR(internal::CheckHoldsOnlyADict(path));
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
    TDICT_RETURN_IF_ERROR(internal::Perform("rename", path, [&] {
      return renameat(staged.fd(), name.c_str(), directory.fd(), name.c_str());
    }));
  }
  if (options.sync) TDICT_RETURN_IF_ERROR(directory.Sync());
  TDICT_ASSIGN_OR_RETURN(const std::string text,
                         plan.MetaText(0, options.checksums));
  TDICT_ASSIGN_OR_RETURN(const Value listed, internal::ParseJson(text));
  meta.As<Value::Object>()->push_back(listed.As<Value::Object>()->front());
  return absl::OkStatus();
}

void Adopt(internal::MemoryBackend& old, const internal::MemoryBackend& fresh) {
  for (size_t i = old.size(); i-- > 0;) {
    if (fresh.Find(old.name(i)) == nullptr)
      old.Erase(std::string(old.name(i)), internal::Phase::kCommit)
          .IgnoreError();
  }
  old.batch_size = fresh.batch_size;
  old.names = fresh.names;
  const auto plain_dict = [](const Entry* entry) {
    return entry != nullptr && entry->kind() == EntryKind::kDict
               ? internal::MemoryBackend::Of(*entry->As<TensorDict>())
               : nullptr;
  };
  for (size_t i = 0; i < fresh.size(); ++i) {
    internal::MemoryBackend* old_child = plain_dict(old.Find(fresh.name(i)));
    const internal::MemoryBackend* fresh_child = plain_dict(&fresh.entry(i));
    old_child != nullptr&& fresh_child != nullptr
        ? Adopt(*old_child, *fresh_child)
        : old.Put(fresh.name(i), fresh.entry(i));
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
            return MarkStale(own, meta);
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
  TDICT_RETURN_IF_ERROR(
      SaveTree(root, path, {.if_exists = options.if_exists, .checksums = false},
               TensorData::kCopy));
  return OpenDirectory(path, {.access = Access::kReadWrite});
}

absl::Status AddToDirectory(const std::filesystem::path& path, const Key& key,
                            const Entry& entry, const SaveOptions& options) {
  if (key.empty()) return internal::Invalid("the key is empty");
  TDICT_RETURN_IF_ERROR(internal::CheckUncompressed(options, kDirectoryFormat));
  TDICT_ASSIGN_OR_RETURN(const std::string absolute,
                         internal::AbsolutePath(path));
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
    return Annotate(ChangeMeta(**folder, options.sync,
                               [&](Value& meta) {
                                 return AddEntry(**folder, rest, entry, options,
                                                 meta);
                               }),
                    "cannot add ", key, " to ", Printable(absolute));
  }
}

absl::Status RefreshDirectory(TensorDict& dict,
                              const std::filesystem::path& path,
                              const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict fresh, OpenDirectory(path, options));
  if (internal::MemoryBackend::Of(dict) == nullptr ||
      internal::MemoryBackend::Of(fresh) == nullptr) {
    return internal::Precondition(
        "only a plain dict can be refreshed in place; open ",
        Printable(path.native()), " again");
  }
  if (dict.backend().depth > 0 &&
      !internal::StartsWith(fresh.batch_size(), dict.batch_size())) {
    return internal::Precondition(
        "the batch size of ", Printable(path.native()),
        " has changed, and the dict is a child of another");
  }
  Adopt(*internal::MemoryBackend::Of(dict),
        *internal::MemoryBackend::Of(fresh));
  if (dict.is_locked()) dict.Lock();
  return absl::OkStatus();
}

absl::StatusOr<Verification> VerifyDirectory(
    const std::filesystem::path& path) {
  Verification result;
  const auto compare = [&](const Folder& folder, const Value& meta,
                           const Key& key,
                           absl::Span<const TreeChecksum> checksums) {
    const bool stale = folder.Has(internal::kStaleMarker);
    const auto listings = Listings(meta);
    for (const TreeChecksum& checksum : checksums) {
      const Value* stored =
          stale ? nullptr : listings.at(checksum.name)->Find(checksum.field);
      if (stored != nullptr && *stored == Value(checksum.computed)) continue;
      std::vector<Key>& keys =
          stored != nullptr ? result.differing : result.unchecked;
      if (const Key leaf = key.Child(checksum.name);
          keys.empty() || keys.back() != leaf)
        keys.push_back(leaf);
    }
    return absl::OkStatus();
  };
  TDICT_RETURN_IF_ERROR(
      ReadOneVersion(path, {}, [&](std::unique_ptr<Folder> root) {
        result = {};
        return internal::ReadTree(*root, {.audit = true, .on_dict = compare})
            .status();
      }));
  return result;
}

absl::Status SealDirectory(const std::filesystem::path& path) {
  const auto seal = [](const Folder& folder, const Value&, const Key&,
                       absl::Span<const TreeChecksum> checksums) {
    return SealFolder(folder, checksums);
  };
  return ReadOneVersion(path, {}, [&](std::unique_ptr<Folder> root) {
    return internal::ReadTree(*root, {.audit = true, .on_dict = seal}).status();
  });
}

}  // namespace tdict
