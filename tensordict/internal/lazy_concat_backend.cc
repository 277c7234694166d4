#include "tdict/tensordict/internal/lazy_concat_backend.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/internal/join.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"

namespace tdict::internal {

LazyConcatBackend::LazyConcatBackend(ConcatMembers::Pointer members,
                                     Shape joined, Window window)
    : Backend(Kind::kLazyConcat, window.shape()),
      members_(std::move(members)),
      joined_(std::move(joined)),
      window_(std::move(window)),
      axis_(window_.AxisOf(0)) {}

absl::StatusOr<TensorDict> LazyConcatBackend::Make(
    ConcatMembers::Pointer members) {
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, Make(std::move(members), Window()));
  const absl::Span<const TensorDict> held = Of(dict)->members().held();
  dict.backend().locked =
      !held.empty() && std::ranges::all_of(held, &TensorDict::is_locked);
  return dict;
}

absl::StatusOr<TensorDict> LazyConcatBackend::Make(
    ConcatMembers::Pointer members, const Window& window) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, members->Get(0));
  const Shape joined =
      WithSize(first.batch_size(), 0, members->start(members->count()));
  TDICT_RETURN_IF_ERROR(CountElements(joined).status());
  auto concat = std::make_shared<LazyConcatBackend>(std::move(members), joined,
                                                    window.Extended(joined));
  concat->names = ViewNames(first.backend().names, concat->window_);
  return TensorDict(std::move(concat));
}

absl::StatusOr<TensorDict> LazyConcatBackend::Derive(
    ConcatMembers::Derivation derive) const {
  TDICT_ASSIGN_OR_RETURN(ConcatMembers::Pointer derived,
                         members_->Map(std::move(derive)));
  return Make(std::move(derived), window_);
}

LazyConcatBackend::Run LazyConcatBackend::RunFrom(int64_t position) const {
  const auto [dim, size, step] = window_.axes[axis_];
  const int64_t row = window_.origin[0] + position * step;
  const int64_t member = members_->MemberAt(row);
  const int64_t rows_left = step > 0 ? members_->start(member + 1) - row
                                     : row - members_->start(member) + 1;
  const int64_t longest = step == 0 ? size : CeilDiv(rows_left, std::abs(step));
  return {member, position, std::min(longest, size - position)};
}

std::vector<LazyConcatBackend::Run> LazyConcatBackend::Runs() const {
  if (batch_size[axis_] == 0) return {Run{}};
  std::vector<Run> runs;
  for (int64_t position = 0; position < batch_size[axis_];
       position += runs.back().size)
    runs.push_back(RunFrom(position));
  return runs;
}

std::vector<LazyConcatBackend::Group> LazyConcatBackend::Groups(
    absl::Span<const int64_t> positions) const {
  if (positions.empty()) return {Group{}};
  std::vector<std::pair<int64_t, int64_t>> sorted;
  sorted.reserve(positions.size());
  for (const int64_t position : positions)
    sorted.emplace_back(position, sorted.size());
  std::ranges::sort(sorted);

  std::vector<Group> groups;
  for (const auto [position, place] : sorted) {
    if (groups.empty() ||
        position >= groups.back().run.position + groups.back().run.size)
      groups.push_back({.run = RunFrom(position)});
    groups.back().within.push_back(position - groups.back().run.position);
    groups.back().places.push_back(place);
  }
  return groups;
}

absl::StatusOr<TensorDict> LazyConcatBackend::ViewOfRun(const Run& run) const {
  Window window = window_;
  window.origin[0] +=
      run.position * window.axes[axis_].step - members_->start(run.member);
  if (run.size == 0) window.origin[0] = 0;
  window.axes[axis_].size = run.size;
  TDICT_ASSIGN_OR_RETURN(const TensorDict member, members_->Get(run.member));
  return Annotate(member.backend().View(window), "member ", run.member);
}

absl::StatusOr<std::vector<std::string>> LazyConcatBackend::Keys() const {
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, members_->Get(0));
  return first.backend().Keys();
}

absl::StatusOr<EntryInfo> LazyConcatBackend::Describe(
    std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, members_->Get(0));
  TDICT_ASSIGN_OR_RETURN(EntryInfo info, first.backend().Describe(name));
  if (info.kind != EntryKind::kOpaque)
    info.shape = Concat(batch_size, Dims(info.shape).subspan(joined_.size()));
  return info;
}

