// The memmap layout, a tree of folders with a meta.json in each, apart from
// whether a file system or a zip file holds it.

#ifndef TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_FORMAT_H_
#define TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_FORMAT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/directory/tree_meta.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {

// A folder to read. Names stay inside it.
class Folder {
 public:
  virtual ~Folder() = default;

  // For messages.
  virtual std::string path() const = 0;

  virtual bool Has(const std::string& name) const = 0;
  virtual absl::StatusOr<std::unique_ptr<Folder>> Enter(
      const std::string& name) const = 0;

  // The first `size` bytes of a file, or all of them, as uint8. A shorter file
  // is returned whole.
  virtual absl::StatusOr<Tensor> Load(const std::string& name,
                                      std::optional<int64_t> size) const = 0;

  // Whether Load() is known to give exactly `size` bytes, without trying it.
  virtual bool HasExactly(const std::string& /*name*/, int64_t /*size*/) const {
    return false;
  }

  virtual bool loads_concurrently() const { return false; }
  virtual absl::StatusOr<Value> ReadMeta() const = 0;

  // A copy of a leaf may stand in for it only if writes to it are not meant to
  // reach the file.
  virtual Access access() const = 0;
};

// One checksum of a dict's folder: meta[name][field] should be `computed`.
struct TreeChecksum {
  std::string name;
  std::string_view field;
  uint32_t computed;
};

struct TreeHooks {
  // Whether to compute checksums.
  bool audit = false;
  // Whether each tensor is a StandIn(), so that any number of them can be read.
  bool stand_ins = false;
  // Called for each dict and lazy stack, after its entries.
  std::function<absl::Status(const Folder&, const Value& meta, const Key&,
                             absl::Span<const TreeChecksum>)>
      on_dict;
};

// The folder of the dict at `key`. For a tensorclass, that of its fields if
// `fields`.
absl::StatusOr<std::unique_ptr<Folder>> FindFolder(
    std::unique_ptr<Folder> root, absl::Span<const std::string> key,
    bool fields);

absl::StatusOr<Node> ReadTree(const Folder& root, const TreeHooks& hooks);

enum class Spelling : uint8_t {
  // As all versions of Python read: raw, or both ways in a folder where some
  // key needs that.
  kPortable,
  kEscaped,
  // Escaped, with links under the raw names.
  kBoth,
};

// What to create, with paths relative to the root.
struct TreePlan {
  static absl::StatusOr<TreePlan> Of(const Node& root, Spelling spelling,
                                     std::string_view format);

  // Moves all of it into a folder.
  void PutIn(const std::string& folder);

  // The text of metas[index], once the blobs have their checksums.
  absl::StatusOr<std::string> MetaText(size_t index, bool checksums) const;

  struct Meta {
    std::string path;
    Value fields;  // All but the entries.
    struct Listing {
      const Node* node;
      size_t blob;  // Its first, if it has any.
    };
    std::vector<Listing> entries;
  };

  std::vector<std::string> folders;  // Parents first.
  std::vector<std::string> blob_paths;
  std::vector<Blob> blobs;
  std::vector<bool> is_tensor_data;
  std::vector<std::pair<std::string, std::string>>
      links;                // Each path, and its target.
  std::vector<Meta> metas;  // The root's is first.
};

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_FORMAT_H_
