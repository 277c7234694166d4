#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "libdeflate.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/ledger.h"
#include "tdict/serialization/internal/common/not_data.h"
#include "tdict/serialization/internal/common/stored_file.h"
#include "tdict/serialization/internal/zip/zip.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

constexpr size_t kEndSize = 22;
constexpr size_t kEnd64Size = 56;
constexpr size_t kLocatorSize = 20;
constexpr size_t kDirectoryHeaderSize = 46;
constexpr std::string_view kNoteStart = R"({"version":)";

// Deflate cannot do better, so a larger claim is a lie that is not worth
// memory.
constexpr int64_t kBestRatio = 1032;

bool Fits(int64_t offset, int64_t size, int64_t limit) {
  return offset >= 0 && size >= 0 && offset <= limit && size <= limit - offset;
}

// Where the end record is. Its comment ends the file, unless something was
// appended, such as the padding of a transfer.
size_t FindEnd(std::string_view bytes) {
  constexpr size_t kLongestTail = 0xffff;
  size_t last = std::string_view::npos;
  for (size_t tail = 0; tail <= kLongestTail && tail + kEndSize <= bytes.size();
       ++tail) {
    const size_t at = bytes.size() - kEndSize - tail;
    if (!bytes.substr(at).starts_with(zip::kEnd)) continue;
    const size_t comment = LoadLittleEndian<uint16_t>(bytes, at + 20);
    if (comment == tail) return at;
    if (comment < tail && last == std::string_view::npos) last = at;
  }
  return last;
}

using Inflater = std::unique_ptr<libdeflate_decompressor,
                                 decltype(&libdeflate_free_decompressor)>;

Inflater NewInflater() {
  return {libdeflate_alloc_decompressor(), libdeflate_free_decompressor};
}

// The zip64 field has, in order, each of `numbers` that did not fit its header.
absl::Status ReadZip64(std::string_view extra,
                       std::initializer_list<int64_t*> numbers) {
  std::string_view field;
  while (extra.size() >= 4) {
    const std::string_view data =
        extra.substr(4, LoadLittleEndian<uint16_t>(extra, 2));
    if (LoadLittleEndian<uint16_t>(extra, 0) == zip::kZip64Field) field = data;
    extra.remove_prefix(4 + data.size());
  }
  for (int64_t* number : numbers) {
    if (*number != zip::kInZip64) continue;
    if (field.size() < 8) return DataLoss("a zip64 field is missing");
    *number = LoadLittleEndian<int64_t>(field, 0);
    field.remove_prefix(8);
  }
  return absl::OkStatus();
}

std::string MethodName(uint16_t method) {
  constexpr std::array<std::pair<uint16_t, std::string_view>, 5> kKnown = {
      {{9, "deflate64"},
       {12, "bzip2"},
       {14, "LZMA"},
       {93, "Zstandard"},
       {95, "XZ"}}};
  for (const auto& [number, name] : kKnown) {
    if (number == method) return std::string(name);
  }
  return absl::StrCat("method ", method);
}

uint32_t Crc32(absl::Span<const std::byte> bytes) {
  return libdeflate_crc32(0, bytes.data(), bytes.size());
}

}  // namespace

bool LooksLikeZip(std::string_view bytes) {
  return bytes.starts_with(zip::kLocalHeader) || bytes.starts_with(zip::kEnd);
}

absl::StatusOr<ZipReader> ZipReader::Open(const std::filesystem::path& path,
                                          const OpenOptions& options) {
  if (options.access == Access::kReadWrite) {
    return Invalid(Printable(path.native()),
                   " cannot be opened read-write, since writes would break the "
                   "zip's checksums; use Access::kCopyOnWrite");
  }
  TDICT_ASSIGN_OR_RETURN(StoredFile stored, StoredFile::Open(path, options));
  absl::StatusOr<ZipReader> zip = Parse(std::move(stored.storage), options);
  if (zip.ok() &&
      std::ranges::any_of(zip->members_, IsTorchPickle, &Member::name))
    zip = Invalid("it is a torch.save file, which OpenTorchFile() reads");
  return Annotate(std::move(zip), Printable(stored.file.path()));
}

