#include "tdict/serialization/numpy.h"

#include <cstdint>
#include <filesystem>
#include <optional>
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
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/meter.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/common/stored_file.h"
#include "tdict/serialization/internal/flat/flat_format.h"
#include "tdict/serialization/internal/npy/npy.h"
#include "tdict/serialization/internal/npy/npy_header.h"
#include "tdict/serialization/internal/zip/zip.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::Blob;
using internal::Node;
using internal::Printable;
using internal::ZipReader;

constexpr std::string_view kNpzFormat = "an .npz file";

constexpr std::string_view kSuffix = ".npy";

absl::StatusOr<Blob> NpyBlob(const internal::Array& array) {
  TDICT_ASSIGN_OR_RETURN(
      const std::string header,
      internal::NpyHeader::Text(array.dtype(), array.shape()));
  TDICT_ASSIGN_OR_RETURN(Blob blob, Blob::OfText(header));
  blob.Add(array);
  return blob;
}

absl::StatusOr<Entry> ReadMember(ZipReader& zip,
                                 const ZipReader::Member& member,
                                 bool stand_ins) {
  const bool array = member.name.ends_with(kSuffix);
  if (stand_ins && ZipReader::IsReadable(member)) {
    if (!array) return Opaque{"file"};
    constexpr int64_t kUsualHeader = 4096;
    if (std::optional<Entry> entry =
            internal::DescribeNpy(zip.Front(member, kUsualHeader), member.size))
      return *std::move(entry);
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor bytes, zip.Read(member));
  if (!array) return Opaque{"file", bytes.AsReadOnly()};
  absl::StatusOr<Entry> entry = internal::ReadNpy(bytes);
  if (absl::IsUnimplemented(entry.status()))
    return Opaque{std::string(entry.status().message()), bytes.AsReadOnly()};
  return Annotate(std::move(entry),
                  internal::Quote(absl::StripSuffix(member.name, kSuffix)));
}

absl::StatusOr<Node> ReadNpz(ZipReader& zip, bool stand_ins) {
  Node flat;
  for (const ZipReader::Member& member : zip.members()) {
    TDICT_ASSIGN_OR_RETURN(const Entry entry,
                           ReadMember(zip, member, stand_ins));
    flat.children.emplace_back().name = absl::StripSuffix(member.name, kSuffix);
    TDICT_RETURN_IF_ERROR(internal::Outline(entry, flat.children.back()));
  }
  TDICT_ASSIGN_OR_RETURN(const std::string_view structure, zip.Note());
  return internal::Unflatten(std::move(flat), structure);
}

absl::StatusOr<TensorDict> OpenZip(const std::filesystem::path& path,
                                   const OpenOptions& options, bool stand_ins) {
  TDICT_ASSIGN_OR_RETURN(ZipReader zip, ZipReader::Open(path, options));
  TDICT_ASSIGN_OR_RETURN(
      Node root, Annotate(ReadNpz(zip, stand_ins), Printable(path.native())));
  return Annotate(internal::FinishOpening(std::move(root), options),
                  Printable(path.native()));
}

absl::Status CanHold(std::string_view name, DType dtype) {
  // Unpacking such a member would write outside the folder, and readers skip
  // the rest.
  if (name.starts_with('/') ||
      absl::StrContains(absl::StrCat("/", name), "/../") ||
      absl::StrContains(name, '\0') ||
      (name.starts_with("__MACOSX/") && absl::StrContains(name, "/._"))) {
    return internal::Invalid("it is not a name for a member of a zip file");
  }
  return internal::NpyHeader::Text(dtype, {}).status();
}

absl::Status SaveArray(const internal::Array& array,
                       const std::filesystem::path& path,
                       const SaveOptions& options) {
  TDICT_RETURN_IF_ERROR(internal::CheckUncompressed(options, "a .npy file"));
  TDICT_ASSIGN_OR_RETURN(Blob blob, NpyBlob(array));
  return internal::SaveFile(path, options, [&](const internal::File& file) {
    TDICT_RETURN_IF_ERROR(file.Reserve(blob.size));
    internal::Meter meter(&options.progress, blob.size);
    return internal::WriteBlobs(file, {&blob, 1}, /*checksums=*/false, meter);
  });
}

}  // namespace

