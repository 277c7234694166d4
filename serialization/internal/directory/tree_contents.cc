#include "tdict/serialization/internal/directory/tree_contents.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/not_data.h"
#include "tdict/serialization/internal/directory/tree_meta.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

constexpr const char* kAdditions = ".tdict-adding";

// Whether a save may delete it. Outside a zip file, macOS puts its "._" files
// beside the files that they describe.
bool IsDisposable(std::string_view name) {
  return IsLitter(name) || name.starts_with("._") ||
         name.starts_with(".tdict-") || name.starts_with(".nfs") ||
         name.starts_with(".fuse_hidden") || PathLock::IsWorkDirectory(name);
}

// Empty if there is no such file.
absl::StatusOr<std::string> TextAt(const File& folder,
                                   const std::string& name) {
  const absl::StatusOr<File> file = folder.OpenAt(name, O_RDONLY);
  if (absl::IsNotFound(file.status())) return "";
  TDICT_RETURN_IF_ERROR(file.status());
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, file->Stat());
  return info.is_regular() ? file->ReadAll(kMaxMetadataBytes) : "";
}

// Tells a file from any other that is given its name later.
absl::StatusOr<std::string> Identify(const std::string& folder,
                                     const std::string& name) {
  TDICT_ASSIGN_OR_RETURN(const FileInfo info,
                         StatLink(absl::StrCat(folder, "/", name)));
  return absl::StrCat("/", info.id.inode, " ", info.birth_time, " ", name, "/");
}

// The paths, relative to a folder, that its metadata accounts for.
class Listed {
 public:
  static absl::StatusOr<Listed> In(const File& folder) {
    Listed listed;
    TDICT_ASSIGN_OR_RETURN(listed.additions_, TextAt(folder, kAdditions));
    TDICT_ASSIGN_OR_RETURN(std::string text, TextAt(folder, kMetaFile));
    if ((absl::StrContains(text, "\"_type\"") &&
         absl::StrContains(text, "<class '")) ||
        absl::StrContains(text, "\"torch.")) {
      listed.Add(std::move(text));
    } else if (folder.StatAt(kTorchRlBufferMetadata).ok()) {
      listed.files_ = {kTorchRlBufferMetadata, kTorchRlWriterMetadata};
      listed.children_ = {kTorchRlStorageFolder};
    }
    return listed;
  }

  bool HasChild(const std::string& path) const {
    int64_t number = 0;
    return children_.contains(path) ||
           (absl::SimpleAtoi(path, &number) && number >= 0 &&
            number < members_) ||
           absl::StrContains(damaged_, absl::StrCat("\"", path, "\""));
  }

  bool HasFile(const std::string& path) const {
    return files_.contains(path) ||
           (!damaged_.empty() && path.ends_with(".memmap") &&
            !absl::StrContains(path, '/'));
  }

  // Whether anything at or below the entry `name` is listed.
  bool Uses(const std::string& name) const {
    return HasChild(name) || HasFile(name) ||
           std::ranges::any_of(files_, [&](const std::string& file) {
             return file.starts_with(name + "/");
           });
  }

  bool WasAdded(const File& folder, const std::string& name) const {
    return !additions_.empty() &&
           absl::StrContains(additions_,
                             Identify(folder.path(), name).value_or("///"));
  }

 private:
  void Add(std::string text) {
    files_ = {kMetaFile, kTorchRlMetadata, kTypesFile, "other.pickle",
              "pickle.pkl"};
    const Value meta = ParseJson(text).value_or(Value());
    if (meta.As<Value::Object>() == nullptr) {
      // A damaged save can still be replaced, going by what is left of its
      // text.
      damaged_ = std::move(text);
      return;
    }
    if (ReadInteger(meta.Find("stack_dim"), "").ok())
      members_ = ReadInteger(meta.Find("len"), "").value_or(kMaxEntries);
    if (!ReadList(meta.Find("shape"), "").ok()) children_.insert(kFieldsFolder);
    for (const auto& [key, entry] : *meta.As<Value::Object>()) {
      for (const std::string& name : {key, EscapeKey(key)}) {
        if (IsChild(entry)) children_.insert(name);
        if (!IsLeaf(entry)) continue;
        files_.insert(name + ".memmap");
        if (IsTrue(entry.Find("is_nested")))
          files_.insert(name + ".shape.memmap");
      }
    }
  }

  absl::flat_hash_set<std::string> files_;
  absl::flat_hash_set<std::string> children_;
  int64_t members_ = 0;  // Of a stack, whose folders are numbered.
  std::string damaged_;
  std::string additions_;
};

