// The files of a Zarr store, in a directory or a zip file.

#ifndef TDICT_PERSISTENT_INTERNAL_ZARR_STORE_H_
#define TDICT_PERSISTENT_INTERNAL_ZARR_STORE_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/serialization/internal/zip/zip.h"
#include "tdict/serialization/options.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/value.h"

namespace tdict::internal::zarr {

// The metadata of a node in version 3, and of an array, a group and the
// attributes of either in version 2.
inline constexpr const char* kNodeFile = "zarr.json";
inline constexpr const char* kArrayFile = ".zarray";
inline constexpr const char* kGroupFile = ".zgroup";
inline constexpr const char* kAttributesFile = ".zattrs";

// Whether the directory at `path` is a group or an array.
bool IsZarrDirectory(const std::string& path);

// The folder of a zip file that is the root of a store, with its slash unless
// it is the root of the zip file.
std::optional<std::string> FindZarrRoot(const ZipReader& zip);

// Names are relative to the root, and those of folders end in a slash.
// Thread-safe.
class Store {
 public:
  static absl::StatusOr<std::shared_ptr<const Store>> Open(
      const std::filesystem::path& path, const OpenOptions& options);

  const std::string& path() const { return path_; }

  // Returns FailedPrecondition if the store is no longer at its path.
  absl::Status CheckInPlace() const;

  // The bytes of a file, or nothing if there is none. Returns
  // FailedPrecondition if that may be because the store was replaced.
  absl::StatusOr<std::optional<Tensor>> Load(const std::string& name,
                                             Loading loading) const;
  absl::StatusOr<std::optional<Value>> LoadJson(const std::string& name) const;

  using Bytes = absl::StatusOr<std::optional<Tensor>>;

  // What `make` gives, for bytes that are costly to get and are read again and
  // again in parts. The last ones are always kept, and earlier ones while they
  // take little memory.
  Bytes Keep(const std::string& name, absl::FunctionRef<Bytes()> make) const;

  // How a large file is loaded.
  Loading loading() const { return loading_; }

  // The names of what may be folders within one, in natural order.
  absl::StatusOr<std::vector<std::string>> List(
      const std::string& folder) const;

  // Equal for two folders only if a link leads from one to the other.
  std::optional<FileId> IdOf(const std::string& folder) const;

 private:
  std::string path_;
  Loading loading_ = Loading::kMap;
  File root_;
  FileId root_id_;

  std::optional<ZipReader> zip_;
  std::string zip_root_;
  // The members of the zip file that are metadata, sorted.
  std::vector<std::string_view> zip_nodes_;

  mutable std::mutex mutex_;
  mutable absl::flat_hash_map<std::string, Tensor> kept_;
  mutable int64_t kept_cost_ = 0;
};

}  // namespace tdict::internal::zarr

#endif  // TDICT_PERSISTENT_INTERNAL_ZARR_STORE_H_