absl::StatusOr<Entry> LazyConcatBackend::Get(std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, Describe(name));
  if (info.kind == EntryKind::kDict) {
    TDICT_ASSIGN_OR_RETURN(TensorDict child,
                           Derive([key = Key(name)](const TensorDict& member) {
                             return member.GetDict(key);
                           }));
    child.backend().locked = locked;
    return child;
  }
  std::vector<Entry> parts;
  for (const Run& run : Runs()) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict view, ViewOfRun(run));
    TDICT_ASSIGN_OR_RETURN(
        Entry part, Annotate(view.backend().Get(name), "member ", run.member));
    // A view would keep its member mapped, and there may be more members than
    // the system has mappings.
    if (members_->held().empty()) {
      TDICT_ASSIGN_OR_RETURN(part, CloneEntry(part));
    }
    parts.push_back(std::move(part));
  }
  if (parts.size() == 1 && members_->held().empty())
    return ReadOnlyEntry(parts[0]);
  std::vector<const Entry*> pointers(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) pointers[i] = &parts[i];
  TDICT_ASSIGN_OR_RETURN(
      const Entry joined,
      Annotate(JoinEntries(pointers, Join::kCat, axis_), Quote(name)));
  return ReadOnlyEntry(joined);
}

absl::Status LazyConcatBackend::ChangeMembers(
    absl::FunctionRef<absl::Status(TensorDict, int64_t)> change) {
  if (members_->held().empty())
    return Precondition(
        "these members are opened on demand, and would forget a change of "
        "structure; make it in the function that opens them");
  if (!is_whole())
    return Precondition(
        "a view of a lazy concatenation cannot change its structure; use "
        "Materialize() first");
  for (int64_t i = 0; i < members_->count(); ++i)
    TDICT_RETURN_IF_ERROR(
        Annotate(change(members_->held()[i], i), "member ", i));
  return absl::OkStatus();
}

absl::Status LazyConcatBackend::Set(std::string_view name, Entry entry,
                                    Phase phase) {
  return ChangeMembers([&](const TensorDict& member, int64_t i) {
    TDICT_RETURN_IF_ERROR(CheckUnlocked(member));
    TDICT_ASSIGN_OR_RETURN(
        Entry part,
        ViewEntry(entry, Window::Narrow(batch_size, 0, members_->start(i),
                                        member.batch_size()[0])));
    return member.backend().Set(name, std::move(part), phase);
  });
}

absl::Status LazyConcatBackend::Erase(std::string_view name, Phase phase) {
  return ChangeMembers([&](const TensorDict& member, int64_t) {
    TDICT_RETURN_IF_ERROR(CheckUnlocked(member));
    return member.Contains(name) ? member.backend().Erase(name, phase)
                                 : absl::OkStatus();
  });
}

absl::Status LazyConcatBackend::Rename(std::string_view from,
                                       std::string_view to, Phase phase) {
  return ChangeMembers([&](const TensorDict& member, int64_t) {
    TDICT_RETURN_IF_ERROR(CheckUnlocked(member));
    if (phase == Phase::kCheck && member.Contains(to))
      return AlreadyExists("the key ", Quote(to), " is taken");
    return member.Contains(from) ? member.backend().Rename(from, to, phase)
                                 : absl::OkStatus();
  });
}

absl::Status LazyConcatBackend::SetBatch(const Shape& new_batch_size,
                                         const DimNames& new_names,
                                         Phase phase) {
  TDICT_RETURN_IF_ERROR(Backend::SetBatch(new_batch_size, new_names, phase));
  return ChangeMembers([&](TensorDict member, int64_t) {
    return phase == Phase::kCheck
               ? member.backend().SetBatch(member.batch_size(), new_names,
                                           phase)
               : member.SetNames(new_names.empty() ? DimNames(batch_size.size())
                                                   : new_names);
  });
}

void LazyConcatBackend::SetLocked(bool now_locked) {
  locked = now_locked;
  if (!is_whole()) return;
  for (const TensorDict& member : members_->held())
    member.backend().SetLocked(now_locked);
}

