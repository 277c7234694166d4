#include "tdict/tensordict/internal/lazy_stack_backend.h"

#include <algorithm>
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
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/overlap.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/key_filter.h"
#include "tdict/tensordict/internal/memory_backend.h"

namespace tdict::internal {
namespace {

Shape Inserted(Shape shape, int dim, int64_t size) {
  shape.insert(shape.begin() + dim, size);
  return shape;
}

DimNames Renamed(DimNames names, int dim, std::optional<std::string> name) {
  names[dim] = std::move(name);
  return names;
}

DimNames StackNames(const TensorDict& member, int dim,
                    std::optional<std::string> name) {
  if (!name && member.backend().names().empty()) return {};
  DimNames names = member.names();
  names.insert(names.begin() + dim, std::move(name));
  return names;
}

// Whether no tensor can be a part of a file.
bool IsOnHeap(const MemoryBackend& dict) {
  for (size_t i = 0; i < dict.size(); ++i) {
    const auto* child = dict.entry(i).As<TensorDict>();
    const auto* tensor = dict.entry(i).As<Tensor>();
    const MemoryBackend* within =
        child != nullptr ? MemoryBackend::Of(*child) : nullptr;
    if (tensor != nullptr ? tensor->storage().is_shared()
                          : within == nullptr || !IsOnHeap(*within))
      return false;
  }
  return true;
}

absl::Status InMember(const absl::Status& status, int64_t position) {
  return Annotate(status, "member ", position);
}

absl::StatusOr<TensorDict> StackChildren(std::vector<TensorDict> children,
                                         const LazyStackBackend& parent) {
  for (const TensorDict& child : children) {
    if (child.batch_size() != children[0].batch_size()) {
      return Precondition("the members have batch sizes ",
                          ShapeToString(children[0].batch_size()), " and ",
                          ShapeToString(child.batch_size()),
                          " here; index the stack first");
    }
  }
  return LazyStackBackend::Make(std::move(children), parent.stack_dim(),
                                parent.stack_dim_name());
}

}  // namespace

bool MayAlias(const TensorDict& member, const TensorDict& source) {
  const MemoryBackend* to = MemoryBackend::Of(member);
  const MemoryBackend* from = MemoryBackend::Of(source);
  if (from == nullptr) return true;
  if (to == nullptr)
    return !member.backend().capabilities().in_one_file || !IsOnHeap(*from);
  for (size_t i = 0; i < from->size(); ++i) {
    const Entry* target = to->Find(from->name(i), i);
    const Entry& given = from->entry(i);
    if (target == nullptr || target->kind() != given.kind()) return true;
    if (const auto* tensor = given.As<Tensor>()) {
      if (MayOverlap(*target->As<Tensor>(), *tensor)) return true;
    } else if (const auto* child = given.As<TensorDict>()) {
      if (MayAlias(*target->As<TensorDict>(), *child)) return true;
    } else if (const auto* values = given.As<NonTensor>()) {
      if (!values->is_uniform()) return true;
    }
  }
  return false;
}

const Capabilities LazyStackBackend::kCapabilities = {.may_alias = false,
                                                      .joins_members = true};

LazyStackBackend::LazyStackBackend(std::vector<TensorDict> members,
                                   int stack_dim,
                                   std::optional<std::string> stack_dim_name)
    : Backend(kCapabilities,
              Inserted(members[0].batch_size(), stack_dim, std::ssize(members)),
              StackNames(members[0], stack_dim, std::move(stack_dim_name)),
              std::ranges::all_of(members, &TensorDict::is_locked)),
      members_(std::move(members)),
      stack_dim_(stack_dim) {}

TensorDict LazyStackBackend::Make(std::vector<TensorDict> members,
                                  int stack_dim,
                                  std::optional<std::string> stack_dim_name) {
  return TensorDict(std::make_shared<LazyStackBackend>(
      std::move(members), stack_dim, std::move(stack_dim_name)));
}

absl::StatusOr<TensorDict> LazyStackBackend::MapMembers(
    absl::FunctionRef<absl::StatusOr<TensorDict>(size_t)> make) const {
  std::vector<TensorDict> made;
  made.reserve(members().size());
  for (size_t i = 0; i < members().size(); ++i) {
    TDICT_ASSIGN_OR_RETURN(TensorDict member, Annotate(make(i), "member ", i));
    made.push_back(std::move(member));
  }
  return StackChildren(std::move(made), *this);
}

absl::StatusOr<std::vector<std::string>> LazyStackBackend::Keys() const {
  TDICT_ASSIGN_OR_RETURN(std::vector<std::string> keys,
                         members()[0].backend().Keys());
  for (const TensorDict& member : members())
    std::erase_if(
        keys, [&](const std::string& key) { return !member.Contains(key); });
  return keys;
}

absl::StatusOr<EntryInfo> LazyStackBackend::Describe(
    std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(EntryInfo info, members()[0].backend().Describe(name));
  bool varies = false;
  for (size_t i = 1; i < members().size(); ++i) {
    TDICT_ASSIGN_OR_RETURN(
        const EntryInfo other,
        Annotate(members()[i].backend().Describe(name), "member ", i));
    if (other.kind != info.kind || other.dtype != info.dtype ||
        other.shape.size() != info.shape.size()) {
      return Precondition(
          Quote(name), " differs in kind, dtype or rank between members 0 and ",
          i, "; index the stack first");
    }
    for (size_t d = 0; d < info.shape.size(); ++d) {
      if (info.shape[d] != other.shape[d]) info.shape[d] = -1;
      varies |= info.shape[d] == -1;
    }
  }
  if (info.kind == EntryKind::kOpaque) return info;
  if (varies && info.kind == EntryKind::kTensor) info.kind = EntryKind::kNested;
  info.shape =
      Inserted(std::move(info.shape), stack_dim_, std::ssize(members()));
  return info;
}

absl::StatusOr<Entry> LazyStackBackend::Get(std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, Describe(name));
  std::vector<Entry> entries;
  for (const TensorDict& member : members()) {
    TDICT_ASSIGN_OR_RETURN(Entry entry, member.backend().Get(name));
    entries.push_back(std::move(entry));
  }
  if (info.kind == EntryKind::kDict)
    return MapMembers([&](size_t i) { return *entries[i].As<TensorDict>(); });
  if (info.kind == EntryKind::kNested) {
    std::vector<Tensor> components;
    for (const Entry& entry : entries) {
      if (stack_dim_ != 0 || entry.kind() != EntryKind::kTensor)
        return Precondition(Quote(name), " has shape ",
                            ShapeToString(info.shape),
                            " across the members; index the stack first");
      components.push_back(*entry.As<Tensor>());
    }
    TDICT_ASSIGN_OR_RETURN(const NestedTensor nested,
                           NestedTensor::FromComponents(components));
    return nested.AsReadOnly();
  }
  std::vector<const Entry*> pointers(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) pointers[i] = &entries[i];
  TDICT_ASSIGN_OR_RETURN(const Entry stacked,
                         JoinEntries(pointers, Join::kStack, stack_dim_));
  return ReadOnlyEntry(stacked);
}

