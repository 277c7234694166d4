#include "tdict/serialization/internal/wire/wire_fields.h"

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"

namespace tdict::internal {

void EncodeNames(const DimNames& names, DimNameMessages& out) {
  for (const std::optional<std::string>& name : names) {
    wire::DimName& message = *out.Add();
    if (name) message.set_name(*name);
  }
}

DimNames DecodeNames(const DimNameMessages& messages) {
  DimNames names;
  for (const wire::DimName& message : messages)
    names.push_back(message.has_name() ? std::optional(message.name())
                                       : std::nullopt);
  return names;
}

void EncodeFile(const std::string& path, FileId id, int64_t birth_time,
                wire::File& out) {
  out.set_path(path);
  out.set_inode(id.inode);
  out.set_birth_time(birth_time);
}

absl::Status CheckPath(const wire::File& sent) {
  if (sent.path().starts_with('/') && !absl::StrContains(sent.path(), '\0'))
    return absl::OkStatus();
  return DataLoss(Quote(sent.path()), " is not an absolute path");
}

absl::Status CheckSameFile(const wire::File& sent, const FileInfo& found) {
  const bool both_dated = found.birth_time != 0 && sent.birth_time() != 0;
  if (found.id.inode == sent.inode() &&
      (!both_dated || found.birth_time == sent.birth_time()))
    return absl::OkStatus();
  return Precondition(Printable(sent.path()),
                      " is now another file than the one that the sender has");
}

}  // namespace tdict::internal
