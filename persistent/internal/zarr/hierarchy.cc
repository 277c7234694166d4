#include "tdict/persistent/internal/zarr/hierarchy.h"

#include <algorithm>
#include <cstdint>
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
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/zarr/additions.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/non_tensor_access.h"

namespace tdict::internal::zarr {
namespace {

// A chunk with codecs is decoded whole, and Blosc takes no more than this.
constexpr int64_t kLargestChunk = int64_t{2} << 30;

// A count, and then each string after its length.
absl::StatusOr<std::vector<Value>> DecodeStrings(std::string_view bytes,
                                                 int64_t count) {
  const auto take = [&]() -> int64_t {
    if (bytes.size() < sizeof(uint32_t)) return -1;
    return LoadLittleEndian<uint32_t>(
        std::exchange(bytes, bytes.substr(sizeof(uint32_t))), 0);
  };
  if (take() != count)
    return DataLoss("its chunk does not have ", count, " strings");
  std::vector<Value> strings;
  while (std::ssize(strings) < count) {
    const int64_t size = take();
    if (size < 0 || size > std::ssize(bytes))
      return DataLoss("its chunk was cut short");
    strings.emplace_back(bytes.substr(0, size));
    bytes.remove_prefix(size);
  }
  return strings;
}

class Walker {
 public:
  Walker(std::shared_ptr<const Store> store, const OpenOptions& options)
      : store_(std::move(store)),
        largest_chunk_(std::min(kLargestChunk, options.max_inflated_bytes)) {}

  // Returns false if `folder` is neither a group nor an array.
  absl::StatusOr<bool> Read(const std::string& folder, int depth,
                            StoredNode& node) {
    if (++count_ > kMaxEntries)
      return Exhausted("the store has more than ", kMaxEntries,
                       " nodes, which is the limit");
    TDICT_ASSIGN_OR_RETURN(std::optional<Value> json,
                           store_->LoadJson(folder + kNodeFile));
    const bool is_version_3 = json.has_value();
    bool is_array = true;
    if (is_version_3) {
      TDICT_ASSIGN_OR_RETURN(const std::string_view type,
                             ReadString(json->Find("node_type"), "node_type"));
      is_array = type == "array";
      if (!is_array && type != "group")
        return DataLoss("node_type is ", *json->Find("node_type"),
                        R"(, not "array" or "group")");
      if (const Value* attributes = json->Find("attributes"))
        node.attributes = *attributes;
      node.is_intact = IsIntact(*json);
    } else {
      TDICT_ASSIGN_OR_RETURN(json, store_->LoadJson(folder + kArrayFile));
      if (!json) {
        is_array = false;
        TDICT_ASSIGN_OR_RETURN(json, store_->LoadJson(folder + kGroupFile));
        if (!json) return ReadBareFolder(folder, depth, node);
      }
      TDICT_ASSIGN_OR_RETURN(std::optional<Value> attributes,
                             store_->LoadJson(folder + kAttributesFile));
      if (attributes) node.attributes = *std::move(attributes);
    }
    TDICT_ASSIGN_OR_RETURN(
        const int64_t version,
        ReadInteger(json->Find("zarr_format"), "zarr_format"));
    if (version != (is_version_3 ? 3 : 2))
      return Unimplemented("it has Zarr version ", version,
                           ", and tdict reads 2 and 3");
    if (node.attributes.Find(kOurAttribute) != nullptr)
      TDICT_RETURN_IF_ERROR(CheckExtensionVersion(
          FindWithin(node.attributes, kOurAttribute, "version")));
    TDICT_RETURN_IF_ERROR(is_array
                              ? ReadArray(folder, *json, is_version_3, node)
                              : ReadGroup(folder, depth, node));
    return true;
  }

 private:
  absl::Status ReadArray(const std::string& folder, const Value& json,
                         bool is_version_3, StoredNode& node) const {
    absl::StatusOr<ArrayFormat> format = is_version_3
                                             ? ArrayFormat::FromVersion3(json)
                                             : ArrayFormat::FromVersion2(json);
    if (format.ok() && !format->chunking.codecs.empty() &&
        format->chunking.bytes() > largest_chunk_)
      format = Unimplemented("Zarr array with chunks of more than ",
                             largest_chunk_, " bytes");
    if (absl::IsUnimplemented(format.status())) {
      node.leaf = Opaque{std::string(format.status().message())};
      return ReadStrings(folder, json, node);
    }
    TDICT_RETURN_IF_ERROR(format.status());
    node.array =
        std::make_shared<StoredArray>(store_, folder, *std::move(format));
    return absl::OkStatus();
  }

