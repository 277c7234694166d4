// A ring buffer of rows that processes on one machine append to and sample from
// at the same time. See docs/training.md.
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
#include "tdict/tensordict/schema.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// What ReplayBuffer::Append() does once the buffer is full.
enum class WhenFull : uint8_t {
  // Overwrite the oldest rows.
  kOverwrite,
  // Return ResourceExhausted. Reading rows does not free their space.
  kRefuse,
};

struct ReplayBufferOptions {
  // The memmap directory to create. If empty, the buffer is in anonymous shared
  // memory.
  std::filesystem::path path;
  WhenFull when_full = WhenFull::kOverwrite;
  // Even with kReplace, a buffer that is open for writing is never replaced.
  IfExists if_exists = IfExists::kFail;
};

// Rows copied out of a ReplayBuffer.
struct ReplayBatch {
  TensorDict rows;
  // The id of each row, in row-major order. Ids count up from 0 in the order of
  // appending, and are never reused. An id can be skipped, for example when its
  // writer was killed before it finished the row.
  std::vector<int64_t> ids;
};

// Marks the rows that are appended with it as consecutive steps, for
// SampleWindows(). Use a new one for each episode, and do not share one between
// threads.
struct Trajectory {
  // The id of the latest step. Append() updates it.
  std::optional<int64_t> last_id;
};

struct AppendOptions {
  // If set, the rows are recorded as the next steps of this trajectory.
  Trajectory* trajectory = nullptr;
  // If not empty, receives the id of each row, and must have that length.
  absl::Span<int64_t> ids;
};

// A reader's position in the order of appending, for Read() and Wait().
struct ReplayCursor {
  // The id at which the next Read() starts.
  int64_t next_id = 0;
  // How many ids were overwritten before this reader reached them.
  int64_t missed = 0;
};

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
  // next steps of `trajectory`, so that SampleWindows() can find them.
  absl::Status Append(const TensorDict& rows, Trajectory& trajectory) const;

  // Appends `rows` under the rules of Append(rows), and can report their ids.
  absl::Status Append(const TensorDict& rows,
                      const AppendOptions& options) const;

  // Copies the rows with these ids, in that order. Returns NotFound if one has
  // been overwritten, or is not written yet.
  absl::StatusOr<TensorDict> Gather(absl::Span<const int64_t> ids) const;

  // Copies `count` rows, drawn uniformly with replacement. The same seed gives
  // the same rows as long as nothing is appended. Returns FailedPrecondition if
  // the buffer has no rows yet.
  absl::StatusOr<ReplayBatch> Sample(int64_t count, uint64_t seed) const;

  // Copies `count` windows, drawn uniformly with replacement, each of `length`
  // consecutive steps of one trajectory. The result's batch size starts with
  // [count, length]. Returns FailedPrecondition if the buffer has no such
  // window.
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

 private:
  struct State;

  explicit ReplayBuffer(std::shared_ptr<const State> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_REPLAY_BUFFER_H_
