// What a TensorDict is a handle to. TensorDict resolves nested keys, indices
// and broadcasting, and checks locks and batch sizes. A backend sees one level.

#ifndef TDICT_TENSORDICT_INTERNAL_BACKEND_H_
#define TDICT_TENSORDICT_INTERNAL_BACKEND_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Every write runs twice: first to refuse whatever can be foreseen, and then,
// if nothing anywhere in the dict refused, to change the data.
enum class Phase : uint8_t { kCheck, kCommit };

class MemoryBackend;

class Backend {
 public:
  enum class Kind : uint8_t { kMemory, kLazyStack, kLazyConcat, kHdf5, kOther };

  Backend(Kind its_kind, Shape its_batch_size)
      : kind(its_kind), batch_size(std::move(its_batch_size)) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual absl::StatusOr<std::vector<std::string>> Keys() const = 0;

  // These two return NotFound for an absent name, and for nothing else.
  virtual absl::StatusOr<EntryInfo> Describe(std::string_view name) const = 0;
  virtual absl::StatusOr<Entry> Get(std::string_view name) const = 0;

  // The entry fits the batch size. A uniform NonTensor has a shape that starts
  // with it.
  virtual absl::Status Set(std::string_view name, Entry entry, Phase phase) = 0;
  // `name` exists.
  virtual absl::Status Erase(std::string_view name, Phase phase) = 0;
  // `from` exists and `to` does not.
  virtual absl::Status Rename(std::string_view from, std::string_view to,
                              Phase phase) = 0;

  // For this level only. The entries are known to fit. `new_names` is empty or
  // has the rank.
  virtual absl::Status SetBatch(const Shape& new_batch_size,
                                const DimNames& new_names, Phase phase);

  // Also for every child.
  virtual void SetLocked(bool now_locked) = 0;

  // `window` is over leading batch dimensions. The result inherits the lock,
  // and ViewNames(names, window).
  virtual absl::StatusOr<TensorDict> View(const Window& window) const = 0;

  // A view that has only the dense leaf `name`, and has its whole shape as
  // batch size.
  virtual absl::StatusOr<TensorDict> Isolate(std::string_view name) const = 0;

  // A new structure over the same data, with the entries that `filter` keeps.
  virtual absl::StatusOr<TensorDict> Filtered(
      const class KeyFilter& filter) const = 0;

  // A writable copy in memory.
  virtual absl::StatusOr<TensorDict> Gather(const Rows& rows) const = 0;

  // `out` has been checked against Describe(). By default, copies from
  // Gather().
  virtual absl::Status GatherInto(const Rows& rows, MemoryBackend& out) const;

  // Writes every entry of `source`, to all of this dict or to `rows` of it. The
  // batch size of `source` is that of the selection.
  virtual absl::Status Write(const Rows* rows, const TensorDict& source,
                             Phase phase) const = 0;

  virtual absl::Status Flush() const = 0;

  // The dicts that this one keeps alive, for the check against cycles.
  virtual void ForEachHeld(
      absl::FunctionRef<void(const TensorDict&, int levels_down)> /*visit*/)
      const {}

  const Kind kind;
  Shape batch_size;
  DimNames names;  // Empty if no dimension is named.
  bool locked = false;
  // How far below a root this dict was last put, so that no chain grows past
  // kMaxDepth.
  std::atomic<int> depth = 0;
  // A dict does not know who holds it, but they index it by their own batch
  // size. So once it has been a child its batch size can only be lengthened,
  // and while it is a member of a lazy dict it is fixed.
  std::atomic<bool> was_child = false;
  std::atomic<int64_t> memberships = 0;
};

// The keys of a Select or Exclude, as a tree.
class KeyFilter {
 public:
  enum class Mode : uint8_t { kSelect, kExclude };

  KeyFilter(Mode mode, absl::Span<const Key> keys);

  // Null if the entry is dropped, and otherwise the filter to apply within it.
  // Only a child has anything within.
  const KeyFilter* Find(std::string_view name) const;

 private:
  Mode mode_;
  bool whole_ = false;  // A key ends here.
  std::map<std::string, std::unique_ptr<KeyFilter>, std::less<>> children_;
};

// The names of the dimensions of a view.
DimNames ViewNames(const DimNames& names, const Window& window);

absl::Status NoSuchKey(std::string_view name);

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

// The operations on an entry that is at hand. Each descends into a dict.
absl::StatusOr<Entry> ViewEntry(const Entry& entry, const Window& window);
absl::StatusOr<Entry> GatherEntry(const Entry& entry, const Rows& rows);
absl::StatusOr<Entry> CloneEntry(const Entry& entry);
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

#endif  // TDICT_TENSORDICT_INTERNAL_BACKEND_H_