absl::Status LazyStackBackend::ChangeMembers(
    absl::FunctionRef<absl::Status(const TensorDict&, int64_t)> change) {
  for (int64_t i = 0; i < std::ssize(members()); ++i) {
    TDICT_RETURN_IF_ERROR(InMember(CheckUnlocked(members()[i]), i));
    TDICT_RETURN_IF_ERROR(InMember(change(members()[i], i), i));
  }
  return absl::OkStatus();
}

absl::Status LazyStackBackend::Set(std::string_view name, Entry entry,
                                   Phase phase) {
  return ChangeMembers([&](const TensorDict& member, int64_t i) {
    TDICT_ASSIGN_OR_RETURN(
        Entry part,
        ViewEntry(entry, Window::Select(batch_size(), stack_dim_, i)));
    return member.backend().Set(name, std::move(part), phase);
  });
}

absl::Status LazyStackBackend::Erase(std::string_view name, Phase phase) {
  return ChangeMembers([&](const TensorDict& member, int64_t) {
    return member.backend().Erase(name, phase);
  });
}

absl::Status LazyStackBackend::Rename(std::string_view from,
                                      std::string_view to, Phase phase) {
  return ChangeMembers([&](const TensorDict& member, int64_t) {
    if (phase == Phase::kCheck &&
        !absl::IsNotFound(member.backend().Describe(to).status()))
      return AlreadyExists("the key ", Quote(to), " is taken");
    return member.backend().Rename(from, to, phase);
  });
}