absl::StatusOr<std::vector<std::string>> ListWhenIdle(const File& folder) {
  TDICT_ASSIGN_OR_RETURN(std::vector<std::string> names, folder.List());
  if (std::ranges::none_of(names, PathLock::IsWorkDirectory)) return names;
  for (const std::string& name : names) {
    if (PathLock::IsWorkDirectory(name))
      PathLock::Await(absl::StrCat(folder.path(), "/", name));
  }
  return folder.List();
}

// `folder` is at `prefix` below the one that `listed` is of.
absl::Status CheckListed(const File& folder, const Listed& listed,
                         const std::string& prefix, int depth) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         ListWhenIdle(folder));
  for (const std::string& name : names) {
    const std::string path = prefix + name;
    const bool child = listed.HasChild(path);
    if (!child && (IsDisposable(name) ||
                   (prefix.empty() && listed.WasAdded(folder, name))))
      continue;
    const std::string whole = absl::StrCat(folder.path(), "/", name);
    TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatLink(whole));
    if (!info.is_directory() || depth > 3 * kMaxDepth) {
      if (listed.HasFile(path) || (child && S_ISLNK(info.mode))) continue;
      return Precondition(
          "it holds ", Printable(whole),
          ", which is not part of the saved dict; move or remove that first");
    }
    TDICT_ASSIGN_OR_RETURN(const File inner,
                           folder.OpenAt(name, O_RDONLY | O_DIRECTORY));
    if (child) {
      TDICT_ASSIGN_OR_RETURN(const Listed own, Listed::In(inner));
      TDICT_RETURN_IF_ERROR(CheckListed(inner, own, "", depth + 1));
    } else {
      TDICT_RETURN_IF_ERROR(CheckListed(inner, listed, path + "/", depth + 1));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckHoldsOnlyADict(const std::string& path) {
  TDICT_ASSIGN_OR_RETURN(const File folder,
                         File::Open(path, O_RDONLY | O_DIRECTORY));
  TDICT_ASSIGN_OR_RETURN(const Listed listed, Listed::In(folder));
  return Annotate(CheckListed(folder, listed, "", 0), "will not replace ",
                  Printable(path));
}

absl::Status RecordAdditions(const std::string& from,
                             absl::Span<const std::string> names,
                             const File& to) {
  std::string record;
  for (const std::string& name : names) {
    TDICT_ASSIGN_OR_RETURN(const std::string identity, Identify(from, name));
    record += identity;
  }
  TDICT_ASSIGN_OR_RETURN(const File file,
                         to.OpenAt(kAdditions, O_WRONLY | O_CREAT | O_TRUNC));
  return file.WriteAt(0, BytesOf(record));
}

absl::Status SettleAdditions(const File& folder) {
  if (absl::IsNotFound(folder.StatAt(kAdditions).status()))
    return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const Listed listed, Listed::In(folder));
  TDICT_ASSIGN_OR_RETURN(const std::string record, TextAt(folder, kAdditions));
  for (const std::string_view identity :
       absl::StrSplit(record, '/', absl::SkipEmpty())) {
    const std::vector<std::string> fields =
        absl::StrSplit(identity, absl::MaxSplits(' ', 2));
    const std::string& name = fields.back();
    if (StaysInside(name) && listed.WasAdded(folder, name) &&
        !listed.Uses(name))
      TDICT_RETURN_IF_ERROR(RemoveTree(absl::StrCat(folder.path(), "/", name)));
  }
  return folder.RemoveAt(kAdditions);
}

std::string DescribeContents(const File& folder) {
  std::vector<std::string> names =
      folder.List().value_or(std::vector<std::string>());
  std::erase_if(names,
                [](const std::string& name) { return name.starts_with('.'); });
  if (names.empty()) return "it is empty";
  std::ranges::sort(names);
  const auto others = std::stable_partition(
      names.begin(), names.end(), [&](const std::string& name) {
        return std::ranges::any_of(
                   std::array{".safetensors", ".safetensors.index.json", ".h5",
                              ".hdf5", ".mmap", ".tdz", ".npz", ".npy"},
                   [&](const char* extension) {
                     return absl::EndsWithIgnoreCase(name, extension);
                   }) ||
               folder.StatAt(absl::StrCat(name, "/", kMetaFile)).ok();
      });
  const bool openable = others != names.begin();
  if (openable) names.erase(others, names.end());
  // The index of a sharded checkpoint stands for all the shards.
  std::stable_partition(
      names.begin(), names.end(),
      [](const std::string& name) { return name.ends_with(".index.json"); });
  constexpr size_t kShown = 5;
  const std::string more =
      names.size() > kShown
          ? absl::StrCat(" and ", names.size() - kShown, " more")
          : "";
  names.resize(std::min(names.size(), kShown));
  return absl::StrCat(openable ? "open what it holds instead: " : "it holds ",
                      Printable(absl::StrJoin(names, ", ")), more);
}

}  // namespace tdict::internal
