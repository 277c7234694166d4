#include "tdict/serialization/internal/common/stored_file.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

absl::Status CheckExtensionVersion(const Value* version) {
  TDICT_ASSIGN_OR_RETURN(
      const int64_t number,
      ReadInteger(version, "the version of tdict's metadata"));
  if (number == kExtensionVersion) return absl::OkStatus();
  return Unimplemented("tdict's metadata has version ", number,
                       ", but this release reads version ", kExtensionVersion);
}

absl::Status IsTorchSave() {
  return Invalid(
      "this is a pickle from torch.save, which only Python can run; convert it "
      "there with TensorDict(torch.load(path), []).memmap(directory)");
}

absl::StatusOr<StoredFile> StoredFile::Open(const std::filesystem::path& path,
                                            const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(path));
  TDICT_ASSIGN_OR_RETURN(File file,
                         File::Open(absolute, OpenFlags(options.access)));
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatRegular(file));
  if (info.size == 0) return DataLoss(Printable(absolute), " is empty");
  TDICT_ASSIGN_OR_RETURN(
      Storage storage,
      LoadFile(file, info, info.size,
               {.access = options.access, .loading = options.loading}));
  const std::string_view text = TextOf(storage.bytes());
  // A consolidated file starts with a tensor's bytes, which could be any of
  // these, but ends in zeros.
  if (text.back() != '\0') {
    TDICT_RETURN_IF_ERROR(CheckNotLfsPointer(text, absolute));
    if (text.starts_with("\x80\x02\x8a\x0a\x6c\xfc\x9c"))
      return Annotate(IsTorchSave(), Printable(absolute));
  }
  return StoredFile{std::move(file), std::move(storage)};
}

absl::StatusOr<Tensor> TensorAt(const Storage& storage, DType dtype,
                                const Shape& shape, int64_t offset) {
  if ((reinterpret_cast<uintptr_t>(storage.data()) + offset) %
          ElementAlignment(dtype) ==
      0)
    return Tensor::FromStorage(storage, dtype, shape, offset);
  TDICT_ASSIGN_OR_RETURN(const int64_t size, CountBytes(dtype, shape));
  TDICT_ASSIGN_OR_RETURN(
      const Tensor bytes,
      Tensor::FromStorage(storage, DType::kUInt8, {size}, offset));
  if (size > 0 && storage.is_shared() &&
      storage.access() == Access::kReadWrite) {
    return Precondition(TypeString(dtype, shape), " at byte ", offset,
                        " is not aligned, so it cannot be opened read-write; "
                        "save the file again");
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor copy, bytes.Clone());
  TDICT_ASSIGN_OR_RETURN(Tensor tensor,
                         Tensor::FromStorage(copy.storage(), dtype, shape));
  return storage.access() == Access::kReadOnly ? tensor.AsReadOnly() : tensor;
}

void MakeOpaque(Node& node, std::string description,
                const std::optional<Tensor>& bytes) {
  Opaque opaque{.description = std::move(description)};
  if (bytes) opaque.bytes = bytes->AsReadOnly();
  node = {.kind = Node::Kind::kOpaque,
          .name = node.name,
          .leaf = std::move(opaque)};
}

absl::StatusOr<Tensor> StandIn(DType dtype, const Shape& shape) {
  return Repeated(dtype, shape, 0);
}

absl::Status CheckDisjoint(std::vector<Region> regions) {
  std::erase_if(
      regions, [](const Region& region) { return region.begin == region.end; });
  const auto by_start = [](const Region& a, const Region& b) {
    return a.begin < b.begin;
  };
  if (!std::is_sorted(regions.begin(), regions.end(), by_start))
    std::sort(regions.begin(), regions.end(), by_start);
  for (size_t i = 1; i < regions.size(); ++i) {
    if (regions[i].begin < regions[i - 1].end)
      return DataLoss(Quote(regions[i - 1].name), " and ",
                      Quote(regions[i].name), " overlap at byte ",
                      regions[i].begin);
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> FinishOpening(Node root,
                                         const OpenOptions& options) {
  const auto protect = [&](auto& self, Node& node) -> void {
    if (node.kind == Node::Kind::kNonTensor)
      node.leaf = node.leaf->As<NonTensor>()->AsReadOnly();
    for (Node& child : node.children) self(self, child);
  };
  if (options.access != Access::kCopyOnWrite) protect(protect, root);
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict,
                         AsDataLoss(Rebuild(std::move(root))));
  return dict.GetDict(options.subtree);
}

absl::StatusOr<Verification> Conclude(Verification result,
                                      absl::StatusOr<Node> root,
                                      std::string_view path) {
  if (result.differing.empty()) {
    TDICT_ASSIGN_OR_RETURN(Node node,
                           Annotate(std::move(root), Printable(path)));
    TDICT_RETURN_IF_ERROR(
        Annotate(FinishOpening(std::move(node), {}).status(), Printable(path)));
  }
  return result;
}

std::string Ledger::Text(bool holds, absl::Span<const uint32_t> checksums) {
  std::string text = holds ? "+" : "-";
  for (const uint32_t checksum : checksums)
    absl::StrAppend(&text, absl::Hex(checksum, absl::kZeroPad8));
  return text;
}

void Ledger::Locate(const Storage& storage, int64_t offset, int64_t size) {
  text_ = TextOf(storage.bytes()).substr(offset, size);
  offset_ = offset;
}

Verification Ledger::Verify() const {
  Verification result;
  const bool holds = text_.starts_with('+');
  const bool damaged =
      holds ? !IsComplete() : !text_.empty() && !text_.starts_with('-');
  if (damaged) result.differing.emplace_back();
  for (size_t i = 0; i < items_.size(); ++i) {
    const auto& [key, bytes] = items_[i];
    const bool checked = holds && !damaged;
    if (checked && text_.substr(SizeFor(i), 8) ==
                       absl::StrCat(absl::Hex(Crc32c(bytes), absl::kZeroPad8)))
      continue;
    std::vector<Key>& keys = checked ? result.differing : result.unchecked;
    if (keys.empty() || keys.back() != key) keys.push_back(key);
  }
  return result;
}

absl::Status Ledger::MarkStale(const File& file) const {
  if (!text_.starts_with('+')) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(file.WriteAt(offset_, BytesOf("-")));
  return file.Sync();
}

absl::Status Ledger::Seal(const File& file) const {
  if (!IsComplete())
    return Precondition(Printable(file.path()),
                        " has no place for checksums, because another program "
                        "wrote it; save it again");
  std::vector<uint32_t> checksums;
  checksums.reserve(items_.size());
  for (const auto& [key, bytes] : items_) checksums.push_back(Crc32c(bytes));
  // They count only once they, and the data, are on disk.
  TDICT_RETURN_IF_ERROR(MarkStale(file));
  TDICT_RETURN_IF_ERROR(file.WriteAt(offset_, BytesOf(Text(false, checksums))));
  TDICT_RETURN_IF_ERROR(file.Sync());
  TDICT_RETURN_IF_ERROR(file.WriteAt(offset_, BytesOf("+")));
  return file.Sync();
}

}  // namespace tdict::internal
