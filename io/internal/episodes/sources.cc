#include "tdict/io/internal/episodes/sources.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/io/internal/same_files.h"
#include "tdict/io/io.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/persistent/internal/hdf5/dict/h5_inspection.h"
#include "tdict/serialization/internal/directory/tree_meta.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/backends/projection.h"

namespace tdict::internal {
namespace {

namespace fs = std::filesystem;

// The parts of a pattern, between its slashes.
using Parts = absl::Span<const std::string>;

bool Matches(const std::string& part, const std::string& name) {
  return fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0;
}

bool HasWildcard(std::string_view part) {
  return part.find_first_of("*?[") != std::string_view::npos;
}

// "has A, B and more", to show what a pattern could match.
std::string Sample(std::vector<std::string> names) {
  constexpr size_t kShown = 4;
  if (names.empty()) return "is empty";
  std::ranges::sort(names, NaturalLess);
  const bool has_more = names.size() > kShown;
  names.resize(std::min(names.size(), kShown));
  for (std::string& name : names) name = Quote(name);
  return absl::StrCat("has ", absl::StrJoin(names, ", "),
                      has_more ? " and more" : "");
}

absl::StatusOr<TensorDict> OpenWithoutBatch(const fs::path& path) {
  TDICT_ASSIGN_OR_RETURN(const Format format, DetectFormat(path));
  return format == Format::kHdf5 ? OpenH5(path, {.batch_size = Shape()})
                                 : OpenDict(path);
}

// Whether `path` is a directory, and not one that is a saved dict.
bool IsFolder(const fs::path& path) {
  return Stat(path).value_or(FileInfo()).is_directory() &&
         !Stat(path / kMetaFile).ok() &&
         DetectFormat(path).value_or(Format::kDirectory) != Format::kZarr;
}

// Appends the paths below `folder` / `prefix` that `parts` match.
absl::Status ListFiles(const fs::path& folder, const fs::path& prefix,
                       Parts parts, std::vector<std::string>& found) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         ListDirectory(folder / prefix));
  for (const std::string& name : names) {
    if (!Matches(parts[0], name)) continue;
    const bool is_folder = IsFolder(folder / prefix / name);
    if (parts.size() == 1 && !is_folder) found.push_back(prefix / name);
    if (parts.size() > 1 && is_folder)
      TDICT_RETURN_IF_ERROR(
          ListFiles(folder, prefix / name, parts.subspan(1), found));
  }
  return absl::OkStatus();
}

absl::StatusOr<EpisodeSources> FindFiles(const fs::path& path, Parts parts) {
  // They are opened again later, perhaps from another working directory.
  TDICT_ASSIGN_OR_RETURN(const fs::path folder, AbsolutePath(path));
  EpisodeSources sources{.are_files = true};
  TDICT_RETURN_IF_ERROR(ListFiles(folder, "", parts, sources.names));
  if (sources.names.empty()) {
    TDICT_ASSIGN_OR_RETURN(std::vector<std::string> all, ListDirectory(folder));
    return NotFound("no file matches ", Quote(absl::StrJoin(parts, "/")),
                    "; the folder ", Sample(std::move(all)));
  }
  std::ranges::sort(sources.names, NaturalLess);
  std::vector<fs::path> paths;
  paths.reserve(sources.names.size());
  for (const std::string& name : sources.names) paths.push_back(folder / name);
  sources.open = [paths, same = SameFiles(paths, /*written=*/false)](
                     int64_t i) -> absl::StatusOr<TensorDict> {
    TDICT_ASSIGN_OR_RETURN(TensorDict episode, OpenWithoutBatch(paths[i]));
    TDICT_RETURN_IF_ERROR(same.Check(i));
    return episode;
  };
  return sources;
}

// Divides the entries of a file into the episodes and the rest.
class GroupFinder {
 public:
  struct Episode {
    std::string name;
    TensorDict parent;
    std::string key;
  };

  explicit GroupFinder(Parts parts)
      : parts_(parts),
        parent_depth_(std::min<size_t>(
            std::ranges::find_if(parts, HasWildcard) - parts.begin(),
            parts.size() - 1)) {}

