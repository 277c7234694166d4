// A ring of rows that processes on one machine append to and sample from at the
// same time. See docs/training.md.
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
#include "tdict/memmap/map_options.h"
#include "tdict/tensordict/schema.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

enum class WhenFull : uint8_t {
  kOverwrite,  // The oldest rows.
  kRefuse,     // With ResourceExhausted. Reading frees no room.
};

struct ReplayBufferOptions {
  // The memmap directory to create. Without one, the buffer is in anonymous
  // shared memory. A buffer that is open for writing is never replaced.
  std::filesystem::path path;
  WhenFull when_full = WhenFull::kOverwrite;
  IfExists if_exists = IfExists::kFail;
};

// Copies of rows, and the id of each in row-major order. Ids count up from 0 in
// the order of appending, and are never reused. Some belong to no row.
struct ReplayBatch {
  TensorDict rows;
  std::vector<int64_t> ids;
};

// Links the rows that are appended with it. Start a new one for each episode.
struct Trajectory {
  std::optional<int64_t> last_id;
};

// A reader's place in the order of appending.
struct ReplayCursor {
  int64_t next_id = 0;
  // The ids that were overwritten before this reader came to them.
  int64_t missed = 0;
};

// No reader ever gets a torn or unwritten row, and none can stall a writer. A
// writer that is killed blocks nobody, and loses only its unfinished rows.
//
// Copies of the handle alias. Every method may be called concurrently, and in a
// forked child.
class ReplayBuffer {
 public:
  // An empty buffer, open for writing, with all its space reserved. A row has
  // the batch size, keys, dtypes and shapes of `example`, whose leaves are
  // dense.
  static absl::StatusOr<ReplayBuffer> Create(
      int64_t capacity, const TensorDict& example,
      const ReplayBufferOptions& options = {});
  static absl::StatusOr<ReplayBuffer> Create(
      int64_t capacity, const Schema& schema,
      const ReplayBufferOptions& options = {});

  // `access` is kReadOnly or kReadWrite.
  static absl::StatusOr<ReplayBuffer> Open(const std::filesystem::path& path,
                                           Access access = Access::kReadOnly);

  // The buffer as a dict of shared tensors, to send over a channel or to pass
  // to a worker. Whoever has it calls Attach(), and does not touch its leaves.
  TensorDict handle() const;
  static absl::StatusOr<ReplayBuffer> Attach(const TensorDict& handle,
                                             Access access = Access::kReadOnly);

  int64_t capacity() const;
  // The slots in use, those of unfinished rows included.
  int64_t size() const;
  // The id that the next row will get. A cursor that starts there sees only new
  // rows.
  int64_t next_id() const;

  // Appends one row, or with a further leading dimension several, which other
  // writers' rows may come between. They have exactly the buffer's keys, dtypes
  // and shapes, and are in memory. Allocates nothing. FailedPrecondition,
  // within a millisecond, once the buffer's directory has been deleted.
  absl::Status Append(const TensorDict& rows) const;
  // Likewise, as the next steps of `trajectory`.
  absl::Status Append(const TensorDict& rows, Trajectory& trajectory) const;

  // `count` rows, drawn uniformly and with replacement. While nobody writes,
  // one seed gives the same rows. FailedPrecondition if there are none yet.
  absl::StatusOr<ReplayBatch> Sample(int64_t count, uint64_t seed) const;
  // Likewise for windows of consecutive steps of one trajectory. The batch size
  // starts with [count, length].
  absl::StatusOr<ReplayBatch> SampleWindows(int64_t count, int64_t length,
                                            uint64_t seed) const;
  // Refills what either of those returned, or a batch of contiguous leaves like
  // it. After an error its elements are unspecified.
  absl::Status SampleInto(uint64_t seed, ReplayBatch& batch) const;

  // The next rows in order, which may be none, and moves the cursor past them.
  // Stops before a row that a live writer has not finished.
  absl::StatusOr<ReplayBatch> Read(ReplayCursor& cursor,
                                   int64_t max_rows) const;
  // Sleeps until Read() would give a row, or returns DeadlineExceeded.
  absl::Status Wait(const ReplayCursor& cursor,
                    absl::Duration timeout = absl::InfiniteDuration()) const;

  // Waits until the rows appended so far are on disk. They outlast the death of
  // every process without this; it is for a power failure.
  absl::Status Flush() const;

 private:
  struct State;

  explicit ReplayBuffer(std::shared_ptr<const State> state)
      : state_(std::move(state)) {}

  absl::Status AppendRows(const TensorDict& rows, Trajectory* trajectory) const;

  std::shared_ptr<const State> state_;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_REPLAY_BUFFER_H_
