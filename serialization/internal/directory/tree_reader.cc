#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/serialization/internal/common/annotations.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/ledger.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/stored_file.h"
#include "tdict/serialization/internal/directory/tree_format.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {
namespace {

enum class Type : uint8_t {
  kDict,
  kStack,
  kValue,
  kValueStack,
  kTensorClass,
  kUnknown
};

// A folder and what its meta.json says.
struct Level {
  const Folder& folder;
  Value meta;
  Type type = Type::kDict;

  static absl::StatusOr<Level> Read(const Folder& folder) {
    TDICT_ASSIGN_OR_RETURN(Value meta, folder.ReadMeta());
    Level level{folder, std::move(meta)};
    TDICT_ASSIGN_OR_RETURN(
        const std::string_view type,
        level.InMeta(ReadString(level.meta.Find("_type"), "_type")));
    const auto is = [&](std::string_view name) {
      return absl::StrContains(type, "'tensordict.") &&
             (type.ends_with(absl::StrCat(".", name, "'>")) ||
              absl::StrContains(type, absl::StrCat(".", name, "[")));
    };
    if (is("LazyStackedTensorDict")) {
      level.type = Type::kStack;
    } else if (is("NonTensorData") || is("MetaData")) {
      level.type = Type::kValue;
    } else if (is("NonTensorStack")) {
      level.type = Type::kValueStack;
    } else if (!is("TensorDict")) {
      level.type = level.TypeOfClass();
    }
    // A field of a tensorclass may have this name.
    if (const int64_t version =
            ReadInteger(level.meta.Find("_format_version"), "").value_or(0);
        version > kPythonFormatVersion && level.type != Type::kTensorClass)
      return level.InMeta(Unimplemented(
          "it is in version ", version,
          " of tensordict's format, but this release reads version ",
          kPythonFormatVersion));
    if (const Value* version = level.Extension("version"))
      TDICT_RETURN_IF_ERROR(level.InMeta(CheckExtensionVersion(version)));
    return level;
  }

  // A user's class is known by what it wrote.
  Type TypeOfClass() const {
    if (folder.Has(kFieldsFolder)) return Type::kTensorClass;
    if (meta.Find("stack_dim") != nullptr && meta.Find("data") == nullptr &&
        folder.Has("0"))
      return Type::kStack;
    const bool plain = meta.Find("shape") != nullptr &&
                       meta.Find("device") != nullptr && !folder.Has("_source");
    return plain ? Type::kDict : Type::kUnknown;
  }

  template <typename Result>
  Result InMeta(Result result) const {
    if (result.ok()) return result;
    return Annotate(AsDataLoss(std::move(result)), Printable(folder.path()),
                    "/", kMetaFile);
  }

  const Value* Extension(std::string_view field) const {
    const Value* extension = meta.Find(kTreeExtension);
    return extension != nullptr ? extension->Find(field) : nullptr;
  }