absl::StatusOr<ZipReader> ZipReader::Parse(Storage storage,
                                           const OpenOptions& options,
                                           Repeats repeats) {
  ZipReader reader;
  reader.storage_ = std::move(storage);
  reader.access_ = options.access;
  reader.inflation_limit_ = options.max_inflated_bytes;
  const std::string_view bytes = TextOf(reader.storage_.bytes());
  const size_t end = FindEnd(bytes);
  if (end == std::string_view::npos)
    return DataLoss(
        "it does not end as a zip file does: it was cut short, or is not one");
  reader.comment_ =
      bytes.substr(end + kEndSize, LoadLittleEndian<uint16_t>(bytes, end + 20));
  int64_t count = LoadLittleEndian<uint16_t>(bytes, end + 10);
  int64_t size = LoadLittleEndian<uint32_t>(bytes, end + 12);
  int64_t offset = LoadLittleEndian<uint32_t>(bytes, end + 16);
  auto directory_end = static_cast<int64_t>(end);
  if (end >= kLocatorSize &&
      bytes.substr(end - kLocatorSize).starts_with(zip::kEnd64Locator)) {
    directory_end = LoadLittleEndian<int64_t>(bytes, end - kLocatorSize + 8);
    if (!Fits(directory_end, kEnd64Size, static_cast<int64_t>(end)) ||
        !bytes.substr(directory_end).starts_with(zip::kEnd64))
      return DataLoss("the zip64 end record is damaged");
    count = LoadLittleEndian<int64_t>(bytes, directory_end + 32);
    size = LoadLittleEndian<int64_t>(bytes, directory_end + 40);
    offset = LoadLittleEndian<int64_t>(bytes, directory_end + 48);
  }
  if (count > kMaxEntries)
    return Exhausted("it has ", count, " members; the limit is ", kMaxEntries);
  // This also tells a zip file from a cut one that happens to end with a zip
  // inside a leaf.
  if (!Fits(offset, size, directory_end) || offset + size != directory_end)
    return DataLoss("the zip directory is not where the end record says");
  TDICT_RETURN_IF_ERROR(reader.ReadDirectory(offset, size, repeats));
  return reader;
}

absl::Status ZipReader::ReadDirectory(int64_t offset, int64_t size,
                                      Repeats repeats) {
  const std::string_view bytes = TextOf(storage_.bytes());
  std::vector<Region> regions;
  for (std::string_view rest = bytes.substr(offset, size); !rest.empty();) {
    if (rest.size() < kDirectoryHeaderSize ||
        !rest.starts_with(zip::kDirectoryHeader))
      return DataLoss("the zip directory is damaged");
    const size_t name_size = LoadLittleEndian<uint16_t>(rest, 28);
    const size_t extra_size = LoadLittleEndian<uint16_t>(rest, 30);
    const size_t record_size = kDirectoryHeaderSize + name_size + extra_size +
                               LoadLittleEndian<uint16_t>(rest, 32);
    if (record_size > rest.size())
      return DataLoss("the zip directory is damaged");
    Member member{.name = rest.substr(kDirectoryHeaderSize, name_size),
                  .flags = LoadLittleEndian<uint16_t>(rest, 8),
                  .method = LoadLittleEndian<uint16_t>(rest, 10),
                  .crc32 = LoadLittleEndian<uint32_t>(rest, 16),
                  .size = LoadLittleEndian<uint32_t>(rest, 24),
                  .stored_size = LoadLittleEndian<uint32_t>(rest, 20)};
    int64_t header = LoadLittleEndian<uint32_t>(rest, 42);
    TDICT_RETURN_IF_ERROR(
        ReadZip64(rest.substr(kDirectoryHeaderSize + name_size, extra_size),
                  {&member.size, &member.stored_size, &header}));
    rest.remove_prefix(record_size);

    if (!Fits(header, zip::kLocalHeaderSize, offset) ||
        !bytes.substr(header).starts_with(zip::kLocalHeader))
      return DataLoss("the header of ", Quote(member.name), " is damaged");
    // The local header has an extra field of its own, with the padding in it.
    const int64_t local_name_size =
        LoadLittleEndian<uint16_t>(bytes, header + 26);
    member.offset = header + zip::kLocalHeaderSize + local_name_size +
                    LoadLittleEndian<uint16_t>(bytes, header + 28);
    if (!Fits(member.offset, member.stored_size, offset) || member.size < 0 ||
        (member.method == zip::kStored && member.size != member.stored_size &&
         (member.flags & 1) == 0)) {
      return DataLoss(Quote(member.name), " does not fit in the file");
    }
    if (bytes.substr(header + zip::kLocalHeaderSize, local_name_size) !=
        member.name)
      return DataLoss("the header of ", Quote(member.name),
                      " has another name");
    regions.push_back(
        {member.name, header, member.offset + member.stored_size});
    has_gap_with_note_ |=
        bytes.substr(regions.back().end).starts_with(kNoteStart);
    if (member.name.empty() || member.name.ends_with('/') ||
        IsLitter(member.name))
      continue;
    const auto [known, is_new] =
        positions_.emplace(member.name, members_.size());
    if (!is_new && repeats == Repeats::kRefuse)
      return DataLoss("it has two members named ", Quote(member.name));
    (is_new ? members_.emplace_back() : members_[known->second]) = member;
  }
  return CheckDisjoint(std::move(regions));
}

