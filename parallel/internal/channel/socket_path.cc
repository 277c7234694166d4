#include "tdict/parallel/internal/channel/socket_path.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"

namespace tdict::internal {
namespace {

bool IsAbandoned(const std::string& path) {
  if (!S_ISSOCK(StatLink(path).value_or(FileInfo()).mode)) return false;
  absl::StatusOr<SocketAddress> address = SocketAddress::Of(path);
  // The absolute path of a socket can be too long, where a relative one was
  // not.
  const absl::StatusOr<File> file = File::Open(path, O_PATH);
  if (!address.ok() && file.ok())
    address = SocketAddress::Of(absl::StrCat("/proc/self/fd/", file->fd()));
  // A live listener refuses this type with another error, and never notices.
  const absl::StatusOr<Fd> probe = NewSocket(SOCK_DGRAM);
  return address.ok() && probe.ok() && address->Connect(*probe) == ECONNREFUSED;
}

}  // namespace

absl::StatusOr<SocketAddress> SocketAddress::Of(const std::string& path) {
  SocketAddress address;
  if (path.empty() || path.size() >= sizeof(address.raw_.sun_path) ||
      absl::StrContains(path, '\0')) {
    return Invalid("the path of a socket must have 1 to ",
                   sizeof(address.raw_.sun_path) - 1,
                   " bytes, none of them zero, but is ", Quote(path));
  }
  path.copy(address.raw_.sun_path, path.size());
  return address;
}

int SocketAddress::Bind(const Fd& socket) const {
  return Attempt("bind",
                 [&] { return bind(socket.get(), get(), sizeof(raw_)); });
}

int SocketAddress::Connect(const Fd& socket) const {
  return Attempt("connect",
                 [&] { return connect(socket.get(), get(), sizeof(raw_)); });
}

absl::StatusOr<Fd> NewSocket(int type) {
  Fd fd(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (!fd.valid()) return ErrnoError(errno, "create", "a channel");
  return fd;
}

void RemoveIfAbandoned(const std::string& path, absl::Duration patience) {
  if (!IsAbandoned(path)) return;
  const absl::StatusOr<File> directory = File::Open(
      std::filesystem::path(path).parent_path() / ".", O_RDONLY | O_DIRECTORY);
  for (const Deadline deadline(patience);
       directory.ok() && directory->Lock(LOCK_EX | LOCK_NB) == EWOULDBLOCK;) {
    if (patience == absl::ZeroDuration()) return;
    if (deadline.left() == absl::ZeroDuration()) break;
    absl::SleepFor(absl::Milliseconds(1));
  }
  if (IsAbandoned(path)) RemoveFile(path).IgnoreError();
}

}  // namespace tdict::internal
