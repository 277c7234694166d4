#include "tdict/base/internal/files/permissions.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_split.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/status_macros.h"
#include "tdict/base/internal/text.h"

namespace tdict::internal {
namespace {

// What a call of the getxattr() family gives. Absent if it fails.
std::optional<std::string> ReadAttribute(
    absl::FunctionRef<ssize_t(char*, size_t)> call) {
  ssize_t size = 0;
  if (Attempt("read attribute", [&] { return size = call(nullptr, 0); }) != 0)
    return std::nullopt;
  std::string bytes(size, '\0');
  if (size > 0 && Attempt("read attribute", [&] {
                    return size = call(bytes.data(), bytes.size());
                  }) != 0)
    return std::nullopt;
  return bytes.substr(0, size);
}

}  // namespace

absl::StatusOr<Permissions> Permissions::Of(const std::string& path) {
  Permissions permissions;
  TDICT_ASSIGN_OR_RETURN(permissions.info_, StatLink(path));
  if (S_ISLNK(permissions.info_.mode))
    return NotFound(Printable(path), " is a symbolic link");
  const std::string list = ReadAttribute([&](char* to, size_t size) {
                             return llistxattr(path.c_str(), to, size);
                           }).value_or("");
  const std::vector<std::string> names =
      absl::StrSplit(list, '\0', absl::SkipEmpty());
  for (const std::string& name : names) {
    // These vouch for the old content.
    if (name == "security.ima" || name == "security.evm") continue;
    if (std::optional<std::string> value =
            ReadAttribute([&](char* to, size_t size) {
              return lgetxattr(path.c_str(), name.c_str(), to, size);
            }))
      permissions.attributes_.emplace_back(name, *std::move(value));
  }
  return permissions;
}

Permissions Permissions::With(mode_t added, mode_t removed) const {
  Permissions changed = *this;
  changed.info_.mode = (info_.mode | added) & ~removed;
  return changed;
}

void Permissions::ApplyTo(const File& file) const {
  for (const auto& attribute : attributes_) {
    Attempt("write attribute", [&] {
      const auto& [name, value] = attribute;
      return fsetxattr(file.fd(), name.c_str(), value.data(), value.size(), 0);
    });
  }
  // Only root can give a file away, but anyone can give it to a group of
  // theirs.
  for (const uid_t owner : {info_.owner, static_cast<uid_t>(-1)}) {
    if (Attempt("change owner",
                [&] { return fchown(file.fd(), owner, info_.group); }) == 0)
      break;
  }
  Attempt("change mode",
          [&] { return fchmod(file.fd(), info_.mode & ALLPERMS); });
}

}  // namespace tdict::internal