  const Value::Object& members() const { return *meta.As<Value::Object>(); }
};

bool HasFile(const Value& leaf) {
  const auto* shape = leaf.Find("shape")->As<Value::List>();
  return shape == nullptr ||
         std::count(shape->begin(), shape->end(), Value(0)) == 0;
}

// Nothing records how keys were spelled, and trying both ways key by key would
// confuse "a b" with "a%20b". So a whole folder is escaped if it can be.
bool IsEscaped(const Level& level, bool children) {
  for (const auto& [name, entry] : level.members()) {
    if (children ? !IsChild(entry) : !IsLeaf(entry) || !HasFile(entry))
      continue;
    const std::string escaped = EscapeKey(name);
    const bool nested = !children && IsTrue(entry.Find("is_nested"));
    const char* const suffix = nested ? ".shape.memmap" : ".memmap";
    if (escaped != name &&
        !level.folder.Has(children ? escaped : escaped + suffix))
      return false;
  }
  return true;
}

absl::StatusOr<std::string> Spell(const Level& level, const std::string& key,
                                  bool escaped, std::string_view suffix) {
  std::string name = absl::StrCat(escaped ? EscapeKey(key) : key, suffix);
  if (StaysInside(name)) return name;
  return level.InMeta(DataLoss("the key ", Quote(key),
                               " has no file, or one outside the directory"));
}

absl::StatusOr<std::unique_ptr<Folder>> EnterChild(const Level& level,
                                                   const std::string& key,
                                                   bool escaped) {
  TDICT_ASSIGN_OR_RETURN(const std::string name,
                         Spell(level, key, escaped, ""));
  absl::StatusOr<std::unique_ptr<Folder>> child = level.folder.Enter(name);
  return absl::IsNotFound(child.status())
             ? DataLoss(Printable(level.folder.path()), "/", Printable(name),
                        " is missing")
             : std::move(child);
}

absl::StatusOr<Tensor> LoadTensor(const Folder& folder, const std::string& name,
                                  DType dtype, const Shape& shape) {
  TDICT_ASSIGN_OR_RETURN(const int64_t size, CountBytes(dtype, shape));
  if (size == 0) {
    TDICT_ASSIGN_OR_RETURN(const Tensor empty, Tensor::Empty(dtype, shape));
    return folder.access() == Access::kReadOnly ? empty.AsReadOnly() : empty;
  }
  const absl::StatusOr<Tensor> bytes = folder.Load(name, size);
  const auto path = [&] {
    return Printable(absl::StrCat(folder.path(), "/", name));
  };
  if (!bytes.ok())
    return absl::IsNotFound(bytes.status()) ? DataLoss(path(), " is missing")
                                            : bytes.status();
  if (bytes->numel() < size)
    return DataLoss(path(), " has ", bytes->numel(), " bytes, but ",
                    TypeString(dtype, shape), " needs ", size,
                    "; the file was cut short");
  return TensorAt(bytes->storage(), dtype, shape, bytes->byte_offset());
}

// Gives back the layout of a tensor that was saved as strided, but was jagged.
absl::StatusOr<NestedTensor> RestoreJagged(const NestedTensor& strided,
                                           const Value& note, Access access) {
  TDICT_ASSIGN_OR_RETURN(Shape shape,
                         ReadShape(note.Find("values"), "the jagged values"));
  TDICT_ASSIGN_OR_RETURN(const int64_t axis,
                         ReadInteger(note.Find("axis"), "the ragged axis"));
  if (axis < 0 || axis >= std::ssize(shape) ||
      std::ssize(shape) != strided.component_rank())
    return DataLoss("the ragged axis is ", axis);
  TDICT_ASSIGN_OR_RETURN(const std::vector<Tensor> components,
                         strided.Unbind());
  std::vector<int64_t> offsets = {0};
  for (const Tensor& component : components) {
    const int64_t length = component.shape()[axis];
    if (component.shape() != WithSize(shape, static_cast<int>(axis), length) ||
        __builtin_add_overflow(offsets.back(), length, &shape[axis])) {
      return DataLoss("a component is ", TypeString(component),
                      ", which is not jagged along axis ", axis);
    }
    offsets.push_back(shape[axis]);
  }
  if (axis > 0 && !components.empty()) {
    // The file holds each component apart, so joining them takes a copy.
    if (access == Access::kReadWrite) return strided;
    TDICT_ASSIGN_OR_RETURN(const NestedTensor copy,
                           NestedTensor::FromComponents(components, axis));
    return access == Access::kReadOnly ? copy.AsReadOnly() : copy;
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor values, strided.values().View(shape));
  TDICT_ASSIGN_OR_RETURN(const Tensor table,
                         Tensor::FromValues<int64_t>(offsets));
  return NestedTensor::Jagged(values, table, static_cast<int>(axis));
}

class Reader {
 public:
  explicit Reader(const TreeHooks& hooks) : hooks_(hooks) {}