  // Returns what is left of `level`, which is at `key`, if anything.
  absl::StatusOr<std::optional<TensorDict>> Visit(const TensorDict& level,
                                                  const Key& key) {
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                           level.backend().Keys());
    TDICT_ASSIGN_OR_RETURN(const Attributes attributes,
                           level.backend().GetAttributes(kDictItself));
    if (key.empty()) sources_.root_attributes = attributes;
    if (key.size() == parent_depth_) sources_.parent_attributes = attributes;
    if (key.size() <= parent_depth_)
      hint_ = absl::StrCat(key.empty() ? "the root" : key.ToString(), " ",
                           Sample(names));
    std::vector<Key> unmatched;
    Projection rest;
    for (const std::string& name : names) {
      TDICT_ASSIGN_OR_RETURN(
          const Found found,
          Matches(parts_[key.size()], name) ? FindEntry(level, name) : Found());
      if (found.child) {
        TDICT_RETURN_IF_ERROR(
            VisitMatch(level, key.Child(name), *found.child, rest));
      } else {
        unmatched.emplace_back(name);
      }
    }
    const bool attributes_are_kept =
        attributes.empty() || key.empty() || key.size() == parent_depth_;
    if (unmatched.empty() && rest.added.empty() && attributes_are_kept)
      return std::nullopt;
    TDICT_ASSIGN_OR_RETURN(TensorDict kept, level.Select(unmatched));
    TDICT_RETURN_IF_ERROR(kept.SetBatchSize({}));
    return Project(kept, rest);
  }

  // Keeps only the episodes that the leaf at `key` lists.
  absl::Status KeepListed(const TensorDict& root, const Key& key) {
    TDICT_ASSIGN_OR_RETURN(
        const TensorDict parent,
        FindChild(root, Key(key.names().first(key.size() - 1))));
    TDICT_ASSIGN_OR_RETURN(const Value value,
                           parent.GetValue(key.names().back()));
    const auto* list = value.As<Value::List>();
    absl::flat_hash_set<std::string_view> known;
    for (const Episode& episode : episodes_) known.insert(episode.name);
    absl::flat_hash_set<std::string> listed;
    for (const Value& item : list != nullptr ? *list : Value::List{value}) {
      const auto* name = item.As<std::string>();
      if (name == nullptr || !known.contains(*name))
        return NotFound("it lists ", item, ", which is not among the episodes");
      listed.insert(*name);
    }
    if (listed.empty()) return NotFound("it lists no episode");
    std::erase_if(episodes_, [&](const Episode& episode) {
      return !listed.contains(episode.name);
    });
    return absl::OkStatus();
  }

  absl::Status CheckFoundAny() const {
    if (!episodes_.empty()) return absl::OkStatus();
    return NotFound("no group matches ", Quote(absl::StrJoin(parts_, "/")),
                    "; ", hint_);
  }

  EpisodeSources Finish(std::optional<TensorDict> other) && {
    std::ranges::sort(episodes_, NaturalLess, &Episode::name);
    for (const Episode& episode : episodes_)
      sources_.names.push_back(episode.name);
    sources_.open = [episodes = std::make_shared<std::vector<Episode>>(
                         std::move(episodes_))](int64_t i) {
      return FindChild((*episodes)[i].parent, (*episodes)[i].key);
    };
    sources_.other = std::move(other);
    return std::move(sources_);
  }

 private:
  absl::Status VisitMatch(const TensorDict& parent, const Key& key,
                          const TensorDict& child, Projection& rest) {
    const std::string& name = key.names().back();
    if (key.size() == parts_.size()) {
      episodes_.push_back(
          {absl::StrJoin(key.names().subspan(parent_depth_), "/"), parent,
           name});
      return absl::OkStatus();
    }
    TDICT_ASSIGN_OR_RETURN(const std::optional<TensorDict> left,
                           Visit(child, key));
    if (!left) return absl::OkStatus();
    TDICT_ASSIGN_OR_RETURN(TensorDict holder,
                           TensorDict::Create({}, {{name, *left}}));
    rest.added.emplace_back(name, std::move(holder));
    return absl::OkStatus();
  }

  Parts parts_;
  // The length of the key that all the episodes start with.
  size_t parent_depth_;
  std::vector<Episode> episodes_;
  EpisodeSources sources_;
  std::string hint_;
};

}  // namespace

absl::StatusOr<std::optional<TensorDict>> OpenUnlessFolder(
    const fs::path& path) {
  if (IsFolder(path)) return std::nullopt;
  return OpenWithoutBatch(path);
}

absl::StatusOr<EpisodeSources> FindEpisodes(
    const fs::path& path, const std::optional<TensorDict>& root,
    std::string_view pattern, const Key& only) {
  const std::vector<std::string> parts =
      absl::StrSplit(pattern, '/', absl::SkipEmpty());
  if (parts.empty() || parts.size() > kMaxDepth)
    return Invalid("the pattern ", Quote(pattern),
                   " cannot name episodes; give one such as \"data/*\"");
  if (!root) {
    if (only.empty()) return FindFiles(path, parts);
    return Invalid("a folder has no list of names at ", only,
                   "; choose its files with the pattern");
  }
  GroupFinder finder(parts);
  TDICT_ASSIGN_OR_RETURN(std::optional<TensorDict> other,
                         finder.Visit(*root, {}));
  TDICT_RETURN_IF_ERROR(finder.CheckFoundAny());
  if (!only.empty())
    TDICT_RETURN_IF_ERROR(Annotate(finder.KeepListed(*root, only), only));
  return std::move(finder).Finish(std::move(other));
}

absl::StatusOr<Found> FindEntry(const TensorDict& parent,
                                const std::string& name) {
  const Capabilities& capabilities = parent.backend().capabilities();
  H5Entry stored;
  if (capabilities.in_one_file) {
    TDICT_ASSIGN_OR_RETURN(stored, FindH5Entry(parent, name));
    if (!stored.bytes) return Found{.child = std::move(stored.child)};
  }
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, parent.Describe(name));
  Found found;
  if (stored.bytes) {
    const int64_t offset = stored.bytes->byte_offset();
    const bool aligned = offset % ElementAlignment(info.dtype) == 0;
    TDICT_ASSIGN_OR_RETURN(
        found.view,
        Tensor::FromStorage(
            stored.bytes->storage(), aligned ? info.dtype : DType::kUInt8,
            aligned ? info.shape
                    : Concat(info.shape, {ElementSize(info.dtype)}),
            offset));
  } else if (info.kind == EntryKind::kDict) {
    TDICT_ASSIGN_OR_RETURN(found.child, parent.GetDict(name));
  } else if (info.kind == EntryKind::kTensor && !capabilities.get_copies) {
    TDICT_ASSIGN_OR_RETURN(found.view, parent.GetTensor(name));
  }
  if (found.view) found.view = found.view->AsReadOnly();
  return found;
}

absl::StatusOr<TensorDict> FindChild(TensorDict dict, const Key& key) {
  for (const std::string& name : key.names()) {
    TDICT_ASSIGN_OR_RETURN(Found found, FindEntry(dict, name));
    if (!found.child) return Invalid(Quote(name), " is a leaf, not a group");
    dict = *std::move(found.child);
  }
  return dict;
}

}  // namespace tdict::internal
