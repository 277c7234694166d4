#include "tdict/parallel/replay_buffer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/parallel/internal/replay/episode_links.h"
#include "tdict/parallel/internal/replay/priority_tree.h"
#include "tdict/parallel/internal/replay/replay_control.h"
#include "tdict/parallel/internal/replay/replay_reader.h"
#include "tdict/parallel/internal/replay/replay_sampler.h"
#include "tdict/parallel/internal/replay/ring.h"
#include "tdict/parallel/internal/replay/window_picker.h"
#include "tdict/parallel/internal/sampling.h"
#include "tdict/serialization/internal/directory/tree_contents.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using internal::Annotate;
using internal::Dims;
using internal::Invalid;
using internal::kMaxSampledRows;
using internal::Printable;
using internal::PriorityTree;
using internal::ReplayControl;
using internal::Ring;

absl::Status CheckCursor(const ReplayCursor& cursor) {
  return cursor.next_id < 0 ? Invalid("the cursor is at ", cursor.next_id,
                                      ", but ids start at 0")
                            : absl::OkStatus();
}

// Opens the buffer at `path`, if it is one that these arguments would create.
absl::StatusOr<Ring> OpenMatching(const fs::path& path, Access access,
                                  int64_t capacity, const TensorDict& example,
                                  const ReplayBufferOptions& options) {
  TDICT_ASSIGN_OR_RETURN(Ring ring, Ring::Open(path, access));
  TDICT_RETURN_IF_ERROR(
      Annotate(ring.CheckMatches(capacity, example, options),
               absl::StrCat(Printable(path.native()),
                            " is another kind of replay buffer")));
  return ring;
}

absl::StatusOr<Ring> CreateRing(int64_t capacity, const TensorDict& example,
                                const ReplayBufferOptions& options) {
  std::optional<Ring> source;
  if (!options.restore_from.empty()) {
    TDICT_ASSIGN_OR_RETURN(
        source, OpenMatching(options.restore_from, Access::kReadOnly, capacity,
                             example, options));
  }
  std::optional<Ring> ring;
  TDICT_RETURN_IF_ERROR(Ring::Create(capacity, example, options,
                                     source ? &*source : nullptr, &ring));
  return *std::move(ring);
}

absl::StatusOr<Ring> OpenOrCreateRing(int64_t capacity,
                                      const TensorDict& example,
                                      const ReplayBufferOptions& options) {
  if (options.path.empty() || options.if_exists == IfExists::kReplace)
    return Invalid(
        "open_if_exists needs a path, and cannot also replace what is there");
  if (!internal::Stat(options.path / internal::kReplayControlFile).ok()) {
    absl::StatusOr<Ring> created = CreateRing(capacity, example, options);
    // Another process may have been quicker.
    if (!absl::IsAlreadyExists(created.status())) return created;
  }
  return OpenMatching(options.path, Access::kReadWrite, capacity, example,
                      options);
}

absl::Status CheckPriorities(const ReplayControl& control,
                             absl::Span<const float> priorities, int64_t rows) {
  if (control.priorities() == nullptr)
    return internal::Precondition(
        "the replay buffer was created without priorities");
  if (std::ssize(priorities) != rows)
    return Invalid("there are ", rows, " rows, but ", priorities.size(),
                   " priorities");
  return PriorityTree::Check(priorities);
}

absl::Status CheckOptions(const ReplayControl& control,
                          const AppendOptions& options, int64_t rows) {
  if (!options.ids.empty() && std::ssize(options.ids) != rows)
    return Invalid("there are ", rows, " rows, but room for ",
                   options.ids.size(), " ids");
  if (options.trajectories.size() > 1 &&
      std::ssize(options.trajectories) != rows)
    return Invalid("there are ", rows, " rows, but ",
                   options.trajectories.size(), " trajectories");
  return options.priorities.empty()
             ? absl::OkStatus()
             : CheckPriorities(control, options.priorities, rows);
}

}  // namespace

struct ReplayBuffer::State : Ring {
  explicit State(Ring ring)
      : Ring(std::move(ring)),
        row_rank(layout.rows().batch_size().size() - 1) {}

  static absl::StatusOr<ReplayBuffer> Wrap(absl::StatusOr<Ring> ring) {
    TDICT_RETURN_IF_ERROR(ring.status());
    return ReplayBuffer(std::make_shared<const State>(*std::move(ring)));
  }

  size_t row_rank;
  mutable internal::Successors successors;
};

absl::StatusOr<ReplayBuffer> ReplayBuffer::Create(
    int64_t capacity, const TensorDict& example,
    const ReplayBufferOptions& options) {
  return State::Wrap(options.open_if_exists
                         ? OpenOrCreateRing(capacity, example, options)
                         : CreateRing(capacity, example, options));
}

absl::StatusOr<ReplayBuffer> ReplayBuffer::Create(
    int64_t capacity, const Schema& schema,
    const ReplayBufferOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict example,
                         internal::RepeatedZeros({}, schema));
  return Create(capacity, example, options);
}

absl::StatusOr<ReplayBuffer> ReplayBuffer::Open(const fs::path& path,
                                                Access access) {
  return State::Wrap(Ring::Open(path, access));
}