  // `rank` is that of the parent's batch size.
  absl::Status ReadNode(const Folder& folder, const Key& key, int depth,
                        size_t rank, Node& node) {
    // Links can make a tree endless, or exponentially large.
    if (depth > 2 * kMaxDepth + kMaxRank)
      return DataLoss(Printable(folder.path().substr(0, 200)),
                      " nests deeper than the limit of ", kMaxDepth);
    TDICT_ASSIGN_OR_RETURN(const Level level, Level::Read(folder));
    if (entries_ += std::ssize(level.members()); entries_ > kMaxEntries)
      return Exhausted(Printable(folder.path()), " passes the limit of ",
                       kMaxEntries, " entries");
    switch (level.type) {
      case Type::kDict:
        return ReadDict(level, key, depth, node);
      case Type::kStack:
        return ReadStack(level, key, depth, node);
      case Type::kValue:
        return ReadValue(level, node);
      case Type::kValueStack:
        return ReadValueStack(level, key, depth, rank, node);
      case Type::kUnknown:
        MakeOpaque(node,
                   absl::StrCat("Python object of ",
                                *level.meta.Find("_type")->As<std::string>()));
        return absl::OkStatus();
      case Type::kTensorClass:
        break;
    }
    TDICT_ASSIGN_OR_RETURN(const std::unique_ptr<Folder> fields,
                           folder.Enter(kFieldsFolder));
    TDICT_RETURN_IF_ERROR(ReadNode(*fields, key, depth + 1, rank, node));
    if (node.kind != Node::Kind::kDict) return absl::OkStatus();
    for (const auto& [name, value] : level.members()) {
      if (name == "_type" ||
          std::ranges::find(node.children, name, &Node::name) !=
              node.children.end())
        continue;
      node.children.push_back(
          {.kind = Node::Kind::kNonTensor, .name = name, .leaf = value});
    }
    return folder.Has(kTypesFile) ? ReadTypeFields(folder, node)
                                  : absl::OkStatus();
  }

 private:
  static absl::Status ReadTypeFields(const Folder& folder, Node& node) {
    TDICT_ASSIGN_OR_RETURN(const Tensor bytes,
                           folder.Load(kTypesFile, std::nullopt));
    const std::string path =
        absl::StrCat(Printable(folder.path()), "/", kTypesFile);
    TDICT_ASSIGN_OR_RETURN(const Value json,
                           Annotate(ParseJson(TextOf(BytesOf(bytes))), path));
    TDICT_ASSIGN_OR_RETURN(
        const Value::Object* types,
        Annotate(ReadObject(json.Find("types"), "types"), path));
    for (const auto& [name, type] : *types) {
      if (std::ranges::count(node.children, name, &Node::name) > 0) continue;
      node.children.emplace_back().name = name;
      MakeOpaque(node.children.back(), absl::StrCat("Python type ", type));
    }
    return absl::OkStatus();
  }

  absl::Status ReadUnknownLeaf(const Level& level, const Value& entry,
                               bool escaped, std::string description,
                               Node& node,
                               std::vector<TreeChecksum>& checksums) const {
    MakeOpaque(node, description);
    if (!HasFile(entry)) return absl::OkStatus();
    TDICT_ASSIGN_OR_RETURN(const std::string name,
                           Spell(level, node.name, escaped, ".memmap"));
    TDICT_RETURN_IF_ERROR(
        ReadOpaqueFile(level, name, std::move(description), node));
    if (hooks_.audit)
      checksums.push_back({node.name, "crc32c",
                           Crc32c(BytesOf(*node.leaf->As<Opaque>()->bytes))});
    return absl::OkStatus();
  }

