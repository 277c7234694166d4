#include "tdict/serialization/numpy.h"

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "tdict/serialization/internal/flat_format.h"
#include "tdict/serialization/internal/npy.h"
#include "tdict/serialization/internal/stored_file.h"
#include "tdict/serialization/internal/zip.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::Blob;
using internal::Node;
using internal::Printable;
using internal::ZipReader;

constexpr std::string_view kSuffix = ".npy";

absl::StatusOr<Blob> NpyBlob(const internal::Array& array) {
  TDICT_ASSIGN_OR_RETURN(const std::string header,
                         internal::NpyHeader(array.dtype(), array.shape()));
  TDICT_ASSIGN_OR_RETURN(Blob blob, Blob::OfText(header));
  blob.Add(array);
  return blob;
}

absl::StatusOr<Node> ReadNpz(ZipReader& zip) {
  Node flat;
  for (const ZipReader::Member& member : zip.members()) {
    TDICT_ASSIGN_OR_RETURN(const Tensor bytes, zip.Read(member));
    Node& node = flat.children.emplace_back();
    node.name = absl::StripSuffix(member.name, kSuffix);
    absl::StatusOr<Entry> entry =
        member.name.ends_with(kSuffix)
            ? internal::ReadNpy(bytes)
            : Entry(Opaque{"file", bytes.AsReadOnly()});
    TDICT_RETURN_IF_ERROR(Annotate(entry.status(), internal::Quote(node.name)));
    if (const auto* tensor = entry->As<Tensor>()) {
      node.kind = Node::Kind::kTensor;
      node.array = internal::Array(*tensor);
    } else {
      node.kind = entry->kind() == EntryKind::kOpaque ? Node::Kind::kOpaque
                                                      : Node::Kind::kNonTensor;
      node.leaf = *std::move(entry);
    }
  }
  TDICT_ASSIGN_OR_RETURN(const std::string_view structure, zip.Note());
  return internal::Unflatten(std::move(flat), structure);
}

absl::Status CanHold(std::string_view name, DType dtype) {
  // Unpacking such a member would write outside the folder, and readers skip
  // the rest.
  if (name.starts_with('/') ||
      absl::StrContains(absl::StrCat("/", name), "/../") ||
      absl::StrContains(name, '\0') || name.starts_with("__MACOSX/")) {
    return internal::Invalid("it is not a name for a member of a zip file");
  }
  return internal::NpyHeader(dtype, {}).status();
}

absl::Status SaveArray(const internal::Array& array,
                       const std::filesystem::path& path,
                       const SaveOptions& options) {
  TDICT_RETURN_IF_ERROR(internal::CheckUncompressed(options, "a .npy file"));
  TDICT_ASSIGN_OR_RETURN(Blob blob, NpyBlob(array));
  return internal::SaveFile(path, options, [&](const internal::File& file) {
    TDICT_RETURN_IF_ERROR(file.Reserve(blob.size));
    internal::Meter meter(options.progress, blob.size);
    return internal::WriteBlobs(file, {&blob, 1}, /*checksums=*/false, meter);
  });
}

}  // namespace

absl::StatusOr<Tensor> OpenNpy(const std::filesystem::path& path,
                               const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const auto stored,
                         internal::StoredFile::Open(path, options));
  const std::string name = Printable(stored.file.path());
  if (!options.subtree.empty())
    return internal::NotFound(name, " holds one tensor, and has no child ",
                              options.subtree);
  TDICT_ASSIGN_OR_RETURN(const Tensor bytes,
                         Tensor::FromStorage(stored.storage, DType::kUInt8,
                                             {stored.storage.size()}));
  TDICT_ASSIGN_OR_RETURN(const Entry entry,
                         Annotate(internal::ReadNpy(bytes), name));
  if (const auto* tensor = entry.As<Tensor>()) return *tensor;
  const auto* opaque = entry.As<Opaque>();
  return internal::Unimplemented(name, " holds a ",
                                 opaque != nullptr
                                     ? Printable(opaque->description)
                                     : "NumPy array of strings",
                                 ", which is not a tensor");
}

absl::Status SaveNpy(const Tensor& tensor, const std::filesystem::path& path,
                     const SaveOptions& options) {
  return SaveArray(internal::Array(tensor), path, options);
}

absl::Status SaveNpy(const TensorDict& dict, const std::filesystem::path& path,
                     const SaveOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Node root, internal::Outline(dict));
  const Node* only = &root;
  while (only->kind == Node::Kind::kDict && only->children.size() == 1)
    only = only->children.data();
  if (only->kind != Node::Kind::kTensor)
    return internal::Invalid(
        "a .npy file holds one dense tensor, and nothing else; select a single "
        "key");
  return SaveArray(only->array, path, options);
}

absl::StatusOr<TensorDict> OpenNpz(const std::filesystem::path& path,
                                   const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(ZipReader zip, ZipReader::Open(path, options));
  TDICT_ASSIGN_OR_RETURN(Node root,
                         Annotate(ReadNpz(zip), Printable(path.native())));
  return Annotate(internal::FinishOpening(std::move(root), options),
                  Printable(path.native()));
}

absl::Status SaveNpz(const TensorDict& dict, const std::filesystem::path& path,
                     const SaveOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Node root, internal::OutlineToSave(dict));
  TDICT_ASSIGN_OR_RETURN(const internal::Flattened flat,
                         internal::Flatten(root, "an .npz file", CanHold));
  if (flat.tensors.empty())
    return internal::Invalid("an .npz file needs at least one tensor");
  std::vector<std::string> names;
  std::vector<Blob> blobs;
  for (const auto& [name, array] : flat.tensors) {
    names.push_back(absl::StrCat(name, kSuffix));
    TDICT_ASSIGN_OR_RETURN(blobs.emplace_back(), NpyBlob(array));
  }
  return internal::SaveFile(path, options, [&](const internal::File& file) {
    internal::Meter meter(options.progress, internal::TotalSize(blobs));
    internal::ZipWriter zip(file, options, meter);
    TDICT_RETURN_IF_ERROR(
        zip.Add(names, absl::MakeSpan(blobs), options.compression));
    return zip.Finish(flat.structure);
  });
}

absl::StatusOr<Verification> VerifyNpz(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(ZipReader zip, ZipReader::Open(path, {}));
  Verification result;
  const absl::StatusOr<std::string_view> structure = zip.Note();
  if (!structure.ok()) result.differing.emplace_back();
  absl::flat_hash_map<std::string, Key> keys =
      internal::FlatKeys(structure.value_or(""));
  for (const ZipReader::Member& member : zip.members()) {
    const std::string_view name = absl::StripSuffix(member.name, kSuffix);
    const auto known = keys.extract(name);
    TDICT_ASSIGN_OR_RETURN(const bool intact, zip.IsIntact(member));
    if (!intact) result.differing.push_back(known ? known.mapped() : Key(name));
  }
  for (const auto& [name, missing] : keys) result.differing.push_back(missing);
  return result;
}

}  // namespace tdict