absl::Status LazyStackBackend::OnChangeShape(const Shape& new_batch_size,
                                             const DimNames& new_names,
                                             Phase phase) {
  TDICT_RETURN_IF_ERROR(
      Backend::OnChangeShape(new_batch_size, new_names, phase));
  if (phase == Phase::kCheck) return absl::OkStatus();
  DimNames member_names =
      new_names.empty() ? DimNames(batch_size().size()) : new_names;
  member_names.erase(member_names.begin() + stack_dim_);
  for (TensorDict member : members())
    TDICT_RETURN_IF_ERROR(member.SetNames(member_names));
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> LazyStackBackend::View(const Window& window) const {
  const Window full = window.Extended(batch_size());
  Window within = full.Without(stack_dim_);
  const auto view_member = [&](int64_t i) -> absl::StatusOr<TensorDict> {
    return within.IsWhole(members()[i].batch_size())
               ? members()[i]
               : members()[i].backend().View(within);
  };
  const int axis = full.AxisOf(stack_dim_);
  if (axis < 0) return view_member(full.origin[stack_dim_]);
  const auto [dim, count, step] = full.axes[axis];
  if (count == 0 || (count > 1 && step == 0)) {
    // A stack needs a member to know its keys, and must not let a repeated one
    // be written. A view of one member is right on both counts.
    within.axes.insert(within.axes.begin() + axis, {.size = count});
    TDICT_ASSIGN_OR_RETURN(
        TensorDict view,
        members()[full.origin[stack_dim_]].backend().View(within));
    if (!names().empty())
      TDICT_RETURN_IF_ERROR(
          view.SetNames(Renamed(view.names(), axis, stack_dim_name())));
    return view;
  }
  if (count > kMaxEntries)
    return Exhausted("a lazy stack cannot have ", count,
                     " members; the limit is ", kMaxEntries);
  std::vector<TensorDict> viewed;
  viewed.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    TDICT_ASSIGN_OR_RETURN(TensorDict member,
                           view_member(full.origin[stack_dim_] + i * step));
    viewed.push_back(std::move(member));
  }
  return Make(std::move(viewed), axis, stack_dim_name());
}

absl::StatusOr<TensorDict> LazyStackBackend::Isolate(
    std::string_view name) const {
  return MapMembers(
      [&](size_t i) { return members()[i].backend().Isolate(name); });
}

absl::StatusOr<TensorDict> LazyStackBackend::Filtered(
    const KeyFilter& filter) const {
  return MapMembers(
      [&](size_t i) { return members()[i].backend().Filtered(filter); });
}

absl::StatusOr<TensorDict> LazyStackBackend::Gather(const Rows& rows) const {
  absl::StatusOr<TensorDict> chosen;
  if (rows.dim() != stack_dim_) {
    const Rows within(rows.dim() - int{rows.dim() > stack_dim_},
                      rows.positions());
    chosen = MapMembers(
        [&](size_t i) { return members()[i].backend().Gather(within); });
  } else if (rows.size() == 0) {
    chosen = View(Window::Narrow(batch_size(), stack_dim_, 0, 0));
  } else {
    std::vector<TensorDict> picked;
    picked.reserve(rows.size());
    for (const int64_t row : rows.positions()) picked.push_back(members()[row]);
    chosen = Make(std::move(picked), stack_dim_, stack_dim_name());
  }
  if (!chosen.ok()) return chosen;
  absl::StatusOr<TensorDict> dense = chosen->Materialize();
  return absl::IsInvalidArgument(dense.status()) ||
                 absl::IsUnimplemented(dense.status())
             ? chosen->Clone()
             : dense;
}

void LazyStackBackend::ListPages(const Rows& rows, PageList& pages) const {
  // Chosen members are read whole, which suits the kernel's read-ahead.
  if (rows.dim() == stack_dim_) return;
  const Rows within(rows.dim() - int{rows.dim() > stack_dim_},
                    rows.positions());
  for (const TensorDict& member : members())
    member.backend().ListPages(within, pages);
}

absl::Status LazyStackBackend::Write(const Rows* rows, const TensorDict& source,
                                     Phase phase) const {
  const bool picks_members = rows != nullptr && rows->dim() == stack_dim_;
  std::optional<Rows> within;
  if (rows != nullptr && !picks_members)
    within.emplace(rows->dim() - int{rows->dim() > stack_dim_},
                   rows->positions());
  // The source may be a view of these members, which are written one by one.
  const int64_t count = source.batch_size()[stack_dim_];
  const auto position_of = [&](int64_t i) {
    return picks_members ? rows->positions()[i] : i;
  };
  bool aliased = false;
  for (int64_t i = 0; phase == Phase::kCommit && !aliased && i + 1 < count; ++i)
    aliased = MayAlias(members()[position_of(i)], source);
  TDICT_ASSIGN_OR_RETURN(const TensorDict from,
                         aliased ? source.Clone() : source);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t position = position_of(i);
    TDICT_ASSIGN_OR_RETURN(
        const TensorDict part,
        from.backend().View(Window::Select(from.batch_size(), stack_dim_, i)));
    TDICT_RETURN_IF_ERROR(
        InMember(members()[position].backend().Write(
                     within ? &*within : nullptr, part, phase),
                 position));
  }
  return absl::OkStatus();
}

absl::Status LazyStackBackend::Flush() const {
  for (const TensorDict& member : members())
    TDICT_RETURN_IF_ERROR(member.Flush());
  return absl::OkStatus();
}

void LazyStackBackend::ForEachHeld(
    absl::FunctionRef<void(const TensorDict&)> visit) const {
  for (const TensorDict& member : members()) visit(member);
}

}  // namespace tdict::internal
