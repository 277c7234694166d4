#ifndef TDICT_TENSORDICT_INTERNAL_LAZY_CONCAT_BACKEND_H_
#define TDICT_TENSORDICT_INTERNAL_LAZY_CONCAT_BACKEND_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/concat_members.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// A window on members that are joined along their first dimension. The window
// always walks along that dimension: a view that does not is one of a member.
class LazyConcatBackend final : public Backend {
 public:
  // All of the members.
  static absl::StatusOr<TensorDict> Make(ConcatMembers::Pointer members);

  // Null for another kind of backend.
  static const LazyConcatBackend* Of(const TensorDict& dict) {
    return dict.backend().kind == Kind::kLazyConcat
               ? static_cast<const LazyConcatBackend*>(&dict.backend())
               : nullptr;
  }

  // `window` is stated for all of `joined`, the batch size of the joined
  // members.
  LazyConcatBackend(ConcatMembers::Pointer members, Shape joined,
                    Window window);

  const ConcatMembers& members() const { return *members_; }
  bool is_whole() const { return window_.IsWhole(joined_); }

  absl::StatusOr<std::vector<std::string>> Keys() const override;
  absl::StatusOr<EntryInfo> Describe(std::string_view name) const override;
  absl::StatusOr<Entry> Get(std::string_view name) const override;
  absl::Status Set(std::string_view name, Entry entry, Phase phase) override;
  absl::Status Erase(std::string_view name, Phase phase) override;
  absl::Status Rename(std::string_view from, std::string_view to,
                      Phase phase) override;
  absl::Status SetBatch(const Shape& new_batch_size, const DimNames& new_names,
                        Phase phase) override;
  void SetLocked(bool now_locked) override;
  absl::StatusOr<TensorDict> View(const Window& window) const override;
  absl::StatusOr<TensorDict> Isolate(std::string_view name) const override;
  absl::StatusOr<TensorDict> Filtered(const KeyFilter& filter) const override;
  absl::StatusOr<TensorDict> Gather(const Rows& rows) const override;
  absl::Status Write(const Rows* rows, const TensorDict& source,
                     Phase phase) const override;
  absl::Status Flush() const override;
  void ForEachHeld(
      absl::FunctionRef<void(const TensorDict&, int)> visit) const override;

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

  static absl::StatusOr<TensorDict> Make(ConcatMembers::Pointer members,
                                         const Window& window);
  absl::StatusOr<TensorDict> Derive(ConcatMembers::Derivation derive) const;

  // The longest run that starts at `position`.
  Run RunFrom(int64_t position) const;
  // They cover the axis. If it is empty there is one, of no rows.
  std::vector<Run> Runs() const;
  std::vector<Group> Groups(absl::Span<const int64_t> positions) const;
  absl::StatusOr<TensorDict> ViewOfRun(const Run& run) const;
  absl::Status ChangeMembers(
      absl::FunctionRef<absl::Status(TensorDict, int64_t)> change);

  ConcatMembers::Pointer members_;
  Shape joined_;
  Window window_;
  int axis_;
};

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_LAZY_CONCAT_BACKEND_H_