absl::StatusOr<Entry> internal::OpenNpyEntry(const std::filesystem::path& path,
                                             const OpenOptions& options,
                                             bool stand_ins) {
  TDICT_ASSIGN_OR_RETURN(const auto stored, StoredFile::Open(path, options));
  const std::string name = Printable(stored.file.path());
  TDICT_ASSIGN_OR_RETURN(const Tensor bytes,
                         Tensor::FromStorage(stored.storage, DType::kUInt8,
                                             {stored.storage.size()}));
  std::optional<Entry> entry;
  if (stand_ins) entry = DescribeNpy(TextOf(BytesOf(bytes)), bytes.numel());
  if (!entry) {
    TDICT_ASSIGN_OR_RETURN(entry, Annotate(ReadNpy(bytes), name));
  }
  if (const auto* record = entry->As<TensorDict>()) {
    TDICT_ASSIGN_OR_RETURN(Node root, Outline(*record));
    return Annotate(FinishOpening(std::move(root), options), name);
  }
  if (!options.subtree.empty())
    return NotFound(name, " holds one array, and has no child ",
                    options.subtree);
  if (const auto* opaque = entry->As<Opaque>())
    return Unimplemented(name, " holds a ", Printable(opaque->description),
                         ", which cannot be read");
  const auto* strings = entry->As<NonTensor>();
  return strings != nullptr ? Entry(strings->AsReadOnly()) : *entry;
}

absl::StatusOr<Tensor> OpenNpy(const std::filesystem::path& path,
                               const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Entry entry,
                         internal::OpenNpyEntry(path, options));
  if (const auto* tensor = entry.As<Tensor>()) return *tensor;
  return internal::Unimplemented(
      Printable(path.native()), " holds a NumPy array of ",
      entry.kind() == EntryKind::kDict ? "records" : "strings",
      ", which is not a tensor; Open() reads it");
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
  return OpenZip(path, options, /*stand_ins=*/false);
}

absl::StatusOr<TensorDict> internal::DescribeNpz(
    const std::filesystem::path& path) {
  return OpenZip(path, {}, /*stand_ins=*/true);
}

absl::Status SaveNpz(const TensorDict& dict, const std::filesystem::path& path,
                     const SaveOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Node root, internal::OutlineToSave(dict));
  TDICT_ASSIGN_OR_RETURN(const internal::Flattened flat,
                         internal::Flatten(root, kNpzFormat, CanHold));
  if (flat.tensors.empty())
    return internal::Invalid("an .npz file needs at least one tensor");
  std::vector<std::string> names;
  std::vector<Blob> blobs;
  for (const auto& [name, array] : flat.tensors) {
    names.push_back(absl::StrCat(name, kSuffix));
    TDICT_ASSIGN_OR_RETURN(blobs.emplace_back(), NpyBlob(array));
  }
  return internal::SaveFile(path, options, [&](const internal::File& file) {
    internal::Meter meter(&options.progress, internal::TotalSize(blobs));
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
  if (!structure.ok() || zip.HasLostNote()) result.differing.emplace_back();
  absl::flat_hash_map<std::string, Key> keys =
      internal::FlatKeys(structure.value_or(""));
  for (const ZipReader::Member& member : zip.members()) {
    const std::string_view name = absl::StripSuffix(member.name, kSuffix);
    const auto known = keys.extract(name);
    TDICT_ASSIGN_OR_RETURN(const bool intact, zip.IsIntact(member));
    if (!intact) result.differing.push_back(known ? known.mapped() : Key(name));
  }
  for (const auto& [name, missing] : keys) result.differing.push_back(missing);
  return internal::Conclude(std::move(result), ReadNpz(zip, /*stand_ins=*/true),
                            path.native());
}

absl::Status internal::CheckNpzHolds(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(const Node root, OutlineToSave(dict));
  return Flatten(root, kNpzFormat, CanHold).status();
}

}  // namespace tdict
