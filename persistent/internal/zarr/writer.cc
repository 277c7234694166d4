#include "tdict/persistent/internal/zarr/writer.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/base/internal/files/replacement.h"
#include "tdict/base/internal/text.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/persistent/internal/zarr/additions.h"
#include "tdict/persistent/internal/zarr/array_writer.h"
#include "tdict/persistent/internal/zarr/store.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/not_data.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/npy/npy_header.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::zarr {
namespace {

constexpr std::string_view kFormat = "a Zarr store";

// Empty if there is no reason.
std::string WhyNotHeld(const Node& node, bool is_root) {
  const std::string& name = node.name;
  if (!is_root &&
      (name.find_first_not_of('.') == std::string::npos ||
       name.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos ||
       name.size() > NAME_MAX || name == kNodeFile ||
       PathLock::IsWorkDirectory(name)))
    return "it cannot be the name of a folder there";
  if (node.kind == Node::Kind::kNested)
    return "it is a nested tensor; use ToPadded()";
  if (node.kind == Node::Kind::kOpaque) return "it is opaque";
  if (const DType dtype = node.array.dtype();
      node.kind == Node::Kind::kTensor && !NpyHeader::Text(dtype, {}).ok())
    return absl::StrCat("Zarr has no ", dtype);
  return "";
}

class TreeWriter {
 public:
  TreeWriter(const File& root, const SaveOptions& options)
      : root_(root), options_(options) {}

  absl::Status Write(const Node& root) && {
    TDICT_RETURN_IF_ERROR(AddGroup(root, ""));
    Meter meter(&options_.progress, TotalSize(blobs_));
    const auto sink = [&](absl::Span<const Chunk> chunks) {
      for (const Chunk& chunk : chunks)
        TDICT_RETURN_IF_ERROR(leaves_[chunk.blob].writer.Add(chunk.bytes));
      return absl::OkStatus();
    };
    TDICT_RETURN_IF_ERROR(StreamBlobs(absl::MakeSpan(blobs_),
                                      options_.checksums, meter, sink,
                                      Delivery::kInOrder));
    for (size_t i = 0; i < leaves_.size(); ++i)
      TDICT_RETURN_IF_ERROR(FinishLeaf(leaves_[i], blobs_[i].crc32c));
    return absl::OkStatus();
  }

 private:
  struct Leaf {
    const Node& node;
    std::string folder;
    ArrayWriter writer;
  };

  absl::Status AddGroup(const Node& node, const std::string& folder) {
    Value::List keys;
    for (const Node& child : node.children) {
      keys.emplace_back(child.name);
      const std::string inner = absl::StrCat(folder, child.name, "/");
      TDICT_RETURN_IF_ERROR(root_.MakeDirectoryAt(inner));
      TDICT_RETURN_IF_ERROR(child.is_branch() ? AddGroup(child, inner)
                                              : AddLeaf(child, inner));
    }
    Value::Object batch = {{"batch_size", ListOf(node.batch_size)},
                           {"version", 1}};
    Value::List names;
    for (const std::optional<std::string>& name : node.names)
      names.push_back(name ? Value(*name) : Value());
    if (!names.empty()) batch.emplace_back("names", std::move(names));
    Value::Object ours = {{"keys", std::move(keys)}};
    if (node.locked) ours.emplace_back("locked", true);
    if (!node.episode_starts.empty())
      ours.emplace_back("episode_starts", ListOf(node.episode_starts));
    return WriteMetadata(
        node, folder, {{"zarr_format", 3}, {"node_type", "group"}},
        {{kBatchAttribute, std::move(batch)}}, std::move(ours));
  }

  absl::Status AddLeaf(const Node& node, const std::string& folder) {
    Blob blob(node.array);
    if (node.kind == Node::Kind::kNonTensor) {
      TDICT_ASSIGN_OR_RETURN(const std::string json,
                             ToJson(node.leaf->As<NonTensor>()->ToValue()));
      TDICT_ASSIGN_OR_RETURN(blob, Blob::OfText(json));
    }
    const bool is_text = node.kind == Node::Kind::kNonTensor;
    leaves_.push_back(
        {node, folder,
         ArrayWriter(
             root_, folder, is_text ? DType::kUInt8 : node.array.dtype(),
             is_text ? Shape{blob.size} : node.array.shape(), options_)});
    blobs_.push_back(std::move(blob));
    return absl::OkStatus();
  }

  absl::Status FinishLeaf(const Leaf& leaf, uint32_t crc32c) const {
    Value::Object python;
    Value::Object ours;
    if (const auto* values =
            leaf.node.leaf ? leaf.node.leaf->As<NonTensor>() : nullptr) {
      python.emplace_back(kNonTensorAttribute,
                          Value::Object{{"encoding", "json"}});
      values->is_uniform()
          ? ours.emplace_back("shape", ListOf(values->shape()))
          : python.emplace_back(kStackAttribute, ListOf(values->shape()));
    }
    if (options_.checksums) ours.emplace_back("crc32c", crc32c);
    return WriteMetadata(leaf.node, leaf.folder, leaf.writer.Metadata(),
                         std::move(python), std::move(ours));
  }

