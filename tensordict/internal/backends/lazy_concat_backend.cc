#include "tdict/tensordict/internal/backends/lazy_concat_backend.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/join.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/key_filter.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"

namespace tdict::internal {
namespace {

// An error about a member that was like the others when it was joined.
absl::Status Changed(const absl::Status& difference, int64_t member) {
  if (!absl::IsInvalidArgument(difference) && !absl::IsNotFound(difference))
    return difference;
  return Precondition("member ", member, " has changed since it was joined: ",
                      difference.message());
}

}  // namespace

const Capabilities LazyConcatBackend::kCapabilities = {.joins_members = true};

LazyConcatBackend::LazyConcatBackend(Joined joined, Window window,
                                     DimNames names, bool locked)
    : Backend(kCapabilities, window.shape(), std::move(names), locked),
      joined_(std::move(joined)),
      window_(std::move(window)),
      axis_(window_.AxisOf(0)) {}

absl::StatusOr<TensorDict> LazyConcatBackend::Make(
    ConcatMembers::Pointer members, std::vector<int64_t> starts) {
  Joined joined{.members = std::move(members)};
  if (!starts.empty())
    joined.starts = std::make_shared<std::vector<int64_t>>(std::move(starts));
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, Make(std::move(joined), Window()));
  const absl::Span<const TensorDict> held = Of(dict)->members().held();
  dict.backend().SetOwnLock(!held.empty() &&
                            std::ranges::all_of(held, &TensorDict::is_locked));
  return dict;
}

absl::StatusOr<TensorDict> LazyConcatBackend::Make(Joined joined,
                                                   const Window& window) {
  const ConcatMembers& members = *joined.members;
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, members.Get(0));
  joined.batch_size =
      WithSize(first.batch_size(), 0, members.start(members.count()));
  TDICT_RETURN_IF_ERROR(CountElements(joined.batch_size).status());
  const Window whole = window.Extended(joined.batch_size);
  return TensorDict(std::make_shared<LazyConcatBackend>(
      std::move(joined), whole, ViewNames(first.backend().names(), whole),
      /*locked=*/false));
}

absl::StatusOr<TensorDict> LazyConcatBackend::Derive(
    ConcatMembers::Derivation derive) const {
  TDICT_ASSIGN_OR_RETURN(ConcatMembers::Pointer derived,
                         members().Map(std::move(derive)));
  TDICT_ASSIGN_OR_RETURN(
      TensorDict dict,
      Make({.members = std::move(derived), .starts = joined_.starts}, window_));
  PassOn(Window(), dict.backend());
  return dict;
}

std::vector<int64_t> LazyConcatBackend::Starts() const {
  if (joined_.starts != nullptr) return *joined_.starts;
  std::vector<int64_t> starts(members().count());
  for (int64_t i = 0; i < std::ssize(starts); ++i)
    starts[i] = members().start(i);
  return starts;
}

absl::StatusOr<TensorDict> LazyConcatBackend::Member(int64_t position) const {
  TDICT_ASSIGN_OR_RETURN(TensorDict member, members().Get(position));
  const Shape expected =
      WithSize(joined_.batch_size, 0,
               members().start(position + 1) - members().start(position));
  if (member.batch_size() == expected) return member;
  return Precondition("member ", position, " has changed since it was joined: ",
                      "an entry has shape ", ShapeToString(member.batch_size()),
                      " where the concatenation needs ",
                      ShapeToString(expected));
}

LazyConcatBackend::Run LazyConcatBackend::RunFrom(int64_t position) const {
  const auto [dim, size, step] = window_.axes[axis_];
  const int64_t row = window_.origin[0] + position * step;
  const int64_t member = members().MemberAt(row);
  const int64_t rows_left = step > 0 ? members().start(member + 1) - row
                                     : row - members().start(member) + 1;
  const int64_t longest = step == 0 ? size : CeilDiv(rows_left, std::abs(step));
  return {member, position, std::min(longest, size - position)};
}

