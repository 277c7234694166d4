#include "tdict/parallel/internal/stream/roster.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tdict/base/internal/errors.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/internal/stream/unforked.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

Roster::~Roster() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  Interrupt();
  thread_.Join();
  // Whoever learns that the stream has ended must find its path free.
  listener_.reset();
}

absl::Status Roster::Start(const std::filesystem::path& path) {
  interruptions_ = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!interruptions_.valid()) return ErrnoError(errno, "create", "a stream");
  if (!path.empty()) {
    const ForkBarrier barrier;
    TDICT_ASSIGN_OR_RETURN(Listener listener, Listener::Listen(path));
    listener_ = barrier.Keep(std::move(listener));
  }
  return thread_.Start([this] { Serve(); });
}

absl::Status Roster::Invite(const Channel& channel, absl::Duration timeout) {
  std::shared_ptr<const Channel> ours;
  std::shared_ptr<const Channel> theirs;
  {
    const ForkBarrier barrier;
    TDICT_ASSIGN_OR_RETURN(auto ends, Channel::Pair());
    ours = barrier.Keep(std::move(ends.first));
    theirs = barrier.Keep(std::move(ends.second));
  }
  TDICT_RETURN_IF_ERROR(Admit(ours));
  return SendInvitation(channel, *theirs, timeout);
}

bool Roster::Sleep(absl::FunctionRef<bool()> ready, Deadline deadline) {
  for (std::unique_lock lock(mutex_);;) {
    const int64_t seen = notifications_;
    lock.unlock();
    for (Seat* seat : seats()) seat->publisher_sleeps.store(1);
    if (ready()) return true;
    const absl::Duration left = deadline.left();
    if (left == absl::ZeroDuration()) return false;
    lock.lock();
    notified_.wait_for(
        lock, absl::ToChronoNanoseconds(std::min(left, absl::Hours(1))),
        [&] { return notifications_ != seen; });
  }
}

void Roster::Notify() {
  {
    const std::scoped_lock lock(mutex_);
    ++notifications_;
  }
  notified_.notify_all();
}

void Roster::Refresh() {
  // Declared first, so that the sockets of the dead close outside the lock.
  const std::vector<Member> old = std::move(copy_);
  const std::scoped_lock lock(mutex_);
  changed_.store(false);
  copy_ = members_;
  seats_.clear();
  for (const Member& member : copy_)
    seats_.push_back(reinterpret_cast<Seat*>(WritableData(member.seat)));
}

// The seat is listed before the subscriber can take anything. If the welcome
// fails, the subscriber sees the socket hang up.
absl::Status Roster::Admit(const std::shared_ptr<const Channel>& socket) {
  Welcome welcome = welcome_;
  TDICT_ASSIGN_OR_RETURN(welcome.seat,
                         MemmapZeros(DType::kUInt8, {sizeof(Seat)}));
  {
    const std::scoped_lock lock(mutex_);
    members_.push_back({socket, welcome.seat});
    changed_.store(true);
  }
  Interrupt();
  const absl::Status status = welcome.Send(*socket);
  if (!status.ok()) socket->Shutdown();
  return status;
}

absl::Status Roster::Accept() {
  std::shared_ptr<const Channel> socket;
  {
    const ForkBarrier barrier;
    TDICT_ASSIGN_OR_RETURN(Channel accepted,
                           listener_->Accept(absl::ZeroDuration()));
    socket = barrier.Keep(std::move(accepted));
  }
  return Admit(socket);
}

void Roster::Interrupt() const { eventfd_write(interruptions_.get(), 1); }

void Roster::Serve() {
  while (true) {
    std::vector<Member> members;
    {
      const std::scoped_lock lock(mutex_);
      if (stopping_) return;
      members = members_;
    }
    std::vector<pollfd> watched = {{interruptions_.get(), POLLIN},
                                   {listener_ ? listener_->fd() : -1, POLLIN}};
    for (const Member& member : members)
      watched.push_back({member.socket->fd(), POLLIN | POLLRDHUP});
    poll(watched.data(), watched.size(), -1);

    if (eventfd_t count = 0; watched[0].revents != 0)
      eventfd_read(interruptions_.get(), &count);
    // Out of descriptors, the listener would stay readable, and this loop spin.
    if (watched[1].revents != 0 && absl::IsResourceExhausted(Accept()))
      absl::SleepFor(absl::Milliseconds(10));
    for (size_t i = 0; i < members.size(); ++i) {
      const int events = watched[i + 2].revents;
      if (events == POLLIN) {
        TakeWake(*members[i].socket);
      } else if (events != 0) {
        const std::scoped_lock lock(mutex_);
        std::erase_if(members_, [&](const Member& member) {
          return member.socket == members[i].socket;
        });
        changed_.store(true);
      }
    }
    Notify();
  }
}

}  // namespace tdict::internal
