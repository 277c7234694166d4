#include "tdict/serialization/archive.h"

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/meter.h"
#include "tdict/serialization/internal/common/not_data.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/directory/tree_format.h"
#include "tdict/serialization/internal/zip/zip.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::Folder;
using internal::Printable;
using internal::ZipReader;

constexpr std::string_view kFormat = "an archive";

class Archive {
 public:
  static absl::StatusOr<Archive> Open(const std::filesystem::path& path,
                                      const OpenOptions& options) {
    TDICT_ASSIGN_OR_RETURN(ZipReader zip, ZipReader::Open(path, options));
    Archive archive(std::move(zip), path.string());
    for (const ZipReader::Member& member : archive.zip_.members())
      archive.names_.push_back(member.name);
    std::sort(archive.names_.begin(), archive.names_.end());
    // People zip the directory, and not only what is in it.
    if (archive.zip_.Find(internal::kMetaFile) == nullptr &&
        !archive.names_.empty()) {
      const std::string_view first = archive.names_.front();
      const std::string_view folder = first.substr(0, first.find('/') + 1);
      if (archive.names_.back().starts_with(folder)) archive.root_ = folder;
    }
    return archive;
  }

  std::unique_ptr<Folder> Root() {
    return std::make_unique<ZipFolder>(*this, root_);
  }
  ZipReader& zip() { return zip_; }
  const std::string& root() const { return root_; }

 private:
  class ZipFolder final : public Folder {
   public:
    ZipFolder(Archive& archive, std::string prefix)
        : archive_(archive), prefix_(std::move(prefix)) {}

    std::string path() const override {
      return std::string(
          absl::StripSuffix(absl::StrCat(archive_.path_, "/", prefix_), "/"));
    }
    Access access() const override { return archive_.zip_.access(); }

    bool Has(const std::string& name) const override {
      const std::string folder = absl::StrCat(prefix_, name, "/");
      const auto next = std::lower_bound(archive_.names_.begin(),
                                         archive_.names_.end(), folder);
      return archive_.zip_.Find(prefix_ + name) != nullptr ||
             (next != archive_.names_.end() && next->starts_with(folder));
    }

    absl::StatusOr<std::unique_ptr<Folder>> Enter(
        const std::string& name) const override {
      if (!Has(name))
        return internal::NotFound(Printable(path()), " has no member ",
                                  internal::Quote(name));
      return std::make_unique<ZipFolder>(archive_,
                                         absl::StrCat(prefix_, name, "/"));
    }

    absl::StatusOr<Tensor> Load(const std::string& name,
                                std::optional<int64_t> size) const override {
      const ZipReader::Member* member = archive_.zip_.Find(prefix_ + name);
      if (member == nullptr)
        return internal::NotFound(Printable(path()), " has no member ",
                                  internal::Quote(name));
      TDICT_ASSIGN_OR_RETURN(
          const Tensor bytes,
          Annotate(archive_.zip_.Read(*member), Printable(archive_.path_)));
      if (size != member->size)
        TDICT_RETURN_IF_ERROR(internal::CheckNotLfsPointer(
            internal::TextOf(internal::BytesOf(bytes)),
            absl::StrCat(path(), "/", name)));
      return bytes.Index({Slice(0, size.value_or(kEnd))});
    }

    bool HasExactly(const std::string& name, int64_t size) const override {
      const ZipReader::Member* member = archive_.zip_.Find(prefix_ + name);
      return member != nullptr && member->size == size &&
             ZipReader::IsReadable(*member);
    }

    absl::StatusOr<Value> ReadMeta() const override {
      const std::string name =
          Printable(absl::StrCat(path(), "/", internal::kMetaFile));
      const ZipReader::Member* member =
          archive_.zip_.Find(prefix_ + internal::kMetaFile);
      if (member == nullptr) return internal::DataLoss(name, " is missing");
      if (member->size > kMaxMetadataBytes)
        return internal::Exhausted(name, " has ", member->size,
                                   " bytes; the limit is ", kMaxMetadataBytes);
      TDICT_ASSIGN_OR_RETURN(const Tensor bytes,
                             Load(internal::kMetaFile, std::nullopt));
      return Annotate(
          internal::ParseJson(internal::TextOf(internal::BytesOf(bytes))),
          name);
    }

   private:
    Archive& archive_;
    std::string prefix_;  // Empty, or ends in a slash.
  };

  Archive(ZipReader zip, std::string path)
      : zip_(std::move(zip)), path_(std::move(path)) {}

  ZipReader zip_;
  std::string path_;
  std::string root_;
  std::vector<std::string_view> names_;  // Sorted.
};