const ZipReader::Member* ZipReader::Find(std::string_view name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &members_[found->second];
}

absl::StatusOr<Tensor> ZipReader::Read(const Member& member) {
  TDICT_ASSIGN_OR_RETURN(Tensor bytes, ReadBriefly(member));
  if (member.method != zip::kStored) inflated_ += member.size;
  return bytes;
}

absl::StatusOr<Tensor> ZipReader::ReadBriefly(const Member& member) const {
  if ((member.flags & 1) != 0)
    return Unimplemented(Quote(member.name), " is encrypted");
  if (member.method == zip::kStored)
    return Tensor::FromStorage(storage_, DType::kUInt8, {member.size},
                               member.offset);
  if (member.method != zip::kDeflated)
    return Unimplemented(Quote(member.name), " is compressed with ",
                         MethodName(member.method),
                         "; only stored and deflated members can be read");
  if (member.size > inflation_limit_ - inflated_) {
    return Exhausted(Quote(member.name), " inflates to ", member.size,
                     " bytes, which passes the limit of ", inflation_limit_,
                     " (max_inflated_bytes)");
  }
  if (member.size / kBestRatio > member.stored_size)
    return DataLoss(Quote(member.name), " cannot inflate from ",
                    member.stored_size, " bytes to ", member.size);
  TDICT_ASSIGN_OR_RETURN(const Storage inflated, Storage::Empty(member.size));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes,
                         inflated.MutableBytes());
  const Inflater inflater = NewInflater();
  if (inflater == nullptr)
    return Exhausted("there is no memory to inflate ", Quote(member.name));
  if (libdeflate_deflate_decompress(
          inflater.get(), storage_.data() + member.offset, member.stored_size,
          bytes.data(), bytes.size(), nullptr) != LIBDEFLATE_SUCCESS ||
      Crc32(bytes) != member.crc32) {
    return DataLoss("the deflated data of ", Quote(member.name), " is damaged");
  }
  return Tensor::FromStorage(access_ == Access::kReadOnly
                                 ? Storage::WrapReadOnly(bytes, [inflated] {})
                                 : inflated,
                             DType::kUInt8, {member.size});
}

bool ZipReader::IsReadable(const Member& member) {
  return (member.flags & 1) == 0 &&
         (member.method == zip::kStored || member.method == zip::kDeflated);
}

std::string ZipReader::Front(const Member& member, int64_t size) const {
  size = std::min(size, member.size);
  if (member.method == zip::kStored)
    return std::string(TextOf(storage_.bytes()).substr(member.offset, size));
  // libdeflate stops before the first block that does not fit.
  constexpr int64_t kLongestBlock = 1 << 16;
  std::string front(size + kLongestBlock, '\0');
  if (const Inflater inflater = NewInflater()) {
    [[maybe_unused]] const libdeflate_result cut_short =
        libdeflate_deflate_decompress(
            inflater.get(), storage_.data() + member.offset, member.stored_size,
            front.data(), front.size(), nullptr);
  }
  front.resize(size);
  return front;
}

bool ZipReader::HasLostNote() const {
  return has_gap_with_note_ && Note().value_or("").empty();
}

absl::StatusOr<bool> ZipReader::IsIntact(const Member& member) const {
  const absl::StatusOr<Tensor> bytes = ReadBriefly(member);
  if (absl::IsDataLoss(bytes.status())) return false;
  TDICT_RETURN_IF_ERROR(bytes.status());
  return member.method != zip::kStored ||
         Crc32(BytesOf(*bytes)) == member.crc32;
}

absl::StatusOr<std::string_view> ZipReader::Note() const {
  std::string_view pointer = comment_;
  if (!absl::ConsumePrefix(&pointer, zip::kNotePrefix))
    return std::string_view();
  const std::vector<std::string_view> fields = absl::StrSplit(pointer, ' ');
  int64_t offset = 0;
  int64_t size = 0;
  uint32_t crc32c = 0;
  // Another person's comment may start with the same word.
  if (fields.size() != 3 || !absl::SimpleAtoi(fields[0], &offset) ||
      !absl::SimpleAtoi(fields[1], &size) ||
      !absl::SimpleAtoi(fields[2], &crc32c))
    return std::string_view();
  if (!Fits(offset, size, storage_.size()) ||
      Crc32c(storage_.bytes().subspan(offset, size)) != crc32c) {
    return DataLoss(
        "tdict's metadata is damaged, or a zip tool dropped it; remove the zip "
        "comment to read the arrays without it");
  }
  return TextOf(storage_.bytes().subspan(offset, size));
}

}  // namespace tdict::internal