  absl::Status ReadLeaf(const Level& level, const Value& entry, bool escaped,
                        const Shape& batch_size, Node& node,
                        std::vector<TreeChecksum>& checksums) const {
    if (std::optional<std::string> unknown =
            DescribeUnknownDType(entry.Find("dtype")))
      return ReadUnknownLeaf(level, entry, escaped, *std::move(unknown), node,
                             checksums);
    const bool dense = !IsTrue(entry.Find("is_nested"));
    const auto described = [&](const auto& result) {
      return result.ok() ? result
                         : level.InMeta(Annotate(result, Quote(node.name)));
    };
    TDICT_ASSIGN_OR_RETURN(const DType dtype,
                           described(ReadDType(entry.Find("dtype"))));
    TDICT_ASSIGN_OR_RETURN(const Shape shape,
                           described(ReadShape(entry.Find("shape"), "shape")));
    const auto load = [&](std::string_view suffix, std::string_view field,
                          DType its_dtype,
                          const Shape& its_shape) -> absl::StatusOr<Tensor> {
      TDICT_ASSIGN_OR_RETURN(
          const std::string name,
          Spell(level, node.name, escaped || !HasFile(entry), suffix));
      if (dense && hooks_.stand_ins && !hooks_.audit &&
          level.folder.HasExactly(name, Product(shape) * ElementSize(dtype)))
        return StandIn(dtype, shape);
      TDICT_ASSIGN_OR_RETURN(
          Tensor tensor, LoadTensor(level.folder, name, its_dtype, its_shape));
      if (hooks_.audit)
        checksums.push_back({node.name, field, Crc32c(BytesOf(tensor))});
      return dense && hooks_.stand_ins ? StandIn(dtype, shape) : tensor;
    };
    if (dense) {
      TDICT_ASSIGN_OR_RETURN(Tensor tensor,
                             load(".memmap", "crc32c", dtype, shape));
      node.kind = Node::Kind::kTensor;
      node.array = Array(std::move(tensor));
      return absl::OkStatus();
    }
    TDICT_ASSIGN_OR_RETURN(
        const Tensor shapes,
        load(".shape.memmap", "shape_crc32c", DType::kInt64, shape));
    TDICT_ASSIGN_OR_RETURN(const int64_t count,
                           described(NestedTensor::CountValues(shapes)));
    TDICT_ASSIGN_OR_RETURN(
        const Tensor values,
        AsDataLoss(load(".memmap", "crc32c", dtype, {count})));
    TDICT_ASSIGN_OR_RETURN(NestedTensor nested,
                           described(NestedTensor::Strided(values, shapes)));
    node.kind = Node::Kind::kNested;
    if (const Value* note = entry.Find("jagged")) {
      TDICT_ASSIGN_OR_RETURN(
          nested,
          described(RestoreJagged(nested, *note, level.folder.access())));
    }
    node.leaf = std::move(nested);
    if (!hooks_.audit) return absl::OkStatus();
    // An audit keeps no mapping, so the check that needs one is made now.
    TDICT_RETURN_IF_ERROR(described(CheckFits(*node.leaf, batch_size)));
    MakeOpaque(node, "nested tensor");
    return absl::OkStatus();
  }

  absl::Status ReadChild(const Level& level, const Value& entry, bool escaped,
                         const Key& key, int depth, size_t rank, Node& node,
                         std::vector<TreeChecksum>& checksums) {
    // We record the shape of non-tensor values, which Python leaves to be
    // guessed.
    std::optional<Shape> shape;
    if (const Value* stored = entry.Find("batch_size")) {
      TDICT_ASSIGN_OR_RETURN(shape,
                             level.InMeta(ReadShape(stored, "batch_size")));
    }
    TDICT_ASSIGN_OR_RETURN(const std::unique_ptr<Folder> folder,
                           EnterChild(level, node.name, escaped));
    TDICT_RETURN_IF_ERROR(ReadNode(*folder, key.Child(node.name), depth + 1,
                                   shape ? shape->size() : rank, node));
    if (node.kind == Node::Kind::kOpaque && hooks_.audit) {
      // What has no bytes is unchecked, unless it once had a checksum.
      const std::optional<Tensor>& bytes = node.leaf->As<Opaque>()->bytes;
      checksums.push_back(
          {node.name, "crc32c", bytes ? Crc32c(BytesOf(*bytes)) : 0});
    }
    if (node.kind != Node::Kind::kNonTensor) return absl::OkStatus();
    const NonTensor values = *node.leaf->As<NonTensor>();
    if (shape && values.is_uniform())
      node.leaf = NonTensorAccess::Uniform(values.at(0), *shape);
    if (!hooks_.audit) return absl::OkStatus();
    TDICT_ASSIGN_OR_RETURN(const std::string text, ToJson(values.ToValue()));
    checksums.push_back({node.name, "crc32c", Crc32c(BytesOf(text))});
    return absl::OkStatus();
  }

