#ifndef TDICT_TENSORDICT_INTERNAL_BACKENDS_LAZY_CONCAT_BACKEND_H_
#define TDICT_TENSORDICT_INTERNAL_BACKENDS_LAZY_CONCAT_BACKEND_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/prefetch.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/backends/concat_members.h"
#include "tdict/tensordict/internal/backends/shares.h"
#include "tdict/tensordict/internal/key_filter.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// A window on members that are joined along their first dimension. The window
// always walks along that dimension: a view that does not is one of a member.
//
// The members' batch sizes are pinned, but their owners can still bind other
// leaves in them. So whatever is read from a member is checked against member
// 0.
class LazyConcatBackend final : public Backend {
 public:
  static const Capabilities kCapabilities;

  // All of the members. ConcatStarts() will give `starts`, or by default the
  // first row of each member.
  static absl::StatusOr<TensorDict> Make(ConcatMembers::Pointer members,
                                         std::vector<int64_t> starts = {});

  // Null for another kind of backend.
  static const LazyConcatBackend* Of(const TensorDict& dict) {
    return Downcast<LazyConcatBackend>(dict);
  }

  // What a concatenation and its views have in common.
  struct Joined {
    ConcatMembers::Pointer members;
    Shape batch_size;
    // As given to Make().
    std::shared_ptr<const std::vector<int64_t>> starts;
  };

  // `window` is stated for all of `joined.batch_size`.
  LazyConcatBackend(Joined joined, Window window, DimNames names, bool locked);

  std::vector<int64_t> Starts() const;
  const ConcatMembers& members() const { return *joined_.members; }
  bool is_whole() const { return window_.IsWhole(joined_.batch_size); }

  absl::StatusOr<Attributes> GetAttributes(Owner owner) const override;
  absl::StatusOr<AttributeTable> AllAttributes() const override;
  absl::StatusOr<std::vector<std::string>> Keys() const override;
  absl::StatusOr<EntryInfo> Describe(std::string_view name) const override;
  absl::StatusOr<Entry> Get(std::string_view name) const override;
  absl::Status Set(std::string_view name, Entry entry, Phase phase) override;
  absl::Status Erase(std::string_view name, Phase phase) override;
  absl::Status Rename(std::string_view from, std::string_view to,
                      Phase phase) override;
  absl::Status ChangeMembers(
      absl::FunctionRef<absl::Status(const TensorDict&, int64_t)> change)
      override;
  absl::StatusOr<TensorDict> View(const Window& window) const override;
  absl::StatusOr<TensorDict> Isolate(std::string_view name) const override;
  absl::StatusOr<TensorDict> Filtered(const KeyFilter& filter) const override;
  absl::StatusOr<TensorDict> Gather(const Rows& rows) const override;
  absl::Status GatherInto(const Rows& rows, MemoryBackend& out) const override;
  void ListPages(const Rows& rows, PageList& pages) const override;
  absl::Status Write(const Rows* rows, const TensorDict& source,
                     Phase phase) const override;
  absl::Status Flush() const override;
  absl::StatusOr<std::optional<TensorDict>> Exemplar() const override;
  absl::Status CheckMembers() const override;
  std::vector<int64_t> FileStarts() const override;
  void ForEachHeld(
      absl::FunctionRef<void(const TensorDict&)> visit) const override;

 private:
  // Consecutive positions along the joined axis that lie in one member.
  struct Run {
    int64_t member;
    int64_t position;
    int64_t size;
  };
  // Chosen positions that lie in one member.
  struct Group {
    Run run;
    std::vector<int64_t> within;  // Each relative to the run.
    std::vector<int64_t> places;  // Where each stands among all the chosen.
  };

  absl::Status OnChangeShape(const Shape& new_batch_size,
                             const DimNames& new_names, Phase phase) override;
  void OnSetLocked(bool locked) override;
  absl::StatusOr<Boundaries> StoredBoundaries() const override;

  // Works out `joined.batch_size`.
  static absl::StatusOr<TensorDict> Make(Joined joined, const Window& window);
  absl::StatusOr<TensorDict> Derive(ConcatMembers::Derivation derive) const;

  // The longest run that starts at `position`.
  Run RunFrom(int64_t position) const;
  // They cover the axis. If it is empty there is one, of no rows.
  std::vector<Run> Runs() const;
  std::vector<Group> Groups(absl::Span<const int64_t> positions) const;
  // Appends what `group` chooses. A member that is a concatenation of held
  // members gives a share for each of those.
  absl::Status AddShares(Group group, std::vector<Share>& shares) const;
  absl::StatusOr<std::vector<Share>> SharesOf(
      absl::Span<const Group> groups) const;
  void ListGroups(absl::Span<const Group> groups, PageList& pages) const;
  // Copies each of `rows`, which are along the joined axis, straight to its
  // place in `out`. Returns false if that cannot be done; unless `is_new`,
  // `out` is then unchanged.
  absl::StatusOr<bool> Place(const Rows& rows, MemoryBackend& out,
                             bool is_new) const;
  // Asks for the cold pages of members that are opened on demand, which
  // ListPages() leaves out. `groups` hold some of `rows`.
  void RequestOpened(const Rows& rows, absl::Span<const Group> groups) const;
  // Gathers from each member, and joins the results.
  absl::StatusOr<TensorDict> GatherAndJoin(const Rows& rows) const;
  // A member, which is refused if windows on the whole do not fit it.
  absl::StatusOr<TensorDict> Member(int64_t position) const;
  absl::StatusOr<TensorDict> ViewOfRun(const Run& run) const;
  absl::Status CheckMember(int64_t position) const;
  absl::Status CheckChangeable() const;

  Joined joined_;
  Window window_;
  int axis_;
  Prefetcher opened_prefetcher_;
};

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_BACKENDS_LAZY_CONCAT_BACKEND_H_
