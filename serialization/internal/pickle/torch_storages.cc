#include "tdict/serialization/internal/pickle/torch_storages.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/not_data.h"
#include "tdict/serialization/internal/common/stored_file.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

using Kind = Pickled::Kind;

absl::Status BigEndian() {
  return Unimplemented(
      "it was saved on a big-endian machine; load and save it with PyTorch on "
      "this one");
}

// The bytes of `file` that `part` refers to.
absl::StatusOr<Tensor> PartOf(const Storage& file, std::string_view part) {
  return Tensor::FromStorage(file, DType::kUInt8, {std::ssize(part)},
                             BytesOf(part).data() - file.data());
}

}  // namespace

bool LooksLikeOldTorchFile(std::string_view bytes) {
  // The first pickle is this number. From protocol 4 on, a frame comes first.
  constexpr std::string_view kMagic =
      "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  return bytes.starts_with('\x80') &&
         absl::StrContains(bytes.substr(0, 11 + kMagic.size()), kMagic);
}

// The id is ("storage", class, key, device, elements), and in the older form
// then None or (key, offset, elements) of a part.
absl::StatusOr<StorageId> StorageId::Of(const Pickled& persistent) {
  const Pickled& fields = persistent.arguments();
  const Pickled& part = fields[5];
  const Pickled& count = part.items.empty() ? fields[4] : part[2];
  if (persistent.kind != Kind::kPersistent || fields[2].kind != Kind::kText ||
      count.kind != Kind::kInteger)
    return DataLoss("the pickle does not say where a storage is");
  constexpr size_t kLongestKey = 255;
  StorageId id{.key = fields[2].text.substr(0, kLongestKey)};
  if (const std::string_view name =
          fields[1].text.substr(fields[1].text.rfind('.') + 1);
      name != "UntypedStorage" && name != "_UntypedStorage") {
    TDICT_ASSIGN_OR_RETURN(id.dtype, AsDataLoss(ParseLegacyStorageName(name)));
  }
  TDICT_ASSIGN_OR_RETURN(id.offset,
                         AsDataLoss(CountBytes(id.dtype, {part[1].number})));
  TDICT_ASSIGN_OR_RETURN(id.size,
                         AsDataLoss(CountBytes(id.dtype, {count.number})));
  return id;
}

absl::StatusOr<TorchStorages> TorchStorages::Open(
    const std::filesystem::path& path, const OpenOptions& options) {
  if (options.access == Access::kReadWrite)
    return Invalid(Printable(path.native()),
                   " is a torch.save file, which cannot be opened read-write; "
                   "use Access::kCopyOnWrite");
  TDICT_ASSIGN_OR_RETURN(const StoredFile stored,
                         StoredFile::Open(path, options));
  TorchStorages result;
  TDICT_RETURN_IF_ERROR(
      Annotate(LooksLikeOldTorchFile(TextOf(stored.storage.bytes()))
                   ? result.ReadOldForm(stored.storage)
                   : result.ReadZip(stored.storage, options),
               Printable(stored.file.path())));
  return result;
}

absl::Status TorchStorages::ReadZip(const Storage& file,
                                    const OpenOptions& options) {
  if (!LooksLikeZip(TextOf(file.bytes())))
    return DataLoss("it is not a torch.save file");
  TDICT_ASSIGN_OR_RETURN(zip_, ZipReader::Parse(file, options));
  const auto pickle = std::ranges::find_if(zip_->members(), IsTorchPickle,
                                           &ZipReader::Member::name);
  if (pickle == zip_->members().end())
    return DataLoss(
        "it is a zip file, but has no data.pkl as a torch.save file does");
  folder_ = pickle->name.substr(0, pickle->name.find('/') + 1);
  if (zip_->Find(folder_ + "constants.pkl") != nullptr)
    return Unimplemented(
        "it is a TorchScript archive, which is a program; in Python, save "
        "torch.jit.load(path).state_dict()");
  if (const auto* order = zip_->Find(folder_ + "byteorder");
      order != nullptr && zip_->Front(*order, 3) == "big")
    return BigEndian();
  storages_.reserve(zip_->members().size());
  TDICT_ASSIGN_OR_RETURN(pickle_bytes_, zip_->Read(*pickle));
  std::string_view bytes = TextOf(BytesOf(pickle_bytes_));
  TDICT_ASSIGN_OR_RETURN(pickle_, Pickle::Read(bytes));
  return absl::OkStatus();
}