  absl::Status ReadDict(const Level& level, const Key& key, int depth,
                        Node& node) {
    TDICT_ASSIGN_OR_RETURN(
        node.batch_size,
        level.InMeta(ReadShape(level.meta.Find("shape"), "shape")));
    // A user's key of this name is an object.
    const Value* names = level.meta.Find("_names");
    if (names == nullptr || names->As<Value::List>() == nullptr)
      names = level.Extension("names");
    TDICT_ASSIGN_OR_RETURN(node.names, level.InMeta(ReadNames(names)));
    node.locked = IsTrue(level.Extension("locked"));
    const bool leaves_escaped = IsEscaped(level, /*children=*/false);
    const bool children_escaped = IsEscaped(level, /*children=*/true);
    std::vector<TreeChecksum> checksums;
    std::vector<std::pair<const Value*, size_t>> leaves;
    node.children.reserve(level.members().size());
    for (const auto& [name, entry] : level.members()) {
      if (IsChild(entry)) {
        node.children.emplace_back().name = name;
        TDICT_RETURN_IF_ERROR(ReadChild(level, entry, children_escaped, key,
                                        depth, node.batch_size.size(),
                                        node.children.back(), checksums));
      } else if (IsLeaf(entry)) {
        leaves.emplace_back(&entry, node.children.size());
        node.children.emplace_back().name = name;
      } else if (entry.Find("dtype") != nullptr ||
                 entry.Find("shape") != nullptr) {
        return level.InMeta(
            DataLoss(Quote(name), " has only one of dtype and shape"));
      } else if (name != kTreeExtension &&
                 entry.As<Value::Object>() != nullptr &&
                 level.folder.Has(EscapeKey(name) + "/" + kMetaFile)) {
        return level.InMeta(
            DataLoss(Quote(name), " has a directory, but no type"));
      }
    }
    const auto read_leaf = [&](int64_t i) {
      return ReadLeaf(level, *leaves[i].first, leaves_escaped, node.batch_size,
                      node.children[leaves[i].second], checksums);
    };
    // The time goes into system calls. Only an audit adds to the checksums.
    constexpr size_t kWorthThreads = 64;
    const bool threaded = leaves.size() >= kWorthThreads && !hooks_.audit &&
                          level.folder.loads_concurrently();
    if (threaded)
      TDICT_RETURN_IF_ERROR(ParallelTry(std::ssize(leaves), read_leaf));
    for (int64_t i = 0; !threaded && i < std::ssize(leaves); ++i)
      TDICT_RETURN_IF_ERROR(read_leaf(i));
    TDICT_RETURN_IF_ERROR(
        level.InMeta(ReadAnnotations(level.meta.Find(kTreeExtension), node)));
    return hooks_.on_dict
               ? hooks_.on_dict(level.folder, level.meta, key, checksums)
               : absl::OkStatus();
  }

  absl::Status ReadMembers(const Level& level, const Key& key, int depth,
                           size_t rank, Node& node) {
    TDICT_ASSIGN_OR_RETURN(
        const int64_t stack_dim,
        level.InMeta(ReadInteger(level.meta.Find("stack_dim"), "stack_dim")));
    TDICT_ASSIGN_OR_RETURN(node.stack_dim,
                           level.InMeta(WrapDim(stack_dim, kMaxRank)));
    // Without a stored count, the members end at the first absent number.
    const Value* stored = level.meta.Find("len");
    if (stored == nullptr) stored = level.Extension("count");
    std::optional<int64_t> count;
    if (stored != nullptr) {
      TDICT_ASSIGN_OR_RETURN(
          count, level.InMeta(ReadInteger(stored, "the count of members")));
    }
    for (int64_t i = 0; count ? i < *count
                              : i == 0 || level.folder.Has(absl::StrCat(i)) ||
                                    level.folder.Has(absl::StrCat(i + 1));
         ++i) {
      Node& member = node.children.emplace_back();
      member.name = absl::StrCat(i);
      TDICT_ASSIGN_OR_RETURN(const std::unique_ptr<Folder> folder,
                             EnterChild(level, member.name, false));
      TDICT_RETURN_IF_ERROR(
          ReadNode(*folder, key.Child(member.name), depth + 1, rank, member));
    }
    return absl::OkStatus();
  }

  absl::Status ReadStack(const Level& level, const Key& key, int depth,
                         Node& node) {
    node.kind = Node::Kind::kStack;
    node.locked = IsTrue(level.Extension("locked"));
    TDICT_ASSIGN_OR_RETURN(node.names,
                           level.InMeta(ReadNames(level.Extension("names"))));
    TDICT_RETURN_IF_ERROR(ReadMembers(level, key, depth, 0, node));
    if (const Value* name = level.meta.Find("stack_dim_name");
        name != nullptr && !name->is_null()) {
      node.names.resize(node.stack_dim + 1);
      TDICT_ASSIGN_OR_RETURN(node.names.back(),
                             level.InMeta(ReadString(name, "stack_dim_name")));
    }
    if (const auto odd =
            std::ranges::find(node.children, Node::Kind::kOpaque, &Node::kind);
        odd != node.children.end()) {
      MakeOpaque(node, "lazy stack of " + odd->leaf->As<Opaque>()->description);
      return absl::OkStatus();
    }
    return hooks_.on_dict ? hooks_.on_dict(level.folder, level.meta, key, {})
                          : absl::OkStatus();
  }