TensorDict ReplayBuffer::handle() const {
  // A dict in memory can always be copied.
  return *state_->handle.ShallowCopy();
}

absl::StatusOr<ReplayBuffer> ReplayBuffer::Attach(const TensorDict& handle,
                                                  Access access) {
  return State::Wrap(Ring::Attach(handle, access));
}

int64_t ReplayBuffer::capacity() const { return state_->control->capacity(); }

bool ReplayBuffer::is_prioritized() const {
  return state_->options().prioritized;
}

int64_t ReplayBuffer::size() const { return std::min(next_id(), capacity()); }

int64_t ReplayBuffer::next_id() const { return state_->control->Ids().end; }

absl::Status ReplayBuffer::Append(const TensorDict& rows) const {
  return Append(rows, AppendOptions());
}

absl::Status ReplayBuffer::Append(const TensorDict& rows,
                                  Trajectory& trajectory) const {
  return Append(rows, AppendOptions{.trajectories = {&trajectory, 1}});
}

absl::Status ReplayBuffer::Append(const TensorDict& rows,
                                  const AppendOptions& options) const {
  const auto& [trajectories, ids, priorities] = options;
  if (!state_->writable)
    return internal::Precondition(
        "cannot append: the replay buffer is read-only");
  const Dims batch_size = rows.batch_size();
  const bool several = batch_size.size() > state_->row_rank;
  const int64_t count = several ? batch_size[0] : 1;
  ReplayControl& control = *state_->control;
  const auto source =
      state_->layout.Check(rows, batch_size.first(several ? 1 : 0));
  if (!source.ok()) return Annotate(source.status(), "cannot append");
  if (const absl::Status status = CheckOptions(control, options, count);
      !status.ok())
    return Annotate(status, "cannot append");
  TDICT_RETURN_IF_ERROR(control.Admit(count));

  for (int64_t i = 0; i < count; ++i) {
    Trajectory none;
    Trajectory& trajectory =
        trajectories.empty() ? none
                             : trajectories[trajectories.size() > 1 ? i : 0];
    const ReplayControl::Ticket ticket =
        control.Claim(trajectory.last_id.value_or(ReplayControl::kNoRow));
    if (PriorityTree* tree = control.priorities())
      tree->Set(ticket.slot, ticket.lap,
                priorities.empty() ? tree->highest() : priorities[i],
                /*is_new=*/true);
    state_->layout.Write(ticket.slot, *source,
                         several ? std::optional(i) : std::nullopt);
    control.Commit(ticket);
    trajectory.last_id = ticket.id;
    if (!ids.empty()) ids[i] = ticket.id;
  }
  return control.Announce();
}

absl::StatusOr<ReplayBuffer> ReplayBuffer::RealTimeWriter() const {
  if (!state_->writable)
    return internal::Precondition("the replay buffer is read-only");
  // The code of an append has pages too. One append to another buffer maps
  // them.
  TDICT_ASSIGN_OR_RETURN(TensorDict row, state_->Example());
  TDICT_ASSIGN_OR_RETURN(row, row.Clone());
  TDICT_ASSIGN_OR_RETURN(const ReplayBuffer rehearsal,
                         Create(1, row, state_->options()));
  TDICT_RETURN_IF_ERROR(rehearsal.Append(row));

  TDICT_ASSIGN_OR_RETURN(Ring ring,
                         Ring::Attach(state_->handle, Access::kReadWrite));
  TDICT_RETURN_IF_ERROR(ring.KeepResident());
  TDICT_RETURN_IF_ERROR(ring.control->EnterRealTime());
  return State::Wrap(std::move(ring));
}

