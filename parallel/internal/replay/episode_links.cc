#include "tdict/parallel/internal/replay/episode_links.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

#include "absl/status/status.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

absl::Status Successors::CatchUp(const ReplayControl& control) {
  using RowState = ReplayControl::RowState;
  std::call_once(allocated_, [&] {
    memory_ = Tensor::Zeros(DType::kInt64, {control.capacity()});
    if (memory_.ok()) ids_ = reinterpret_cast<int64_t*>(WritableData(*memory_));
  });
  TDICT_RETURN_IF_ERROR(memory_.status());
  const int64_t complete_until = complete_until_.load();
  const auto [begin, end] = control.Ids();
  const ReplayControl::Ticket oldest = control.TicketOf(begin);
  int64_t first_pending = end;
  for (int64_t id = std::max(begin, complete_until); id < end; ++id) {
    const ReplayControl::Ticket ticket = control.Advanced(oldest, id - begin);
    const RowState state = control.StateOf(ticket);
    if (state == RowState::kPending)
      first_pending = std::min(first_pending, id);
    if (state != RowState::kHeld) continue;
    const int64_t previous = control.Previous(ticket);
    if (previous < begin) continue;
    // A thread that has fallen behind must not undo a newer link.
    const std::atomic_ref next(
        ids_[control.Advanced(oldest, previous - begin).slot]);
    for (int64_t old = next.load();
         old < id && !next.compare_exchange_weak(old, id);) {
    }
  }
  complete_until_.store(first_pending);
  return absl::OkStatus();
}

absl::Status EpisodeLinks::UseDoneLeaf(const TensorDict& rows, const Key& key) {
  TDICT_ASSIGN_OR_RETURN(const Tensor leaf,
                         Annotate(rows.GetTensor(key), "done_key"));
  done_size_ = ElementSize(leaf.dtype());
  if (leaf.numel() != control_->capacity() || IsComplex(leaf.dtype()))
    return Invalid("done_key names ", key, ", which is ", TypeString(leaf),
                   ", but must have one bool or real number in each row");
  done_ = leaf.data();
  done_bits_ = ~(uint64_t{IsFloating(leaf.dtype())} << (8 * done_size_ - 1));
  return absl::OkStatus();
}

absl::Status EpisodeLinks::UseSuccessors(Successors& successors) {
  successors_ = &successors;
  return successors.CatchUp(*control_);
}

EpisodeLinks::Link EpisodeLinks::Before(const Ticket& step,
                                        Ticket& neighbor) const {
  neighbor = step;
  const int64_t id = control_->Previous(step);
  if (id == ReplayControl::kNoRow) return Link::kEdge;
  const Ticket previous = control_->TicketOf(id);
  if (!control_->Holds(previous)) return Link::kMissing;
  // That step will not be in the window, so nobody else checks that it is
  // intact.
  if (IsDone(previous))
    return id >= control_->OldestIntact() ? Link::kEdge : Link::kMissing;
  neighbor = previous;
  return Link::kFound;
}

EpisodeLinks::Link EpisodeLinks::After(const Ticket& step,
                                       Ticket& neighbor) const {
  neighbor = step;
  if (IsDone(step)) return Link::kEdge;
  const Ticket next = control_->TicketOf(successors_->Of(step.slot));
  if (!control_->Holds(next) || control_->Previous(next) != step.id)
    return Link::kMissing;
  neighbor = next;
  return Link::kFound;
}

bool EpisodeLinks::IsDone(const Ticket& step) const {
  if (done_ == nullptr) return false;
  uint64_t bits = 0;
  std::memcpy(&bits, done_ + step.slot * done_size_, done_size_);
  return (bits & done_bits_) != 0;
}

}  // namespace tdict::internal