  static absl::Status ReadOpaqueFile(const Level& level,
                                     const std::string& file,
                                     std::string description, Node& node) {
    if (!level.folder.Has(file))
      return DataLoss(Printable(level.folder.path()), "/", file, " is missing");
    TDICT_ASSIGN_OR_RETURN(const Tensor bytes,
                           level.folder.Load(file, std::nullopt));
    MakeOpaque(node, std::move(description), bytes);
    return absl::OkStatus();
  }

  static absl::Status ReadValue(const Level& level, Node& node) {
    const Value* data = level.meta.Find("data");
    if (data == nullptr)
      return ReadOpaqueFile(level, "other.pickle", "pickle", node);
    node.kind = Node::Kind::kNonTensor;
    node.leaf = *data;
    return absl::OkStatus();
  }

  absl::Status ReadValueStack(const Level& level, const Key& key, int depth,
                              size_t rank, Node& node) {
    if (const Value* data = level.meta.Find("data")) {
      if (*data == Value("pickle.pkl"))
        return ReadOpaqueFile(level, "pickle.pkl", "pickled list", node);
      node.kind = Node::Kind::kNonTensor;
      TDICT_ASSIGN_OR_RETURN(node.leaf,
                             level.InMeta(NonTensor::FromLists(
                                 *data, std::max(static_cast<int>(rank), 1))));
      return absl::OkStatus();
    }
    TDICT_RETURN_IF_ERROR(
        ReadMembers(level, key, depth, std::max<size_t>(rank, 1) - 1, node));
    std::vector<Value> values;
    Shape shape;
    for (const Node& member : node.children) {
      const NonTensor* part =
          member.leaf ? member.leaf->As<NonTensor>() : nullptr;
      if (part == nullptr || node.stack_dim != 0 ||
          (!values.empty() && part->shape() != shape)) {
        MakeOpaque(
            node,
            "stack of values that are not plain, or not along dimension 0");
        return absl::OkStatus();
      }
      shape = part->shape();
      for (int64_t i = 0; i < Product(shape); ++i)
        values.push_back(part->at(i));
    }
    TDICT_ASSIGN_OR_RETURN(
        NonTensor joined,
        level.InMeta(NonTensor::PerElement(
            std::move(values), Concat({std::ssize(node.children)}, shape))));
    node = {.kind = Node::Kind::kNonTensor,
            .name = node.name,
            .leaf = std::move(joined)};
    return absl::OkStatus();
  }

  const TreeHooks& hooks_;
  int64_t entries_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Folder>> FindFolder(
    std::unique_ptr<Folder> root, absl::Span<const std::string> key,
    bool fields) {
  for (int steps = 0; fields || !key.empty(); ++steps) {
    if (steps > 2 * kMaxDepth)
      return Invalid("the key nests deeper than the limit of ", kMaxDepth);
    TDICT_ASSIGN_OR_RETURN(const Level level, Level::Read(*root));
    if (level.type == Type::kTensorClass) {
      TDICT_ASSIGN_OR_RETURN(root, root->Enter(kFieldsFolder));
      continue;
    }
    if (key.empty()) break;
    const Value* entry = level.meta.Find(key[0]);
    if (level.type != Type::kDict || entry == nullptr || !IsChild(*entry))
      return NotFound(Printable(root->path()), " has no child ", Quote(key[0]));
    TDICT_ASSIGN_OR_RETURN(
        root, EnterChild(level, key[0], IsEscaped(level, /*children=*/true)));
    key.remove_prefix(1);
  }
  return root;
}

absl::StatusOr<Node> ReadTree(const Folder& root, const TreeHooks& hooks) {
  Node node;
  TDICT_RETURN_IF_ERROR(Reader(hooks).ReadNode(root, {}, 0, 0, node));
  if (const Opaque* opaque = node.leaf ? node.leaf->As<Opaque>() : nullptr;
      opaque != nullptr && !opaque->bytes)
    return Unimplemented(
        Printable(root.path()), " holds a ", Printable(opaque->description),
        ", which cannot be read; save its to_tensordict() instead");
  if (!node.is_branch())
    return Invalid(Printable(root.path()),
                   " holds a non-tensor value, not a dict");
  return node;
}

}  // namespace tdict::internal
