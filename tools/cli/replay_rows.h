#ifndef TDICT_TOOLS_CLI_REPLAY_ROWS_H_
#define TDICT_TOOLS_CLI_REPLAY_ROWS_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::cli {

// Whether `path` is the directory of a replay buffer.
bool IsReplayBuffer(const std::filesystem::path& path);

// The rows that have been written to it, oldest first. A large buffer is read
// in parts, and it is then an error if a writer overwrites rows before their
// turn.
absl::StatusOr<TensorDict> OpenWrittenRows(const std::filesystem::path& path);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_REPLAY_ROWS_H_
