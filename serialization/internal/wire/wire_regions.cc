#include "tdict/serialization/internal/wire/wire_regions.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/serialization/internal/wire/wire_fields.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

absl::Status PathsRefused(std::string_view what) {
  return absl::PermissionDeniedError(
      absl::StrCat("the message refers to ", what, ", but allow_paths is off"));
}

absl::StatusOr<Storage> RegionLoader::Load(const wire::Region& region) {
  if (region.size() < 0)
    return DataLoss("a region has ", region.size(), " bytes");
  const Access access =
      region.read_only() ? Access::kReadOnly : Access::kReadWrite;
  switch (region.place_case()) {
    case wire::Region::kPayloadOffset:
      return FromPayload(region.payload_offset(), region.size());
    case wire::Region::kHandler:
      return FromDescriptor(region.handler(), region.size(), access);
    case wire::Region::kFile:
      return FromFile(region.file(), region.size(), access);
    case wire::Region::PLACE_NOT_SET:
      break;
  }
  return DataLoss("a region has no place");
}

absl::StatusOr<Storage> RegionLoader::FromPayload(int64_t offset,
                                                  int64_t size) {
  if (size == 0) return Storage();
  if (offset < 0 || offset % kLeafAlignment != 0 ||
      size > std::ssize(payload_) - offset) {
    return DataLoss("a payload of ", payload_.size(),
                    " bytes has no aligned region of ", size, " bytes at ",
                    offset);
  }
  if (!owner_) {
    TDICT_ASSIGN_OR_RETURN(owner_, Storage::CopyOf(payload_));
    payload_ = owner_->bytes();
  }
  const absl::Span<const std::byte> bytes = payload_.subspan(offset, size);
  const auto keep_alive = [owner = *owner_] {};
  return options_.read_only_copies
             ? Storage::WrapReadOnly(bytes, keep_alive)
             : Storage::Wrap(
                   {const_cast<std::byte*>(bytes.data()), bytes.size()},
                   keep_alive);
}

absl::StatusOr<Storage> RegionLoader::FromDescriptor(uint32_t position,
                                                     int64_t size,
                                                     Access access) {
  if (position >= frame_.handlers.size()) {
    return DataLoss("the message needs descriptor ", position,
                    ", but came with ", frame_.handlers.size());
  }
  const Handler& handler = frame_.handlers[position];
  if (!handler.is_sealed() && !options_.allow_unsealed) {
    return absl::PermissionDeniedError(
        "the sender could shrink the memory that it sent, and allow_unsealed "
        "is off");
  }
  if (handler.size() < size) {
    return DataLoss("shared memory has ", handler.size(),
                    " bytes, but the message needs ", size);
  }
  return cache_.FindOrMap(handler.file_id(), handler.size(), access,
                          [&] { return LoadHandler(handler, access); });
}

absl::StatusOr<Storage> RegionLoader::FromFile(const wire::File& sent,
                                               int64_t size, Access access) {
  const std::string& path = sent.path();
  if (!options_.allow_paths) return PathsRefused(Quote(path));
  TDICT_RETURN_IF_ERROR(CheckPath(sent));
  TDICT_ASSIGN_OR_RETURN(const File file, File::Open(path, OpenFlags(access)));
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatRegular(file));
  TDICT_RETURN_IF_ERROR(CheckSameFile(sent, info));
  if (info.size < size) {
    return DataLoss(Printable(path), " has ", info.size,
                    " bytes, but the sender mapped ", size,
                    "; the file was cut short");
  }
  return cache_.FindOrMap(info.id, size, access, [&] {
    return LoadFile(file, info, size, {.access = access});
  });
}

}  // namespace tdict::internal
