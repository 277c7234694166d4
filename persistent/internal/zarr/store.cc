#include "tdict/persistent/internal/zarr/store.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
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
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/base/internal/text.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/not_data.h"
#include "tdict/serialization/internal/common/stored_file.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::zarr {
namespace {

bool IsNode(std::string_view name) {
  name.remove_prefix(name.rfind('/') + 1);
  return name == kNodeFile || name == kArrayFile || name == kGroupFile;
}

// Where directories cannot be exchanged in one step, a save sets the old one
// aside first.
std::string InPlaceOrDisplaced(const std::string& path) {
  if (Stat(path).ok()) return path;
  const std::string displaced = PathLock::DisplacedPath(path);
  return Stat(displaced).ok() ? displaced : path;
}

}  // namespace

bool IsZarrDirectory(const std::string& path) {
  const std::string folder = InPlaceOrDisplaced(path);
  return std::ranges::any_of(std::array{kNodeFile, kGroupFile, kArrayFile},
                             [&](const char* name) {
                               return Stat(absl::StrCat(folder, "/", name))
                                   .value_or(FileInfo())
                                   .is_regular();
                             });
}

std::optional<std::string> FindZarrRoot(const ZipReader& zip) {
  // Someone who zips a store usually includes its folder.
  std::string_view folder = zip.members().empty() ? "" : zip.members()[0].name;
  folder = folder.substr(0, folder.find('/') + 1);
  bool has_root = false;
  bool is_in_folder = true;
  for (const ZipReader::Member& member : zip.members()) {
    const bool is_node = IsNode(member.name);
    if (is_node && !absl::StrContains(member.name, '/')) return "";
    is_in_folder &= member.name.starts_with(folder);
    has_root |= is_node && member.name.rfind('/') + 1 == folder.size();
  }
  return has_root && is_in_folder ? std::optional<std::string>(folder)
                                  : std::nullopt;
}

absl::StatusOr<std::shared_ptr<const Store>> Store::Open(
    const std::filesystem::path& path, const OpenOptions& options) {
  auto store = std::make_shared<Store>();
  TDICT_ASSIGN_OR_RETURN(store->path_, AbsolutePath(path));
  if (options.access != Access::kReadOnly)
    return Invalid(Printable(store->path_),
                   " is a Zarr store, which opens only read-only; Clone() "
                   "gives a writable copy");
  store->path_ = InPlaceOrDisplaced(store->path_);
  store->loading_ = options.loading;
  TDICT_ASSIGN_OR_RETURN(store->root_, File::Open(store->path_, O_RDONLY));
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, store->root_.Stat());
  store->root_id_ = info.id;
  if (info.is_directory()) return store;

  store->root_ = File();
  TDICT_ASSIGN_OR_RETURN(const StoredFile stored,
                         StoredFile::Open(path, options));
  // zarr-python changes a member by adding another of the same name.
  TDICT_ASSIGN_OR_RETURN(
      store->zip_, Annotate(ZipReader::Parse(stored.storage, options,
                                             ZipReader::Repeats::kTakeLast),
                            Printable(store->path_)));
  store->zip_root_ = FindZarrRoot(*store->zip_).value_or("");
  for (const ZipReader::Member& member : store->zip_->members()) {
    if (IsNode(member.name)) store->zip_nodes_.push_back(member.name);
  }
  std::ranges::sort(store->zip_nodes_);
  return store;
}

absl::Status Store::CheckInPlace() const {
  if (zip_ || Stat(path_).value_or(FileInfo()).id == root_id_)
    return absl::OkStatus();
  return Precondition(
      "the store was replaced, moved or deleted after it was opened; open it "
      "again");
}