std::string Unescape(std::string_view name) {
  std::string key;
  for (size_t i = 0; i < name.size() && name != "%"; ++i) {
    uint8_t byte = 0;
    const bool escape =
        name[i] == '%' && i + 2 < name.size() &&
        std::from_chars(&name[i + 1], &name[i + 2] + 1, byte, 16).ptr ==
            &name[i + 2] + 1;
    key += escape ? static_cast<char>(byte) : name[i];
    if (escape) i += 2;
  }
  return key;
}

// The entry that a member belongs to.
Key KeyOf(std::string_view member) {
  std::vector<std::string> names = absl::StrSplit(member, '/');
  std::string_view file = names.back();
  if (absl::ConsumeSuffix(&file, ".shape.memmap") ||
      absl::ConsumeSuffix(&file, ".memmap")) {
    names.back().resize(file.size());
  } else {
    names.pop_back();
  }
  std::erase(names, "_tensordict");
  for (std::string& name : names) name = Unescape(name);
  return Key(names);
}

absl::StatusOr<TensorDict> OpenTree(const std::filesystem::path& path,
                                    const OpenOptions& options,
                                    const internal::TreeHooks& hooks) {
  TDICT_ASSIGN_OR_RETURN(Archive archive, Archive::Open(path, options));
  TDICT_ASSIGN_OR_RETURN(
      const std::unique_ptr<Folder> folder,
      internal::FindFolder(archive.Root(), options.subtree.names(),
                           /*fields=*/false));
  TDICT_ASSIGN_OR_RETURN(internal::Node root,
                         internal::ReadTree(*folder, hooks));
  return Annotate(
      internal::FinishOpening(std::move(root), {.access = options.access}),
      Printable(path.native()));
}

}  // namespace

absl::StatusOr<TensorDict> OpenArchive(const std::filesystem::path& path,
                                       const OpenOptions& options) {
  return OpenTree(path, options, {});
}

absl::StatusOr<TensorDict> internal::DescribeArchive(
    const std::filesystem::path& path) {
  return OpenTree(path, {}, {.stand_ins = true});
}

absl::Status SaveArchive(const TensorDict& dict,
                         const std::filesystem::path& path,
                         const SaveOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const internal::Node root,
                         internal::OutlineToSave(dict));
  TDICT_ASSIGN_OR_RETURN(
      auto plan,
      internal::TreePlan::Of(root, internal::Spelling::kEscaped, kFormat));
  return internal::SaveFile(path, options, [&](const internal::File& file) {
    internal::Meter meter(&options.progress, internal::TotalSize(plan.blobs));
    internal::ZipWriter zip(file, options, meter);
    TDICT_RETURN_IF_ERROR(zip.Add(plan.blob_paths, absl::MakeSpan(plan.blobs),
                                  options.compression));
    std::vector<std::string> names;
    std::vector<internal::Blob> metas;
    for (size_t i = 0; i < plan.metas.size(); ++i) {
      names.push_back(plan.metas[i].path);
      TDICT_ASSIGN_OR_RETURN(const std::string text,
                             plan.MetaText(i, options.checksums));
      TDICT_ASSIGN_OR_RETURN(metas.emplace_back(),
                             internal::Blob::OfText(text));
    }
    TDICT_RETURN_IF_ERROR(
        zip.Add(names, absl::MakeSpan(metas), Compression::kNone));
    return zip.Finish();
  });
}

absl::StatusOr<Verification> VerifyArchive(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(Archive archive, Archive::Open(path, {}));
  Verification result;
  for (const ZipReader::Member& member : archive.zip().members()) {
    TDICT_ASSIGN_OR_RETURN(const bool intact, archive.zip().IsIntact(member));
    if (!intact)
      result.differing.push_back(
          KeyOf(member.name.substr(archive.root().size())));
  }
  if (!result.differing.empty()) return result;
  // Whole members are not enough: none may be missing, and a meta.json may have
  // been changed before it was zipped.
  const auto check_meta = [&](const Folder&, const Value& meta, const Key&,
                              absl::Span<const internal::TreeChecksum>) {
    if (!internal::IsMetaIntact(meta)) result.differing = {Key()};
    return absl::OkStatus();
  };
  TDICT_ASSIGN_OR_RETURN(
      internal::Node root,
      internal::ReadTree(*archive.Root(),
                         {.stand_ins = true, .on_dict = check_meta}));
  return internal::Conclude(std::move(result), std::move(root), path.native());
}

absl::Status internal::CheckArchiveHolds(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(const Node root, OutlineToSave(dict));
  return TreePlan::Of(root, Spelling::kEscaped, kFormat).status();
}

}  // namespace tdict