// Five pickles: a magic number, a version, facts about the machine, the object,
// and the keys of the storages. Each storage follows, after its length.
absl::Status TorchStorages::ReadOldForm(const Storage& file) {
  constexpr int64_t kVersion = 1001;
  std::string_view rest = TextOf(file.bytes());
  TDICT_RETURN_IF_ERROR(Pickle::Read(rest).status());
  if (const auto version = Pickle::Read(rest);
      !version.ok() || version->root().number != kVersion)
    return Invalid(
        "it starts as a torch.save file does, but does not go on with the "
        "version ",
        kVersion);
  TDICT_ASSIGN_OR_RETURN(const Pickle machine, Pickle::Read(rest));
  if (machine.root().Find("little_endian").number == 0) return BigEndian();
  const std::string_view start = rest;
  TDICT_ASSIGN_OR_RETURN(pickle_, Pickle::Read(rest));
  TDICT_ASSIGN_OR_RETURN(
      pickle_bytes_, PartOf(file, start.substr(0, start.size() - rest.size())));
  TDICT_ASSIGN_OR_RETURN(const Pickle keys, Pickle::Read(rest));

  absl::flat_hash_map<std::string_view, DType> dtypes;
  for (const Pickled* object : pickle_.persistent()) {
    if (object->arguments()[0].text != "storage") continue;
    TDICT_ASSIGN_OR_RETURN(const StorageId id, StorageId::Of(*object));
    dtypes.emplace(id.key, id.dtype);
  }
  for (const Pickled* key : keys.root().items) {
    const auto dtype = dtypes.extract(key->text);
    if (!dtype)
      return DataLoss("it lists the storage ", Quote(key->text),
                      ", which the pickle lacks");
    const int64_t count =
        rest.size() < 8 ? -1 : LoadLittleEndian<int64_t>(rest, 0);
    if (count < 0 ||
        count > (std::ssize(rest) - 8) / ElementSize(dtype.mapped()))
      return DataLoss("it ends within the storage ", Quote(key->text),
                      "; the file was cut short");
    const std::string_view bytes =
        rest.substr(8, count * ElementSize(dtype.mapped()));
    TDICT_ASSIGN_OR_RETURN(storages_[dtype.key()], PartOf(file, bytes));
    rest.remove_prefix(8 + bytes.size());
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> TorchStorages::Read(const StorageId& id) {
  auto found = storages_.find(id.key);
  if (found == storages_.end()) {
    const ZipReader::Member* member =
        zip_ ? zip_->Find(MemberOf(id.key)) : nullptr;
    if (member == nullptr)
      return DataLoss("its storage ", Quote(id.key), " is missing");
    TDICT_ASSIGN_OR_RETURN(Tensor bytes, zip_->Read(*member));
    found = storages_.emplace(id.key, std::move(bytes)).first;
  }
  const Tensor& whole = found->second;
  if (id.offset > whole.numel() || id.size > whole.numel() - id.offset)
    return DataLoss("its storage ", Quote(id.key), " has ", whole.numel(),
                    " bytes, but should have ", id.size);
  return ViewOf(whole, Window::Narrow(whole.shape(), 0, id.offset, id.size));
}

absl::Status TorchStorages::Align(const StorageId& id) {
  Tensor& whole = storages_.at(id.key);
  // What is misaligned within a copy would be so within the next one too.
  if (whole.byte_offset() == 0) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const Tensor copy, whole.Clone());
  whole = whole.access() == Access::kReadOnly ? copy.AsReadOnly() : copy;
  return absl::OkStatus();
}

}  // namespace tdict::internal
