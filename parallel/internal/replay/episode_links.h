// Finds the steps before and after a step of a replay buffer.

#ifndef TDICT_PARALLEL_INTERNAL_REPLAY_EPISODE_LINKS_H_
#define TDICT_PARALLEL_INTERNAL_REPLAY_EPISODE_LINKS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/internal/replay/replay_control.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// The control data links each step only to the one before it. This index, which
// is private to a reader, reverses those links. It takes 8 bytes for each slot,
// from its first use. Thread-safe, and without a lock that a fork could leave
// held.
class Successors {
 public:
  // Takes in the rows that were appended since the last call.
  absl::Status CatchUp(const ReplayControl& control);

  // The newest id that was seen to follow a row of this slot, or 0.
  int64_t Of(int64_t slot) const {
    return std::atomic_ref(ids_[slot]).load(std::memory_order_relaxed);
  }

 private:
  std::once_flag allocated_;
  absl::StatusOr<Tensor> memory_;
  int64_t* ids_ = nullptr;
  // Every row below this id has been taken in.
  std::atomic<int64_t> complete_until_ = 0;
};

// An episode is a run of steps of one trajectory. It starts with the first step
// or after one that is marked done, and ends with one that is marked done.
class EpisodeLinks {
 public:
  using Ticket = ReplayControl::Ticket;

  enum class Link : uint8_t {
    kFound,
    kEdge,     // The episode has no such step.
    kMissing,  // It has been overwritten, or is not written yet.
  };

  // Each trajectory is one episode, and After() must not be called.
  explicit EpisodeLinks(const ReplayControl& control) : control_(&control) {}

  // Takes the marks from the leaf at `key` of the buffer's `rows`, which must
  // outlive this object.
  absl::Status UseDoneLeaf(const TensorDict& rows, const Key& key);
  // Enables After().
  absl::Status UseSuccessors(Successors& successors);

  // Each sets `neighbor` to the step that it finds, and else to `step`. The
  // result is right if `step` is still intact afterwards.
  Link Before(const Ticket& step, Ticket& neighbor) const;
  Link After(const Ticket& step, Ticket& neighbor) const;

 private:
  bool IsDone(const Ticket& step) const;

  const ReplayControl* control_;
  const Successors* successors_ = nullptr;
  const std::byte* done_ = nullptr;
  int64_t done_size_ = 0;
  // All but the sign of a float.
  uint64_t done_bits_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_REPLAY_EPISODE_LINKS_H_
