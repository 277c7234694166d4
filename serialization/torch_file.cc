#include "tdict/serialization/torch_file.h"

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/flat/flat_format.h"
#include "tdict/serialization/internal/pickle/torch_reader.h"
#include "tdict/serialization/internal/pickle/torch_storages.h"
#include "tdict/serialization/internal/pickle/torch_writer.h"
#include "tdict/serialization/internal/zip/zip.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::Blob;
using internal::Node;
using internal::Printable;
using internal::TorchContents;
using internal::TorchStorages;

constexpr std::string_view kFormat = "a torch.save file";

// Gives the tensors that we saved their places in the structure that we noted.
absl::StatusOr<Node> Restore(Node root, TorchStorages& file) {
  if (file.zip() == nullptr) return root;
  TDICT_ASSIGN_OR_RETURN(const std::string_view structure, file.zip()->Note());
  if (structure.empty()) return root;
  Node flat;
  TDICT_RETURN_IF_ERROR(
      ForEachNode(root, [&](const Node& node, absl::Span<const std::string>) {
        if (node.kind == Node::Kind::kTensor)
          flat.children.push_back({.kind = node.kind,
                                   .name = absl::StrCat(flat.children.size()),
                                   .array = node.array});
        return absl::OkStatus();
      }));
  return internal::Unflatten(std::move(flat), structure);
}

absl::StatusOr<Entry> Finish(Node read, TorchStorages& file,
                             const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(Node root, Restore(std::move(read), file));
  if (root.is_branch())
    return internal::FinishOpening(std::move(root), options);
  if (!options.subtree.empty())
    return internal::NotFound("it holds no dict, and so no child ",
                              options.subtree);
  return root.leaf ? internal::ReadOnlyEntry(*root.leaf) : *root.array.tensor();
}

absl::StatusOr<Entry> Read(const std::filesystem::path& path,
                           const OpenOptions& options, bool stand_ins) {
  TDICT_ASSIGN_OR_RETURN(TorchStorages file,
                         TorchStorages::Open(path, options));
  TDICT_ASSIGN_OR_RETURN(
      TorchContents contents,
      Annotate(ReadTorchPickle(file, stand_ins), Printable(path.native())));
  return Annotate(Finish(std::move(contents.root), file, options),
                  Printable(path.native()));
}

// The members of the zip file, and the note for what the pickle leaves out.
struct Plan {
  static absl::StatusOr<Plan> Of(const Entry& data) {
    Node root;
    internal::Flattened flat;
    if (const auto* dict = data.As<TensorDict>()) {
      TDICT_ASSIGN_OR_RETURN(root, internal::OutlineToSave(*dict));
      TDICT_ASSIGN_OR_RETURN(flat, internal::FlattenNumbered(root, kFormat));
    } else if (const auto* tensor = data.As<Tensor>();
               tensor != nullptr &&
               Carrier(tensor->dtype()) == tensor->dtype()) {
      TDICT_RETURN_IF_ERROR(Outline(data, root));
      flat.tensors.emplace_back("0", root.array);
    } else {
      return internal::Invalid(
          kFormat, " holds a dict, or a dense tensor that is not quantized");
    }
    TDICT_ASSIGN_OR_RETURN(const std::string pickle, WriteTorchPickle(root));
    Plan plan{.note = std::move(flat.structure)};
    TDICT_RETURN_IF_ERROR(plan.AddText("data.pkl", pickle));
    TDICT_RETURN_IF_ERROR(plan.AddText("byteorder", "little"));
    TDICT_RETURN_IF_ERROR(plan.AddText("version", "3\n"));
    for (const auto& [key, array] : flat.tensors)
      plan.Add(absl::StrCat("data/", key), Blob(array));
    return plan;
  }

  void Add(std::string_view name, Blob blob) {
    names.push_back(absl::StrCat("archive/", name));
    blobs.push_back(std::move(blob));
  }

  absl::Status AddText(std::string_view name, std::string_view text) {
    TDICT_ASSIGN_OR_RETURN(Blob blob, Blob::OfText(text));
    Add(name, std::move(blob));
    return absl::OkStatus();
  }

  std::vector<std::string> names;
  std::vector<Blob> blobs;
  std::string note;
};

}  // namespace

absl::StatusOr<Entry> OpenTorchFile(const std::filesystem::path& path,
                                    const OpenOptions& options) {
  return Read(path, options, /*stand_ins=*/false);
}

absl::StatusOr<Entry> internal::DescribeTorchFile(
    const std::filesystem::path& path) {
  return Read(path, {}, /*stand_ins=*/true);
}

absl::Status SaveTorchFile(const Entry& data, const std::filesystem::path& path,
                           const SaveOptions& options) {
  TDICT_RETURN_IF_ERROR(internal::CheckUncompressed(options, kFormat));
  TDICT_ASSIGN_OR_RETURN(Plan plan, Plan::Of(data));
  return internal::SaveFile(path, options, [&](const internal::File& file) {
    internal::Meter meter(&options.progress, internal::TotalSize(plan.blobs));
    internal::ZipWriter zip(file, options, meter);
    TDICT_RETURN_IF_ERROR(
        zip.Add(plan.names, absl::MakeSpan(plan.blobs), Compression::kNone));
    return zip.Finish(plan.note);
  });
}

absl::Status internal::CheckTorchFileHolds(const TensorDict& dict) {
  return Plan::Of(dict).status();
}

absl::StatusOr<Verification> VerifyTorchFile(
    const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(TorchStorages file, TorchStorages::Open(path, {}));
  TDICT_ASSIGN_OR_RETURN(TorchContents contents,
                         Annotate(ReadTorchPickle(file, /*stand_ins=*/true),
                                  Printable(path.native())));
  // The keys that each member holds. The others hold metadata.
  std::map<std::string, std::vector<Key>, std::less<>> users;
  Verification result;
  internal::ZipReader* zip = file.zip();
  for (auto& [key, storage] : contents.users)
    (zip != nullptr ? users[file.MemberOf(storage)] : result.unchecked)
        .push_back(std::move(key));
  if (zip == nullptr) {
    if (result.unchecked.empty()) result.unchecked.emplace_back();
  } else {
    std::vector<Key>& metadata = users[""] = {Key()};
    if (!zip->Note().ok() || zip->HasLostNote())
      result.differing = std::exchange(metadata, {});
    for (const internal::ZipReader::Member& member : zip->members()) {
      TDICT_ASSIGN_OR_RETURN(const bool intact, zip->IsIntact(member));
      if (intact) continue;
      // PyTorch can be told to leave the checksums out.
      std::vector<Key>& list =
          member.crc32 == 0 ? result.unchecked : result.differing;
      const auto found = users.find(member.name);
      for (Key& key :
           std::exchange(found != users.end() ? found->second : metadata, {}))
        list.push_back(std::move(key));
    }
  }
  if (result.differing.empty())
    TDICT_RETURN_IF_ERROR(
        Annotate(Finish(std::move(contents.root), file, {}).status(),
                 Printable(path.native())));
  return result;
}

}  // namespace tdict