std::vector<LazyConcatBackend::Run> LazyConcatBackend::Runs() const {
  if (batch_size()[axis_] == 0) return {Run{}};
  std::vector<Run> runs;
  for (int64_t position = 0; position < batch_size()[axis_];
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
  for (const auto& [position, place] : sorted) {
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
      run.position * window.axes[axis_].step - members().start(run.member);
  if (run.size == 0) window.origin[0] = 0;
  window.axes[axis_].size = run.size;
  TDICT_ASSIGN_OR_RETURN(const TensorDict member, Member(run.member));
  return Annotate(member.backend().View(window), "member ", run.member);
}

absl::StatusOr<Attributes> LazyConcatBackend::GetAttributes(Owner owner) const {
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, members().Get(0));
  return first.backend().GetAttributes(owner);
}

absl::StatusOr<AttributeTable> LazyConcatBackend::AllAttributes() const {
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, members().Get(0));
  return first.backend().AllAttributes();
}

absl::StatusOr<Boundaries> LazyConcatBackend::StoredBoundaries() const {
  TDICT_ASSIGN_OR_RETURN(const Boundaries all, members().GetBoundaries());
  return all.View(window_);
}

absl::StatusOr<std::vector<std::string>> LazyConcatBackend::Keys() const {
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, members().Get(0));
  return first.backend().Keys();
}

absl::StatusOr<EntryInfo> LazyConcatBackend::Describe(
    std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, members().Get(0));
  TDICT_ASSIGN_OR_RETURN(EntryInfo info, first.backend().Describe(name));
  if (info.kind != EntryKind::kOpaque)
    info.shape = Concat(batch_size(),
                        Dims(info.shape).subspan(joined_.batch_size.size()));
  return info;
}

absl::StatusOr<Entry> LazyConcatBackend::Get(std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, Describe(name));
  if (info.kind == EntryKind::kDict) {
    TDICT_ASSIGN_OR_RETURN(TensorDict child,
                           Derive([key = Key(name)](const TensorDict& member) {
                             return member.GetDict(key);
                           }));
    child.backend().SetOwnLock(is_locked());
    return child;
  }
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, members().Get(0));
  TDICT_ASSIGN_OR_RETURN(const EntryInfo model, first.backend().Describe(name));
  std::vector<Entry> parts;
  for (const Run& run : Runs()) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict member, Member(run.member));
    const absl::StatusOr<EntryInfo> own = member.backend().Describe(name);
    TDICT_RETURN_IF_ERROR(Changed(
        own.ok() ? CheckAlike(name, *own, model) : own.status(), run.member));
    TDICT_ASSIGN_OR_RETURN(const TensorDict view, ViewOfRun(run));
    TDICT_ASSIGN_OR_RETURN(
        Entry part, Annotate(view.backend().Get(name), "member ", run.member));
    // A view would keep its member mapped, and there may be more members than
    // the system has mappings.
    if (members().held().empty()) {
      TDICT_ASSIGN_OR_RETURN(part, CloneEntry(part));
    }
    parts.push_back(std::move(part));
  }
  if (parts.size() == 1 && members().held().empty())
    return ReadOnlyEntry(parts[0]);
  std::vector<const Entry*> pointers(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) pointers[i] = &parts[i];
  TDICT_ASSIGN_OR_RETURN(
      const Entry joined,
      Annotate(JoinEntries(pointers, Join::kCat, axis_), Quote(name)));
  return ReadOnlyEntry(joined);
}

absl::Status LazyConcatBackend::CheckChangeable() const {
  if (members().held().empty())
    return Precondition(
        "these members are opened on demand, and would forget a change of "
        "structure; change the files, or use Materialize() first");
  if (!is_whole())
    return Precondition(
        "a view of a lazy concatenation cannot change its structure; use "
        "Materialize() first");
  return absl::OkStatus();
}

absl::Status LazyConcatBackend::ChangeMembers(
    absl::FunctionRef<absl::Status(const TensorDict&, int64_t)> change) {
  TDICT_RETURN_IF_ERROR(CheckChangeable());
  for (int64_t i = 0; i < members().count(); ++i) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict member, Member(i));
    TDICT_RETURN_IF_ERROR(Annotate(change(member, i), "member ", i));
  }
  return absl::OkStatus();
}

