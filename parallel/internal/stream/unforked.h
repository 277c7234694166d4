// Keeps sockets from forked children. A process is seen to die when its sockets
// close, and a child's copy of one would hide that.

#ifndef TDICT_PARALLEL_INTERNAL_STREAM_UNFORKED_H_
#define TDICT_PARALLEL_INTERNAL_STREAM_UNFORKED_H_

#include <atomic>
#include <memory>
#include <utility>

#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// While one exists, fork() waits. Open a socket and call Keep() in its scope,
// so that no child starts in between. Do not destroy a kept socket there.
class ForkBarrier {
 public:
  ForkBarrier();
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;
  ~ForkBarrier();

  // Takes a Channel or Listener, whose descriptor a child will find connected
  // to nothing.
  template <typename Socket>
  std::shared_ptr<const Socket> Keep(Socket socket) const {
    Add(socket.fd());
    return {new Socket(std::move(socket)), [](const Socket* kept) {
              const ForkBarrier barrier;
              Remove(kept->fd());
              delete kept;
            }};
  }

  // How many forks lie between this process and its ancestor that first had a
  // barrier.
  static int generation() {
    return generation_.load(std::memory_order_relaxed);
  }

 private:
  static void Add(int fd);
  static void Remove(int fd);
  static void InChild();

  static inline std::atomic<int> generation_ = 0;
};

// Tells whether its owner came to this process by a fork, with no system call.
class Origin {
 public:
  bool is_inherited() const { return generation_ != ForkBarrier::generation(); }

 private:
  int generation_ = ForkBarrier::generation();
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_STREAM_UNFORKED_H_
