#include "tdict/serialization/internal/directory/tree_changes.h"

#include <algorithm>
#include <cstdint>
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
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/replacement.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/directory/disk_tree.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {
namespace {

void SetMember(Value& object, std::string_view name, Value value) {
  Value::Object& members = *object.As<Value::Object>();
  std::erase_if(members,
                [&](const auto& member) { return member.first == name; });
  members.emplace_back(name, std::move(value));
}

// Rewrites a folder's meta.json atomically. Its checksum is computed if `seal`,
// or if it had one that held.
absl::Status ChangeMeta(const Folder& folder, bool sync, bool seal,
                        absl::FunctionRef<absl::Status(Value&)> change) {
  const std::string path = absl::StrCat(folder.path(), "/", kMetaFile);
  TDICT_ASSIGN_OR_RETURN(
      Replacement replacement,
      Replacement::Begin(path,
                         {.replace = true, .sync = sync, .nested = true}));
  TDICT_ASSIGN_OR_RETURN(Value meta, folder.ReadMeta());
  TDICT_RETURN_IF_ERROR(
      Annotate(ReadObject(&meta, "the metadata").status(), Printable(path)));
  const Value* old = meta.Find(kTreeExtension);
  Value extension = ReadObject(old, "").ok()
                        ? *old
                        : Value::Object{{"version", kExtensionVersion}};
  seal |= extension.Find(kMetaChecksum) != nullptr && IsMetaIntact(meta);
  TDICT_RETURN_IF_ERROR(change(meta));
  SetMember(meta, kTreeExtension, extension);
  if (seal) {
    TDICT_ASSIGN_OR_RETURN(const uint32_t checksum, MetaChecksum(meta));
    SetMember(meta.As<Value::Object>()->back().second, kMetaChecksum, checksum);
  }
  TDICT_ASSIGN_OR_RETURN(const std::string text, ToJson(meta));
  TDICT_ASSIGN_OR_RETURN(File file, replacement.CreateStaged());
  TDICT_RETURN_IF_ERROR(file.WriteAt(0, BytesOf(text)));
  if (sync) TDICT_RETURN_IF_ERROR(file.Sync());
  TDICT_RETURN_IF_ERROR(file.Close());
  return replacement.Commit();
}

// Refuses a new key whose files could be taken for those of a key that `meta`
// lists.
absl::Status CheckNamesAreFree(const Value& meta, const std::string& key,
                               const std::vector<std::string>& files) {
  if (meta.Find(key) != nullptr)
    return AlreadyExists("the key ", Quote(key), " is taken");
  for (const auto& [name, listing] : *meta.As<Value::Object>()) {
    if (listing.As<Value::Object>() == nullptr) continue;
    const bool child = listing.Find("type") != nullptr;
    for (const std::string& spelled : {name, EscapeKey(name)}) {
      const std::string top = spelled.substr(0, spelled.find('/'));
      for (const std::string& file : files) {
        if (child || top != spelled ? file == top
                                    : file == spelled + ".memmap" ||
                                          (IsTrue(listing.Find("is_nested")) &&
                                           file == spelled + ".shape.memmap")) {
          return Invalid("its file name would clash with that of ",
                         Quote(name));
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
    return Invalid(Printable(folder.path()), " does not hold a plain dict");
  TDICT_ASSIGN_OR_RETURN(const Shape batch_size,
                         ReadShape(meta.Find("shape"), "shape"));
  TDICT_ASSIGN_OR_RETURN(const TensorDict added,
                         TensorDict::Create(batch_size, {{key, entry}}));
  TDICT_ASSIGN_OR_RETURN(const Node root, OutlineToSave(added));
  // Both spellings, because the other keys may use either.
  TDICT_ASSIGN_OR_RETURN(TreePlan plan,
                         TreePlan::Of(root, Spelling::kBoth, kDirectoryFormat));
  TDICT_ASSIGN_OR_RETURN(
      const Replacement scratch,
      Replacement::Begin(folder.path() + "/.tdict-add",
                         {.kind = Replacement::Kind::kDirectory,
                          .sync = false,
                          .nested = true}));
  TDICT_ASSIGN_OR_RETURN(const File staged, scratch.CreateStaged());
  TDICT_RETURN_IF_ERROR(WriteTree(plan, staged, options));
  TDICT_ASSIGN_OR_RETURN(std::vector<std::string> files, staged.List());
  std::erase(files, kMetaFile);
  TDICT_RETURN_IF_ERROR(CheckNamesAreFree(meta, key.names()[0], files));

  const File& directory = DiskFolder::DirectoryOf(folder);
  for (const std::string& name : files) {
    TDICT_ASSIGN_OR_RETURN(const bool taken,
                           Exists(absl::StrCat(folder.path(), "/", name)));
    if (taken)
      return Precondition(
          Printable(folder.path()), " already holds ", Quote(name),
          ", which is not part of the saved dict; move or remove that first");
  }
  TDICT_RETURN_IF_ERROR(
      RecordAdditions(scratch.staged_path(), files, directory));
  for (const std::string& name : files) {
    TDICT_RETURN_IF_ERROR(Rename(absl::StrCat(scratch.staged_path(), "/", name),
                                 absl::StrCat(folder.path(), "/", name)));
  }
  if (options.sync) TDICT_RETURN_IF_ERROR(directory.Sync());
  TDICT_ASSIGN_OR_RETURN(const std::string text,
                         plan.MetaText(0, options.checksums));
  TDICT_ASSIGN_OR_RETURN(const Value listed, ParseJson(text));
  meta.As<Value::Object>()->push_back(listed.As<Value::Object>()->front());
  return absl::OkStatus();
}

}  // namespace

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

  TDICT_RETURN_IF_ERROR(
      ChangeMeta(folder, /*sync=*/true, /*seal=*/true, [&](Value& meta) {
        absl::flat_hash_map<std::string_view, Value*> entries;
        for (auto& [name, entry] : *meta.As<Value::Object>()) {
          if (IsChild(entry) || IsLeaf(entry)) entries.emplace(name, &entry);
        }
        for (const TreeChecksum& checksum : checksums) {
          if (!entries.contains(checksum.name))
            return absl::AbortedError(
                absl::StrCat(Printable(folder.path()),
                             " changed while it was being sealed"));
          SetMember(*entries[checksum.name], checksum.field, checksum.computed);
        }
        for (const auto& [name, entry] : entries) {
          if (entry->Find("crc32c") == nullptr)
            SetMember(*entry, kCovered, true);
        }
        return absl::OkStatus();
      }));
  return folder.Has(kStaleMarker) ? directory.RemoveAt(kStaleMarker)
                                  : absl::OkStatus();
}

absl::Status AddToFolder(const Folder& folder, const Key& key,
                         const Entry& entry, const SaveOptions& options) {
  const absl::Status status =
      ChangeMeta(folder, options.sync, /*seal=*/false, [&](Value& meta) {
        TDICT_RETURN_IF_ERROR(SettleAdditions(DiskFolder::DirectoryOf(folder)));
        return AddEntry(folder, key, entry, options, meta);
      });
  SettleAdditions(DiskFolder::DirectoryOf(folder)).IgnoreError();
  return status;
}

absl::Status MarkStale(const Folder& folder, const Value& meta) {
  const Value::Object& members = *meta.As<Value::Object>();
  const bool has_checksums =
      std::any_of(members.begin(), members.end(), [](const auto& member) {
        return member.second.Find("crc32c") != nullptr;
      });
  if (!has_checksums || folder.Has(kStaleMarker)) return absl::OkStatus();
  const File& directory = DiskFolder::DirectoryOf(folder);
  TDICT_RETURN_IF_ERROR(
      directory.OpenAt(kStaleMarker, O_WRONLY | O_CREAT).status());
  return directory.Sync();
}

}  // namespace tdict::internal
