#include "tdict/tools/cli/replay_rows.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/serialization/consolidated.h"
#include "tdict/serialization/internal/directory/tree_contents.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/lazy_concat.h"

namespace tdict::cli {

bool IsReplayBuffer(const std::filesystem::path& path) {
  return internal::Stat(path / internal::kReplayControlFile).ok();
}

absl::StatusOr<TensorDict> OpenWrittenRows(const std::filesystem::path& path) {
  constexpr int64_t kPartBytes = int64_t{64} << 20;
  TDICT_ASSIGN_OR_RETURN(const ReplayBuffer buffer, ReplayBuffer::Open(path));
  TDICT_ASSIGN_OR_RETURN(const int64_t bytes,
                         ConsolidatedSize(buffer.handle()));
  const int64_t part_rows =
      std::max<int64_t>(kPartBytes / (bytes / buffer.capacity()), 1);
  const int64_t end = buffer.next_id();
  ReplayCursor cursor;
  std::vector<int64_t> first_ids;
  LazyConcatOptions options{.max_open = 4};
  do {
    TDICT_ASSIGN_OR_RETURN(const ReplayBatch part,
                           buffer.Read(cursor, part_rows));
    if (first_ids.empty() && (part.ids.empty() || cursor.next_id >= end))
      return part.rows;
    if (part.ids.empty()) break;
    first_ids.push_back(part.ids[0]);
    options.lengths.push_back(std::ssize(part.ids));
  } while (cursor.next_id < end);
  TDICT_ASSIGN_OR_RETURN(
      TensorDict rows,
      LazyConcat(
          std::ssize(first_ids),
          [=](int64_t i) -> absl::StatusOr<TensorDict> {
            ReplayCursor at{.next_id = first_ids[i]};
            TDICT_ASSIGN_OR_RETURN(const ReplayBatch part,
                                   buffer.Read(at, options.lengths[i]));
            if (at.missed == 0) return part.rows;
            return absl::AbortedError(absl::StrCat(
                internal::Printable(path.native()),
                " was overwritten while it was being read; stop its "
                "writers first"));
          },
          options));
  // The parts are not episodes.
  TDICT_RETURN_IF_ERROR(rows.SetEpisodeStarts({}));
  return rows;
}

}  // namespace tdict::cli