absl::Status ReplayBuffer::UpdatePriorities(
    absl::Span<const int64_t> ids, absl::Span<const float> priorities) const {
  const ReplayControl& control = *state_->control;
  TDICT_RETURN_IF_ERROR(
      Annotate(CheckPriorities(control, priorities, std::ssize(ids)),
               "cannot update priorities"));
  if (!state_->writable)
    return internal::Precondition(
        "cannot update priorities: the replay buffer is read-only");
  PriorityTree& tree = *control.priorities();
  const auto [begin, end] = control.Ids();
  const ReplayControl::Ticket oldest = control.TicketOf(begin);
  for (const int64_t id : ids) {
    if (id < 0 || id >= end)
      return internal::NotFound(
          "cannot update priorities: no row has had the id ", id);
    if (id >= begin) tree.Prefetch(control.Advanced(oldest, id - begin).slot);
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < begin) continue;
    const ReplayControl::Ticket ticket =
        control.Advanced(oldest, ids[i] - begin);
    tree.Set(ticket.slot, ticket.lap, priorities[i], /*is_new=*/false);
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> ReplayBuffer::Gather(
    absl::Span<const int64_t> ids) const {
  const ReplayControl& control = *state_->control;
  const auto absent = [](int64_t id) {
    return internal::NotFound("the replay buffer holds no row with id ", id);
  };
  const int64_t end = next_id();
  for (const int64_t id : ids) {
    if (id < 0 || id >= end || !control.Holds(control.TicketOf(id)))
      return absent(id);
  }
  std::vector<int64_t> slots;
  slots.reserve(ids.size());
  for (const int64_t id : ids) slots.push_back(control.TicketOf(id).slot);
  TDICT_ASSIGN_OR_RETURN(TensorDict rows,
                         state_->layout.Allocate({std::ssize(ids)}));
  state_->layout.RequestIfCold(slots);
  state_->layout.Read(slots, rows, 0);
  const int64_t intact = control.OldestIntact();
  for (const int64_t id : ids) {
    if (id < intact) return absent(id);
  }
  return rows;
}

absl::StatusOr<ReplayBatch> ReplayBuffer::Sample(int64_t count,
                                                 uint64_t seed) const {
  TDICT_RETURN_IF_ERROR(CountElements({count}).status());
  TDICT_ASSIGN_OR_RETURN(TensorDict rows, state_->layout.Allocate({count}));
  ReplayBatch batch{std::move(rows), {}};
  TDICT_RETURN_IF_ERROR(SampleInto(seed, batch));
  return batch;
}

absl::StatusOr<ReplayBatch> ReplayBuffer::Sample(
    int64_t count, uint64_t seed, const SampleOptions& options) const {
  TDICT_RETURN_IF_ERROR(CountElements({count}).status());
  return internal::SampleSteps(*state_->control, state_->layout,
                               state_->successors, count, seed, options);
}

absl::StatusOr<ReplayBatch> ReplayBuffer::SampleWindows(int64_t count,
                                                        int64_t length,
                                                        uint64_t seed) const {
  TDICT_RETURN_IF_ERROR(CountElements({count, length}).status());
  TDICT_ASSIGN_OR_RETURN(TensorDict rows,
                         state_->layout.Allocate({count, length}));
  ReplayBatch batch{std::move(rows), {}};
  TDICT_RETURN_IF_ERROR(SampleInto(seed, batch));
  return batch;
}

absl::Status ReplayBuffer::SampleInto(uint64_t seed, ReplayBatch& batch) const {
  const Dims batch_size = batch.rows.batch_size();
  if (batch_size.size() <= state_->row_rank ||
      batch_size.size() > state_->row_rank + 2)
    return Invalid("cannot sample into batch size ", ShapeToString(batch_size),
                   ": it must start with [count] or [count, length]");
  const Dims leading = batch_size.first(batch_size.size() - state_->row_rank);
  if (leading.size() == 2 && leading[1] == 0)
    return Invalid("cannot sample windows of length 0");
  TDICT_RETURN_IF_ERROR(Annotate(
      state_->layout.CheckOutput(batch.rows, leading), "cannot sample"));
  if (internal::Product(leading) > kMaxSampledRows)
    return internal::Exhausted("cannot sample ", internal::Product(leading),
                               " rows; the limit is ", kMaxSampledRows);
  batch.ids.resize(internal::Product(leading));
  const ReplayControl& control = *state_->control;
  const internal::WindowRules rules =
      leading.size() == 2
          ? internal::WindowRules{.before = leading[1] - 1}
          : internal::WindowRules{.priorities = control.priorities()};
  return internal::SampleRows(control, state_->layout, rules, seed, batch)
      .status();
}

absl::StatusOr<ReplayBatch> ReplayBuffer::Read(ReplayCursor& cursor,
                                               int64_t max_rows) const {
  TDICT_RETURN_IF_ERROR(CheckCursor(cursor));
  if (max_rows < 1)
    return Invalid("max_rows is ", max_rows, ", but must be positive");
  internal::ReadyRows ready =
      internal::FindReadyRows(*state_->control, cursor.next_id, max_rows);
  TDICT_ASSIGN_OR_RETURN(
      TensorDict rows,
      internal::CopyReadyRows(*state_->control, state_->layout, ready));
  cursor = {ready.next, cursor.missed + ready.missed};
  return ReplayBatch{std::move(rows), std::move(ready.ids)};
}

absl::Status ReplayBuffer::Wait(const ReplayCursor& cursor,
                                absl::Duration timeout) const {
  TDICT_RETURN_IF_ERROR(CheckCursor(cursor));
  const ReplayControl& control = *state_->control;
  if (control.Wait(
          [&] {
            return !internal::FindReadyRows(control, cursor.next_id, 1)
                        .ids.empty();
          },
          timeout))
    return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat("no row came within ", absl::FormatDuration(timeout)));
}

// The rows go first: their stamps must not reach the disk without them.
absl::Status ReplayBuffer::Flush() const { return state_->handle.Flush(); }

absl::Status ReplayBuffer::Snapshot(const fs::path& path,
                                    IfExists if_exists) const {
  if (path.empty()) return Invalid("a snapshot needs a path");
  ReplayBufferOptions options = state_->options();
  options.path = path;
  options.if_exists = if_exists;
  TDICT_ASSIGN_OR_RETURN(const TensorDict example, state_->Example());
  return Ring::Create(capacity(), example, options, state_.get(),
                      /*opened=*/nullptr);
}

}  // namespace tdict
