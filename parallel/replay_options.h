// The options and results of a ReplayBuffer.

#ifndef TDICT_PARALLEL_REPLAY_OPTIONS_H_
#define TDICT_PARALLEL_REPLAY_OPTIONS_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "tdict/memmap/map_options.h"
#include "tdict/parallel/key_window.h"
#include "tdict/tensordict/key.h"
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

  // Whether rows have priorities, by which Sample() draws them. Programs that
  // were built before priorities existed refuse such a buffer.
  bool prioritized = false;
  // If true and there is a buffer at `path`, opens that one for writing. It
  // must have the same keys, dtypes, shapes, capacity, `when_full` and
  // `prioritized`. Cannot be combined with IfExists::kReplace.
  bool open_if_exists = false;
  // If not empty, the path of a snapshot or another buffer, which the new
  // buffer starts as a copy of. It must match as for `open_if_exists`.
  std::filesystem::path restore_from;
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
// windows. Use a new one for each episode, and do not share one between
// threads.
struct Trajectory {
  // The id of the latest step. Append() updates it.
  std::optional<int64_t> last_id;
};

struct AppendOptions {
  // Empty, or one trajectory that all the rows are the next steps of, or one
  // for each row, as for one step of many environments.
  absl::Span<Trajectory> trajectories;
  // If not empty, receives the id of each row, and must have that length.
  absl::Span<int64_t> ids;
  // If not empty, a priority for each row. By default, a row gets the highest
  // priority so far, which is 1 at first.
  absl::Span<const float> priorities;
};

struct SampleOptions {
  // A window for each of some keys, none of which lies within another. The
  // other keys have only the drawn row, and the sample has the batch size
  // [count].
  //
  // A step is not drawn while its windows lack a step that has been overwritten
  // or is not written yet. So padding always means the edge of an episode.
  std::vector<KeyWindow> windows;
  // A leaf with one element in each row, which is not zero at the last step of
  // an episode, however that ended. Windows with steps after the drawn one need
  // it. A trajectory that goes on after such a step starts a new episode.
  Key done_key;
  // The child of the sample that has the masks of `windows`, which the rows
  // must not have. If empty, there are no masks.
  Key mask_key = "mask";

  // With priorities, the exponent of the importance weights, from 0 to 1. A
  // row's weight is (the lowest priority in the sample / its own)^beta.
  double beta = 1;
  // With priorities, the float32 leaf of the sample that has those weights,
  // which the rows must not have. If empty, there are no weights.
  Key weight_key = "priority_weight";
};

// A reader's position in the order of appending, for Read() and Wait().
struct ReplayCursor {
  // The id at which the next Read() starts.
  int64_t next_id = 0;
  // How many ids were overwritten before this reader reached them.
  int64_t missed = 0;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_REPLAY_OPTIONS_H_