  // tensordict stores a string for each element in one chunk, with no
  // compression. Does nothing for any other array.
  absl::Status ReadStrings(const std::string& folder, const Value& json,
                           StoredNode& node) const {
    const auto codecs = ReadList(json.Find("codecs"), "codecs");
    const Value* grid = json.Find("chunk_grid");
    const Value* chunk = grid != nullptr
                             ? FindWithin(*grid, "configuration", "chunk_shape")
                             : nullptr;
    const absl::StatusOr<Shape> shape = ReadShape(json.Find("shape"), "shape");
    if (node.attributes.Find(kStackAttribute) == nullptr || !shape.ok() ||
        chunk == nullptr || *chunk != *json.Find("shape") || !codecs.ok() ||
        (*codecs)->size() != 1 ||
        ReadString((*codecs)->front().Find("name"), "").value_or("") !=
            "vlen-utf8")
      return absl::OkStatus();
    const ArrayFormat naming{
        .shape = *shape, .has_prefix = true, .separator = '/'};
    TDICT_ASSIGN_OR_RETURN(
        const std::optional<Tensor> bytes,
        store_->Load(folder + naming.FileName(Shape(shape->size(), 0)),
                     Loading::kRead));
    if (!bytes) {
      node.leaf = NonTensorAccess::Uniform("", *shape);
      return absl::OkStatus();
    }
    TDICT_ASSIGN_OR_RETURN(
        std::vector<Value> strings,
        DecodeStrings(TextOf(BytesOf(*bytes)), Product(*shape)));
    TDICT_ASSIGN_OR_RETURN(node.leaf,
                           NonTensor::PerElement(std::move(strings), *shape));
    return absl::OkStatus();
  }

  // TensorStore writes no metadata for the groups above an array.
  absl::StatusOr<bool> ReadBareFolder(const std::string& folder, int depth,
                                      StoredNode& node) {
    if (depth == 0 || node.name.starts_with('.')) return false;
    TDICT_RETURN_IF_ERROR(ReadGroup(folder, depth, node));
    return !node.children.empty();
  }

  absl::Status ReadGroup(const std::string& folder, int depth,
                         StoredNode& node) {
    if (depth > kMaxDepth)
      return Exhausted("groups nest deeper than the limit of ", kMaxDepth);
    // Links could otherwise repeat a group without end.
    if (const std::optional<FileId> id = store_->IdOf(folder);
        id && !groups_.emplace(id->device, id->inode).second) {
      node.leaf = Opaque{"second link to a group"};
      return absl::OkStatus();
    }
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> found,
                           store_->List(folder));
    absl::flat_hash_set<std::string_view> unread(found.begin(), found.end());
    const auto read_child = [&](std::string_view name) -> absl::StatusOr<bool> {
      if (unread.erase(name) == 0) return false;
      StoredNode child{.name = std::string(name)};
      TDICT_ASSIGN_OR_RETURN(
          const bool exists,
          Annotate(Read(absl::StrCat(folder, name, "/"), depth + 1, child),
                   Quote(name)));
      if (exists) node.children.push_back(std::move(child));
      return exists;
    };
    if (const Value* order =
            FindWithin(node.attributes, kOurAttribute, "keys")) {
      TDICT_ASSIGN_OR_RETURN(const Value::List* keys, ReadList(order, "keys"));
      for (const Value& key : *keys) {
        TDICT_ASSIGN_OR_RETURN(const std::string_view name,
                               ReadString(&key, "a key"));
        TDICT_ASSIGN_OR_RETURN(const bool exists, read_child(name));
        // It stays listed, so that a copy of the store cannot pass for whole.
        if (!exists)
          node.children.push_back(
              {.name = std::string(name),
               .is_intact = false,
               .leaf = Opaque{"entry that is missing from the store"}});
      }
    }
    for (const std::string& name : found)
      TDICT_RETURN_IF_ERROR(read_child(name).status());
    return absl::OkStatus();
  }

  std::shared_ptr<const Store> store_;
  int64_t largest_chunk_;
  int64_t count_ = 0;
  absl::flat_hash_set<std::pair<uint64_t, uint64_t>> groups_;
};

}  // namespace

absl::StatusOr<StoredNode> ReadHierarchy(
    const std::shared_ptr<const Store>& store, const OpenOptions& options) {
  std::string folder;
  for (const std::string& name : options.subtree.names()) {
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                           store->List(folder));
    if (std::ranges::count(names, name) == 0)
      return NotFound("it has no child ", options.subtree);
    absl::StrAppend(&folder, name, "/");
  }
  StoredNode root;
  TDICT_ASSIGN_OR_RETURN(
      const bool exists,
      Walker(store, options).Read(folder, int{!folder.empty()}, root));
  if (exists) return root;
  if (!folder.empty()) return NotFound("it has no child ", options.subtree);
  return DataLoss("it is not a Zarr store: it has no ", kNodeFile, ", ",
                  kGroupFile, " or ", kArrayFile);
}

}  // namespace tdict::internal::zarr
