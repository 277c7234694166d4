// Unix sockets that have a path.

#ifndef TDICT_PARALLEL_INTERNAL_CHANNEL_SOCKET_PATH_H_
#define TDICT_PARALLEL_INTERNAL_CHANNEL_SOCKET_PATH_H_

#include <sys/socket.h>
#include <sys/un.h>

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tdict/base/internal/files/descriptor.h"

namespace tdict::internal {

class SocketAddress {
 public:
  // Refuses a path that is too long for a socket.
  static absl::StatusOr<SocketAddress> Of(const std::string& path);

  // Returns zero or the errno.
  int Bind(const Fd& socket) const;
  // Returns zero or the errno.
  int Connect(const Fd& socket) const;

 private:
  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&raw_);
  }

  sockaddr_un raw_{.sun_family = AF_UNIX};
};

// A Unix socket of `type`, which is closed on exec.
absl::StatusOr<Fd> NewSocket(int type);

// Removes `path` if it is a socket that no process has open. Processes take
// turns at this, or one could remove the socket that another has just put in
// its place. After waiting `patience` for its turn, it goes ahead regardless,
// unless that is zero.
void RemoveIfAbandoned(const std::string& path, absl::Duration patience);

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_CHANNEL_SOCKET_PATH_H_