absl::StatusOr<std::optional<Tensor>> Store::Load(const std::string& name,
                                                  Loading loading) const {
  if (zip_) {
    const ZipReader::Member* member = zip_->Find(zip_root_ + name);
    if (member == nullptr) return std::nullopt;
    return zip_->ReadBriefly(*member);
  }
  const absl::StatusOr<File> file = root_.OpenAt(name, O_RDONLY);
  if (absl::IsNotFound(file.status())) {
    // A save deletes the store that it replaces, and the chunks that it has
    // deleted must not pass for the fill value.
    TDICT_RETURN_IF_ERROR(CheckInPlace());
    return std::nullopt;
  }
  TDICT_RETURN_IF_ERROR(file.status());
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatRegular(*file));
  // A file that is far larger than expected is then refused without being read.
  constexpr int64_t kMostRead = int64_t{64} << 20;
  TDICT_ASSIGN_OR_RETURN(
      const Storage bytes,
      LoadFile(*file, info, info.size,
               {.loading = info.size > kMostRead ? loading_ : loading}));
  TDICT_RETURN_IF_ERROR(
      CheckNotLfsPointer(TextOf(bytes.bytes()), file->path()));
  return Tensor::FromStorage(bytes, DType::kUInt8, {bytes.size()});
}

absl::StatusOr<std::optional<Value>> Store::LoadJson(
    const std::string& name) const {
  TDICT_ASSIGN_OR_RETURN(const std::optional<Tensor> bytes,
                         Load(name, Loading::kRead));
  if (!bytes) return std::nullopt;
  TDICT_ASSIGN_OR_RETURN(Value json,
                         Annotate(ParseJson(TextOf(BytesOf(*bytes))),
                                  name.substr(name.rfind('/') + 1)));
  return std::optional<Value>(std::move(json));
}

Store::Bytes Store::Keep(const std::string& name,
                         absl::FunctionRef<Bytes()> make) const {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = kept_.find(name); found != kept_.end())
      return found->second;
  }
  TDICT_ASSIGN_OR_RETURN(std::optional<Tensor> bytes, make());
  if (!bytes) return bytes;
  // This keeps 512 mappings, or their worth in copies on the heap.
  constexpr int64_t kMappingCost = int64_t{128} << 10;
  constexpr int64_t kMostCost = int64_t{64} << 20;
  const bool is_copy = MappingOf(bytes->storage()) == nullptr;
  const int64_t cost = std::max(kMappingCost, is_copy ? bytes->numel() : 0);
  const std::lock_guard lock(mutex_);
  if (kept_cost_ + cost > kMostCost) {
    kept_.clear();
    kept_cost_ = 0;
  }
  kept_cost_ += cost;
  kept_.emplace(name, *bytes);
  return bytes;
}

absl::StatusOr<std::vector<std::string>> Store::List(
    const std::string& folder) const {
  std::vector<std::string> names;
  if (zip_) {
    const std::string prefix = zip_root_ + folder;
    for (auto node =
             std::ranges::lower_bound(zip_nodes_, std::string_view(prefix));
         node != zip_nodes_.end() && node->starts_with(prefix); ++node) {
      const std::string_view rest = node->substr(prefix.size());
      const std::string_view name = rest.substr(0, rest.find('/'));
      if (name != rest && !name.empty() &&
          (names.empty() || names.back() != name))
        names.emplace_back(name);
    }
  } else {
    TDICT_ASSIGN_OR_RETURN(
        const File directory,
        root_.OpenAt(folder.empty() ? "." : folder, O_RDONLY | O_DIRECTORY));
    TDICT_ASSIGN_OR_RETURN(names, directory.List());
    std::erase_if(names, [&](const std::string& name) {
      return PathLock::IsWorkDirectory(name) ||
             !directory.StatAt(name).value_or(FileInfo()).is_directory();
    });
  }
  std::ranges::sort(names, NaturalLess);
  return names;
}

std::optional<FileId> Store::IdOf(const std::string& folder) const {
  if (zip_) return std::nullopt;
  const absl::StatusOr<FileInfo> info = root_.StatAt(folder + ".");
  return info.ok() ? std::optional(info->id) : std::nullopt;
}

}  // namespace tdict::internal::zarr
