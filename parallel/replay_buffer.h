// A ring buffer of rows that processes on one machine append to and sample from
// at the same time. See docs/replay.md.
#ifndef TDICT_PARALLEL_REPLAY_BUFFER_H_
#define TDICT_PARALLEL_REPLAY_BUFFER_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/memmap/map_options.h"
#include "tdict/parallel/replay_options.h"
#include "tdict/tensordict/schema.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// A ring buffer with a fixed number of slots, each holding one row, in shared
// memory or a memmap directory.
//
// A reader never gets a partly written or unwritten row, and cannot stall a
// writer. A writer that is killed blocks nobody, and loses only its unfinished
// rows.
//
// Copies of a ReplayBuffer refer to the same buffer. Every method may be called
// concurrently, and in a forked child.
class ReplayBuffer {
 public:
  // Creates an empty buffer for `capacity` rows, reserves all its space, and
  // opens it for writing. Each row has the batch size, keys, dtypes and shapes
  // of `example`, whose leaves must be dense tensors.
  static absl::StatusOr<ReplayBuffer> Create(
      int64_t capacity, const TensorDict& example,
      const ReplayBufferOptions& options = {});

  // Creates an empty buffer for `capacity` rows, reserves all its space, and
  // opens it for writing. Each row has the leaves of `schema`, and no batch
  // dimensions.
  static absl::StatusOr<ReplayBuffer> Create(
      int64_t capacity, const Schema& schema,
      const ReplayBufferOptions& options = {});

  // Opens a buffer that was created at `path`. `access` is kReadOnly, or
  // kReadWrite to append.
  static absl::StatusOr<ReplayBuffer> Open(const std::filesystem::path& path,
                                           Access access = Access::kReadOnly);

  // The buffer as a dict of shared tensors, to send over a Channel or pass to a
  // worker. The receiver must call Attach() on it, and must not use its leaves
  // directly.
  TensorDict handle() const;

  // Opens the buffer that `handle`, the result of handle(), refers to. `access`
  // is kReadOnly, or kReadWrite to append. Returns FailedPrecondition if the
  // handle was copied by value on its way here.
  static absl::StatusOr<ReplayBuffer> Attach(const TensorDict& handle,
                                             Access access = Access::kReadOnly);

  // The number of slots, which is the most rows that the buffer can hold.
  int64_t capacity() const;

  // Whether it was created with priorities.
  bool is_prioritized() const;

  // The number of slots in use, including those of unfinished rows.
  int64_t size() const;
  // The id that the next row will get. A cursor that starts there sees only new
  // rows.
  int64_t next_id() const;

  // Appends one row, or several if `rows` has an extra leading batch dimension.
  // Rows from other writers may land between them. `rows` must be in memory,
  // and have exactly the buffer's keys, dtypes and shapes. Does not allocate.
  //
  // Returns FailedPrecondition if the buffer is read-only. If its directory is
  // deleted, calls start to return FailedPrecondition within a millisecond.
  absl::Status Append(const TensorDict& rows) const;

  // Appends `rows` under the rules of Append(rows), and records them as the
  // next steps of `trajectory`, so that windows can find them.
  absl::Status Append(const TensorDict& rows, Trajectory& trajectory) const;

  // Appends `rows` under the rules of Append(rows), with their trajectories and
  // priorities, and can report their ids.
  absl::Status Append(const TensorDict& rows,
                      const AppendOptions& options) const;

  // Returns this buffer as a writer for a control loop. Its appends make no
  // system call, and take no page fault unless the buffer is on a disk. That
  // holds in this process only, so call this after any fork.
  //
  // Locks the buffer in memory. If the limit on locked memory forbids that and
  // the machine has swap, returns ResourceExhausted. See docs/replay.md.
  absl::StatusOr<ReplayBuffer> RealTimeWriter() const;

  // Sets the priorities of the rows with these ids. Skips rows that have been
  // overwritten. If an id appears twice, its last priority counts. A priority
  // is from 0 to 1e9, and the buffer must be open for writing.
  absl::Status UpdatePriorities(absl::Span<const int64_t> ids,
                                absl::Span<const float> priorities) const;

  // Copies the rows with these ids, in that order. Returns NotFound if one has
  // been overwritten, or is not written yet.
  absl::StatusOr<TensorDict> Gather(absl::Span<const int64_t> ids) const;

  // Copies `count` rows, drawn with replacement: uniformly, or if the buffer
  // has priorities, in proportion to them. The same seed gives the same rows as
  // long as the buffer does not change. Returns FailedPrecondition if the
  // buffer has no rows yet.
  absl::StatusOr<ReplayBatch> Sample(int64_t count, uint64_t seed) const;

  // Draws `count` rows as Sample(count, seed) does, with the steps around them
  // and their importance weights. The result has the ids of the drawn rows.
  absl::StatusOr<ReplayBatch> Sample(int64_t count, uint64_t seed,
                                     const SampleOptions& options) const;

  // Copies `count` windows, drawn uniformly with replacement, each of `length`
  // consecutive steps of one trajectory. The result's batch size starts with
  // [count, length]. Ignores priorities. Returns FailedPrecondition if the
  // buffer has no such window.
  absl::StatusOr<ReplayBatch> SampleWindows(int64_t count, int64_t length,
                                            uint64_t seed) const;

  // Draws a new sample into `batch`, reusing its memory. `batch` is a result of
  // Sample() or SampleWindows(), or has contiguous leaves of the same keys,
  // dtypes and shapes. After an error, its elements are unspecified.
  absl::Status SampleInto(uint64_t seed, ReplayBatch& batch) const;

  // Copies up to `max_rows` rows from `cursor` onward, in the order of
  // appending, and advances the cursor past them. Does not wait, so the result
  // may have no rows. Stops before a row that a live writer has not finished.
  absl::StatusOr<ReplayBatch> Read(ReplayCursor& cursor,
                                   int64_t max_rows) const;

  // Waits until Read() would return a row. Returns DeadlineExceeded after
  // `timeout`.
  absl::Status Wait(const ReplayCursor& cursor,
                    absl::Duration timeout = absl::InfiniteDuration()) const;

  // Waits until the rows appended so far are on disk. Only a power failure
  // calls for this: rows survive the death of every process without it.
  absl::Status Flush() const;

  // Saves a copy of the buffer as a directory, atomically and durably, while
  // writers go on. It has the rows that the buffer held at one moment during
  // the call, with their ids, trajectories and priorities. Open() opens it, and
  // ReplayBufferOptions::restore_from copies it back.
  //
  // Returns Aborted if the writers keep overtaking the copy.
  absl::Status Snapshot(const std::filesystem::path& path,
                        IfExists if_exists = IfExists::kFail) const;

 private:
  struct State;

  explicit ReplayBuffer(std::shared_ptr<const State> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_REPLAY_BUFFER_H_
