// The memmap layout in a file system.

#ifndef TDICT_SERIALIZATION_INTERNAL_DIRECTORY_DISK_TREE_H_
#define TDICT_SERIALIZATION_INTERNAL_DIRECTORY_DISK_TREE_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/internal/directory/tree_contents.h"
#include "tdict/serialization/internal/directory/tree_format.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {

// For messages.
inline constexpr std::string_view kDirectoryFormat = "a memmap directory";

// Present in a dict's directory while its checksums may not hold.
inline constexpr const char* kStaleMarker = ".tdict-stale";

// Reads through the descriptor of a directory, so a rename of it changes
// nothing.
class DiskFolder final : public Folder {
 public:
  DiskFolder(File directory, MapOptions options)
      : directory_(std::move(directory)), options_(options) {}

  static const File& DirectoryOf(const Folder& folder) {
    return static_cast<const DiskFolder&>(folder).directory_;
  }

  std::string path() const override { return directory_.path(); }
  bool Has(const std::string& name) const override;
  absl::StatusOr<std::unique_ptr<Folder>> Enter(
      const std::string& name) const override;
  absl::StatusOr<Tensor> Load(const std::string& name,
                              std::optional<int64_t> size) const override;
  bool loads_concurrently() const override { return true; }
  absl::StatusOr<Value> ReadMeta() const override;
  Access access() const override { return options_.access; }

 private:
  File directory_;
  MapOptions options_;
};

// What becomes of the tensors of a plan.
enum class TensorData : uint8_t { kCopy, kZeros, kSparseZeros };

// Creates all of `plan` in the empty directory `root`.
absl::Status WriteTree(TreePlan& plan, const File& root,
                       const SaveOptions& options,
                       TensorData data = TensorData::kCopy);

// What a save does besides writing the dict.
struct TreeExtras {
  // A further file: `front` and then zeros, of `size` bytes in all.
  struct SideFile {
    std::string path;  // At most one folder deep.
    std::string front;
    int64_t size = std::ssize(front);
  };

  std::vector<SideFile> files;
  // The folder for the dict, if that is not the root.
  std::string folder;
  // Opens the result for writing, before any other change can reach the path.
  std::function<absl::Status()> open;
  // Changes the finished directory at the given path, before it is put in
  // place.
  std::function<absl::Status(const std::filesystem::path&)> fill;
};

// Puts a directory for `root` at `path`, atomically.
absl::Status SaveTree(const Node& root, const std::filesystem::path& path,
                      const SaveOptions& options, TensorData data,
                      const TreeExtras& extras = {});

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_DIRECTORY_DISK_TREE_H_