  absl::Status WriteMetadata(const Node& node, const std::string& folder,
                             Value::Object metadata, Value::Object python,
                             Value::Object ours) const {
    TDICT_ASSIGN_OR_RETURN(
        const std::string text,
        WriteNode(std::move(metadata), std::move(python), node.attributes,
                  std::move(ours), options_.checksums));
    TDICT_ASSIGN_OR_RETURN(
        File file,
        root_.OpenAt(folder + kNodeFile, O_WRONLY | O_CREAT | O_EXCL));
    TDICT_RETURN_IF_ERROR(file.WriteAt(0, BytesOf(text)));
    return file.Close();
  }

  const File& root_;
  const SaveOptions& options_;
  std::vector<Leaf> leaves_;
  std::vector<Blob> blobs_;
};

// Calls `visit` with `path` and all that is below it, without following links.
absl::Status ForEachPath(
    const std::string& path,
    absl::FunctionRef<absl::Status(const std::string&, const FileInfo&)>
        visit) {
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatLink(path));
  TDICT_RETURN_IF_ERROR(visit(path, info));
  if (!info.is_directory()) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         ListDirectory(path));
  for (const std::string& name : names)
    TDICT_RETURN_IF_ERROR(ForEachPath(absl::StrCat(path, "/", name), visit));
  return absl::OkStatus();
}

absl::Status SyncAll(const std::string& root) {
  std::vector<std::string> paths;
  TDICT_RETURN_IF_ERROR(
      ForEachPath(root, [&](const std::string& path, const FileInfo&) {
        paths.push_back(path);
        return absl::OkStatus();
      }));
  return ParallelTry(std::ssize(paths), [&](int64_t i) {
    TDICT_ASSIGN_OR_RETURN(const File file, File::Open(paths[i], O_RDONLY));
    return file.Sync();
  });
}

// Whether `folder` is that of an array, or lies within one below `root`.
bool IsInArray(std::filesystem::path folder, const std::string& root) {
  while (folder != root && !IsZarrDirectory(folder))
    folder = folder.parent_path();
  if (Stat(folder / kArrayFile).ok()) return true;
  const absl::StatusOr<File> file = File::Open(folder / kNodeFile, O_RDONLY);
  return file.ok() && ParseJson(file->ReadAll(kMaxMetadataBytes).value_or(""))
                              .value_or(Value())
                              .Find("chunk_grid") != nullptr;
}

// Refuses a directory that holds anything but a store, which would be lost.
absl::Status CheckHoldsOnlyAStore(const std::string& root) {
  if (!IsZarrDirectory(root))
    return Precondition("will not replace ", Printable(root),
                        ": it is not a Zarr store");
  // The last folder that was found to hold chunks.
  std::filesystem::path chunks;
  return ForEachPath(root, [&](const std::filesystem::path& path,
                               const FileInfo& info) {
    const std::string name = path.filename();
    if (info.is_directory() || IsLitter(name) ||
        std::ranges::count(
            std::array<std::string_view, 5>{kNodeFile, kArrayFile, kGroupFile,
                                            kAttributesFile, ".zmetadata"},
            name) > 0)
      return absl::OkStatus();
    if (name.find_first_not_of("c.0123456789") == std::string::npos &&
        (path.parent_path() == chunks || IsInArray(path.parent_path(), root))) {
      chunks = path.parent_path();
      return absl::OkStatus();
    }
    return Precondition(
        "will not replace ", Printable(root), ": it holds ",
        Printable(path.native()),
        ", which is not part of the store; move or remove that first");
  });
}

}  // namespace

absl::StatusOr<Node> PlanStore(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(Node root, OutlineToSave(dict, Stacks::kDense));
  TDICT_RETURN_IF_ERROR(ForEachNode(
      root, [](const Node& node, absl::Span<const std::string> key) {
        const std::string reason = WhyNotHeld(node, key.empty());
        return reason.empty() ? absl::OkStatus()
                              : CannotHold(key, kFormat, reason);
      }));
  return root;
}

absl::Status SaveStore(const Node& root, const std::filesystem::path& path,
                       const SaveOptions& options) {
  TDICT_ASSIGN_OR_RETURN(
      Replacement replacement,
      Replacement::Begin(path,
                         {.kind = Replacement::Kind::kDirectory,
                          .replace = options.if_exists == IfExists::kReplace,
                          .sync = options.sync}));
  if (replacement.replaces())
    TDICT_RETURN_IF_ERROR(CheckHoldsOnlyAStore(replacement.target()));
  TDICT_ASSIGN_OR_RETURN(const File staged, replacement.CreateStaged());
  TDICT_RETURN_IF_ERROR(TreeWriter(staged, options).Write(root));
  if (options.sync) TDICT_RETURN_IF_ERROR(SyncAll(replacement.staged_path()));
  // Again, because a long save gives other programs time to put something
  // there.
  if (replacement.replaces())
    TDICT_RETURN_IF_ERROR(CheckHoldsOnlyAStore(replacement.target()));
  return replacement.Commit(kNodeFile);
}

}  // namespace tdict::internal::zarr
