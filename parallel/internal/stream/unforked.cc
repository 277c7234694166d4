#include "tdict/parallel/internal/stream/unforked.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <mutex>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"

namespace tdict::internal {
namespace {

struct Registry {
  std::mutex mutex;
  absl::flat_hash_set<int> descriptors;
};

Registry& TheRegistry() {
  static absl::NoDestructor<Registry> registry;
  return *registry;
}

}  // namespace

ForkBarrier::ForkBarrier() {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { TheRegistry().mutex.lock(); },
                     [] { TheRegistry().mutex.unlock(); }, InChild);
  TheRegistry().mutex.lock();
}

ForkBarrier::~ForkBarrier() { TheRegistry().mutex.unlock(); }

void ForkBarrier::Add(int fd) { TheRegistry().descriptors.insert(fd); }

void ForkBarrier::Remove(int fd) { TheRegistry().descriptors.erase(fd); }

// Each number stays in use, since its owner may still close it.
void ForkBarrier::InChild() {
  ++generation_;
  for (const int fd : TheRegistry().descriptors) {
    close(fd);
    const int stand_in = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (stand_in == fd) continue;
    dup3(stand_in, fd, O_CLOEXEC);
    close(stand_in);
  }
  TheRegistry().descriptors.clear();
  TheRegistry().mutex.unlock();
}

}  // namespace tdict::internal