absl::Status LazyConcatBackend::Set(std::string_view name, Entry entry,
                                    Phase phase) {
  return ChangeMembers([&](const TensorDict& member, int64_t i) {
    TDICT_RETURN_IF_ERROR(CheckUnlocked(member));
    TDICT_ASSIGN_OR_RETURN(
        Entry part,
        ViewEntry(entry, Window::Narrow(batch_size(), 0, members().start(i),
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

absl::Status LazyConcatBackend::OnChangeShape(const Shape& new_batch_size,
                                              const DimNames& new_names,
                                              Phase phase) {
  TDICT_RETURN_IF_ERROR(
      Backend::OnChangeShape(new_batch_size, new_names, phase));
  return ChangeMembers([&](TensorDict member, int64_t) {
    return phase == Phase::kCheck
               ? member.backend().ChangeShape(member.batch_size(), new_names,
                                              phase)
               : member.SetNames(new_names.empty()
                                     ? DimNames(batch_size().size())
                                     : new_names);
  });
}

void LazyConcatBackend::OnSetLocked(bool locked) {
  if (is_whole()) Backend::OnSetLocked(locked);
}

absl::StatusOr<TensorDict> LazyConcatBackend::View(const Window& window) const {
  Window both = window_.Then(window);
  if (both.AxisOf(0) >= 0) {
    auto view = std::make_shared<LazyConcatBackend>(
        joined_, std::move(both), ViewNames(names(), window), is_locked());
    PassOn(window, *view);
    return TensorDict(std::move(view));
  }
  const int64_t at = members().MemberAt(both.origin[0]);
  both.origin[0] -= members().start(at);
  TDICT_ASSIGN_OR_RETURN(const TensorDict member, Member(at));
  TDICT_ASSIGN_OR_RETURN(TensorDict view, member.backend().View(both));
  if (is_locked()) view.Lock();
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
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, members().Get(0));
  TDICT_ASSIGN_OR_RETURN(const TensorDict kept,
                         first.backend().Filtered(filter));
  TDICT_ASSIGN_OR_RETURN(std::vector<Key> dropped,
                         first.Keys({.nested = true}));
  std::erase_if(dropped, [&](const Key& key) { return kept.Contains(key); });
  return Derive(
      [dropped](const TensorDict& member) { return member.Exclude(dropped); });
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
                           members().Get(groups[i].run.member));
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

absl::Status LazyConcatBackend::Flush() const { return members().Flush(); }

absl::StatusOr<std::optional<TensorDict>> LazyConcatBackend::Exemplar() const {
  // A view that adds, drops or moves dimensions is not like a member.
  if (is_whole()) return members().Get(0);
  if (axis_ != 0) return std::nullopt;
  return ViewOfRun(Run{});
}

absl::Status LazyConcatBackend::CheckMember(int64_t position) const {
  // A member that is opened on demand is checked then.
  const absl::Span<const TensorDict> held = members().held();
  if (held.empty() || position == 0) return absl::OkStatus();
  return Changed(CheckAlike(held[position], held[0]), position);
}

absl::Status LazyConcatBackend::CheckMembers() const {
  if (members().held().empty()) return absl::OkStatus();
  for (const Run& run : Runs()) {
    TDICT_RETURN_IF_ERROR(CheckMember(run.member));
    TDICT_RETURN_IF_ERROR(
        members().held()[run.member].backend().CheckMembers());
  }
  return absl::OkStatus();
}

std::vector<int64_t> LazyConcatBackend::FileStarts() const {
  std::vector<int64_t> starts;
  if (axis_ != 0 || !members().held().empty()) return starts;
  for (const Run& run : Runs()) {
    if (run.position > 0) starts.push_back(run.position);
  }
  return starts;
}

void LazyConcatBackend::ForEachHeld(
    absl::FunctionRef<void(const TensorDict&)> visit) const {
  for (const TensorDict& member : members().held()) visit(member);
}

}  // namespace tdict::internal
