// Creates and opens the memory of a replay buffer.

#ifndef TDICT_PARALLEL_INTERNAL_REPLAY_RING_H_
#define TDICT_PARALLEL_INTERNAL_REPLAY_RING_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/internal/replay/replay_control.h"
#include "tdict/parallel/internal/replay/row_layout.h"
#include "tdict/parallel/replay_options.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// The rows and the control data of a buffer, checked against each other.
struct Ring {
  // Creates an empty buffer, or if `source` is set a copy of that one, which
  // must then have the same rows and options. Goes by the options' path,
  // if_exists, when_full and prioritized. If `opened` is set, opens the result
  // there for writing.
  static absl::Status Create(int64_t capacity, const TensorDict& example,
                             const ReplayBufferOptions& options,
                             const Ring* source, std::optional<Ring>* opened);
  static absl::StatusOr<Ring> Open(const std::filesystem::path& path,
                                   Access access);
  static absl::StatusOr<Ring> Attach(const TensorDict& handle, Access access);

  // Refuses a buffer that Create() would not have made from these arguments.
  absl::Status CheckMatches(int64_t capacity, const TensorDict& example,
                            const ReplayBufferOptions& wanted) const;

  // The options that it was created with, as far as they are stored.
  ReplayBufferOptions options() const;
  // A row of zeros, which takes no memory.
  absl::StatusOr<TensorDict> Example() const;

  // Maps all its pages, and keeps them in memory.
  absl::Status KeepResident() const;

  TensorDict handle;
  RowLayout layout;
  std::unique_ptr<ReplayControl> control;
  bool writable;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_REPLAY_RING_H_