absl::StatusOr<TensorDict> LazyConcatBackend::View(const Window& window) const {
  Window both = window_.Then(window);
  if (both.AxisOf(0) >= 0) {
    auto view =
        std::make_shared<LazyConcatBackend>(members_, joined_, std::move(both));
    view->names = ViewNames(names, window);
    view->locked = locked;
    return TensorDict(std::move(view));
  }
  const int64_t at = members_->MemberAt(both.origin[0]);
  both.origin[0] -= members_->start(at);
  TDICT_ASSIGN_OR_RETURN(const TensorDict member, members_->Get(at));
  TDICT_ASSIGN_OR_RETURN(TensorDict view, member.backend().View(both));
  if (locked) view.Lock();
  return view;
}

absl::StatusOr<TensorDict> LazyConcatBackend::Isolate(
    std::string_view name) const {
  return Derive([name = std::string(name)](const TensorDict& member) {
    return member.backend().Isolate(name);
  });
}

absl::StatusOr<TensorDict> LazyConcatBackend::Filtered(
    const KeyFilter& filter) const {
  // The filter does not outlive this call, so its effect is kept as keys.
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, members_->Get(0));
  TDICT_ASSIGN_OR_RETURN(const TensorDict kept,
                         first.backend().Filtered(filter));
  TDICT_ASSIGN_OR_RETURN(std::vector<Key> dropped,
                         first.Keys({.nested = true}));
  std::erase_if(dropped, [&](const Key& key) { return kept.Contains(key); });
  return Derive(
      [dropped](const TensorDict& member) { return member.Exclude(dropped); });
}

absl::StatusOr<TensorDict> LazyConcatBackend::Gather(const Rows& rows) const {
  std::vector<TensorDict> parts;
  const auto add = [&](const Run& run, const Rows& chosen) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict view, ViewOfRun(run));
    TDICT_ASSIGN_OR_RETURN(
        TensorDict part,
        Annotate(view.backend().Gather(chosen), "member ", run.member));
    parts.push_back(std::move(part));
    return absl::OkStatus();
  };
  if (rows.dim() != axis_) {
    for (const Run& run : Runs()) TDICT_RETURN_IF_ERROR(add(run, rows));
    return Cat(parts, axis_);
  }
  // Each member is visited once, and the order is restored afterwards.
  std::vector<int64_t> order(rows.size());
  int64_t gathered = 0;
  for (const Group& group : Groups(rows.positions())) {
    TDICT_RETURN_IF_ERROR(add(group.run, Rows(axis_, group.within)));
    for (const int64_t place : group.places) order[place] = gathered++;
  }
  TDICT_ASSIGN_OR_RETURN(TensorDict sorted,
                         parts.size() == 1 ? parts[0] : Cat(parts, axis_));
  if (std::ranges::is_sorted(order)) return sorted;
  return sorted.backend().Gather(Rows(axis_, order));
}

absl::Status LazyConcatBackend::Write(const Rows* rows,
                                      const TensorDict& source,
                                      Phase phase) const {
  if (window_.Repeats())
    return Precondition("cannot write to a view that repeats elements");
  const bool picks_members = rows != nullptr && rows->dim() == axis_;
  std::vector<Group> groups =
      picks_members ? Groups(rows->positions()) : std::vector<Group>();
  if (!picks_members) {
    for (const Run& run : Runs()) groups.push_back({.run = run});
  }

  // The source may be a view of these members, which are written one by one.
  bool aliased = false;
  for (size_t i = 0;
       phase == Phase::kCommit && !aliased && i + 1 < groups.size(); ++i) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict member,
                           members_->Get(groups[i].run.member));
    aliased = MayAlias(member, source);
  }
  TDICT_ASSIGN_OR_RETURN(const TensorDict from,
                         aliased ? source.Clone() : source);
  for (const auto& [run, within, places] : groups) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict view, ViewOfRun(run));
    TDICT_ASSIGN_OR_RETURN(
        const TensorDict part,
        picks_members ? from.backend().Gather(Rows(axis_, places))
                      : from.backend().View(Window::Narrow(
                            from.batch_size(), axis_, run.position, run.size)));
    const Rows chosen(axis_, within);
    TDICT_RETURN_IF_ERROR(Annotate(
        view.backend().Write(picks_members ? &chosen : rows, part, phase),
        "member ", run.member));
  }
  return absl::OkStatus();
}

absl::Status LazyConcatBackend::Flush() const { return members_->Flush(); }

void LazyConcatBackend::ForEachHeld(
    absl::FunctionRef<void(const TensorDict&, int)> visit) const {
  for (const TensorDict& member : members_->held()) visit(member, 1);
}

}  // namespace tdict::internal
