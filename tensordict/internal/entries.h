// Operations on one entry of any kind. Each descends into a dict.

#ifndef TDICT_TENSORDICT_INTERNAL_ENTRIES_H_
#define TDICT_TENSORDICT_INTERNAL_ENTRIES_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// "a tensor", "a dict" and so on.
std::string_view KindName(EntryKind kind);

// `dict` broadcast to `batch_size`. Leading dimensions of size 1 may be
// dropped.
absl::StatusOr<TensorDict> BroadcastDict(const TensorDict& dict,
                                         Dims batch_size);

// Checks `entry` as the source of a write to a child of `batch_size`, or to
// `rows` of it, whose parent has `parent_rank` dimensions. Returns it with the
// batch size of the selection.
absl::StatusOr<TensorDict> ChildSource(const Entry& entry, Dims batch_size,
                                       const Rows* rows, size_t parent_rank);

// The view of `entry` that `window` shows.
absl::StatusOr<Entry> ViewEntry(const Entry& entry, const Window& window);

// A writable copy of `rows` of `entry`.
absl::StatusOr<Entry> GatherEntry(const Entry& entry, const Rows& rows);

// A writable copy of `entry`.
absl::StatusOr<Entry> CloneEntry(const Entry& entry);

// Writes `source` to all of `to`, or to its `rows`. The dict that holds `to`
// has `parent_rank` batch dimensions.
absl::Status WriteEntry(const Entry& to, const Rows* rows, const Entry& source,
                        size_t parent_rank, Phase phase);

// A leaf through which nothing can be written. A dict is returned as it is.
Entry ReadOnlyEntry(const Entry& entry);

// Refuses an entry that does not start with `batch_size`.
absl::Status CheckFits(const Entry& entry, Dims batch_size);

// Calls `visit` with each name and its entry, in order.
absl::Status ForEachEntry(
    const TensorDict& dict,
    absl::FunctionRef<absl::Status(const std::string&, const Entry&)> visit);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_ENTRIES_H_
