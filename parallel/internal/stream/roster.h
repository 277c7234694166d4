// A publisher's subscribers.

#ifndef TDICT_PARALLEL_INTERNAL_STREAM_ROSTER_H_
#define TDICT_PARALLEL_INTERNAL_STREAM_ROSTER_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/threads/thread.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/internal/stream/protocol.h"
#include "tdict/parallel/internal/stream/welcome.h"

namespace tdict::internal {

// Its thread welcomes those that connect, and strikes off those that hang up.
// The publishing thread works from a copy of the list, so that it takes no lock
// while nobody comes or goes. Only Notify() is for other threads too.
class Roster {
 public:
  // `welcome` lacks only the seat.
  explicit Roster(Welcome welcome) : welcome_(std::move(welcome)) {}
  Roster(const Roster&) = delete;
  Roster& operator=(const Roster&) = delete;
  ~Roster();

  // Starts the thread, and listens at `path` unless that is empty.
  absl::Status Start(const std::filesystem::path& path);

  absl::Status Invite(const Channel& channel, absl::Duration timeout);

  // The seat of everyone who has been welcomed and may be alive.
  absl::Span<Seat* const> seats() {
    if (changed_.load()) Refresh();
    return seats_;
  }

  // Wakes the subscribers that sleep.
  void WakeSleepers() {
    for (size_t i = 0, count = seats().size(); i < count; ++i) {
      if (TakeFlag(seats_[i]->subscriber_sleeps)) Wake(*copy_[i].socket);
    }
  }

  // Sleeps until `ready` returns true, or else returns false at the deadline.
  // Calls it again whenever a subscriber comes, goes or lets go of a slot.
  bool Sleep(absl::FunctionRef<bool()> ready, Deadline deadline);

  // Has Sleep() call `ready` again.
  void Notify();

 private:
  struct Member {
    std::shared_ptr<const Channel> socket;
    Tensor seat;
  };

  void Refresh();
  absl::Status Admit(const std::shared_ptr<const Channel>& socket);
  absl::Status Accept();
  // Has the thread look at the list, and at `stopping_`, again.
  void Interrupt() const;
  void Serve();

  const Welcome welcome_;
  std::shared_ptr<const Listener> listener_;
  Fd interruptions_;
  Thread thread_;

  std::mutex mutex_;
  std::condition_variable notified_;
  // The mutex guards these three.
  std::vector<Member> members_;
  int64_t notifications_ = 0;
  bool stopping_ = false;

  // Whether `members_` differs from the copy.
  std::atomic<bool> changed_ = false;
  std::vector<Member> copy_;
  std::vector<Seat*> seats_;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_STREAM_ROSTER_H_
