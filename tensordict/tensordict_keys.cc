// The methods of TensorDict that bind, move and drop keys.
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/key_filter.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {
namespace {

using internal::Annotate;

using internal::Attributes;
using internal::CheckUnlocked;
using internal::Invalid;
using internal::KeyFilter;
using internal::MemoryBackend;
using internal::Phase;

using Names = absl::Span<const std::string>;

// Descends from `dict` as far as the parents of `names` exist, and leaves in
// `names` the rest.
absl::StatusOr<TensorDict> DeepestParent(TensorDict dict, Names& names) {
  if (names.empty()) return Invalid("the key is empty");
  if (names.size() > kMaxDepth + 1)
    return Invalid("the key nests deeper than the limit of ", kMaxDepth);
  for (; names.size() > 1 && dict.Contains(names[0]); names.remove_prefix(1)) {
    TDICT_ASSIGN_OR_RETURN(dict, dict.GetDict(names[0]));
  }
  TDICT_RETURN_IF_ERROR(CheckUnlocked(dict));
  return dict;
}

TensorDict EmptyLike(const TensorDict& model) {
  auto empty = std::make_shared<MemoryBackend>(model.batch_size(),
                                               model.backend().names());
  empty->SetBoundaries(model.backend().given_boundaries());
  return TensorDict(std::move(empty));
}

// The attributes that `parent` keeps for its entry. A child keeps its own.
absl::StatusOr<Attributes> KeptFor(const TensorDict& parent,
                                   const std::string& name,
                                   const Entry& entry) {
  if (entry.kind() == EntryKind::kDict) return Attributes();
  return parent.backend().GetAttributes(name);
}

// An entry that has been checked for its place, and can be bound there.
class Binding {
 public:
  // `attributes` are for a leaf.
  static absl::StatusOr<Binding> Prepare(const TensorDict& root, Names names,
                                         Entry entry,
                                         Attributes attributes = {}) {
    TDICT_ASSIGN_OR_RETURN(TensorDict parent, DeepestParent(root, names));
    const auto* values = entry.As<NonTensor>();
    if (values != nullptr && values->is_uniform() &&
        !internal::StartsWith(values->shape(), parent.batch_size())) {
      entry = internal::NonTensorAccess::Uniform(values->at(0),
                                                 parent.batch_size());
    }
    TDICT_RETURN_IF_ERROR(internal::CheckFits(entry, parent.batch_size()));
    for (; names.size() > 1; names.remove_suffix(1)) {
      TensorDict missing = EmptyLike(parent);
      MemoryBackend::Of(missing)->Put(names.back(), std::move(entry));
      MemoryBackend::Of(missing)->PutAttributes(names.back(),
                                                std::exchange(attributes, {}));
      entry = std::move(missing);
    }
    if (const auto* child = entry.As<TensorDict>())
      TDICT_RETURN_IF_ERROR(parent.backend().CheckCanHold(*child));
    if (MemoryBackend::Of(parent) == nullptr)
      TDICT_RETURN_IF_ERROR(
          parent.backend().Set(names[0], entry, Phase::kCheck));
    return Binding(std::move(parent), names[0], std::move(entry),
                   std::move(attributes));
  }

  absl::Status Commit() && {
    internal::Backend& parent = parent_.backend();
    TDICT_RETURN_IF_ERROR(parent.Set(name_, std::move(entry_), Phase::kCommit));
    for (const auto& attribute : attributes_)
      TDICT_RETURN_IF_ERROR(parent.ChangeAttribute(
          name_, attribute->name, attribute.get(), Phase::kCommit));
    return absl::OkStatus();
  }

 private:
  Binding(TensorDict parent, std::string name, Entry entry,
          Attributes attributes)
      : parent_(std::move(parent)),
        name_(std::move(name)),
        entry_(std::move(entry)),
        attributes_(std::move(attributes)) {}

  TensorDict parent_;
  std::string name_;
  Entry entry_;
  Attributes attributes_;
};

absl::Status PrepareUpdate(const TensorDict& dict, const TensorDict& source,
                           std::vector<Binding>& bindings) {
  return internal::ForEachEntry(source, [&](const std::string& name,
                                            const Entry& entry) {
    Entry bound = entry;
    if (const auto* child = entry.As<TensorDict>()) {
      if (const absl::StatusOr<EntryInfo> old = dict.Describe(name);
          old.ok() && old->kind == EntryKind::kDict) {
        TDICT_ASSIGN_OR_RETURN(const TensorDict target, dict.GetDict(name));
        return Annotate(PrepareUpdate(target, *child, bindings), Key(name));
      }
      TDICT_ASSIGN_OR_RETURN(bound, child->ShallowCopy());
    }
    TDICT_ASSIGN_OR_RETURN(Attributes attributes, KeptFor(source, name, entry));
    TDICT_ASSIGN_OR_RETURN(
        Binding binding,
        Annotate(Binding::Prepare(dict, {&name, 1}, std::move(bound),
                                  std::move(attributes)),
                 Key(name)));
    bindings.push_back(std::move(binding));
    return absl::OkStatus();
  });
}

// The unlocked dict that holds `key`, which exists.
absl::StatusOr<TensorDict> ParentToChange(const TensorDict& root,
                                          const Key& key) {
  if (key.empty()) return Invalid("the key is empty");
  if (!root.Contains(key)) return internal::NotFound("there is no key ", key);
  TDICT_ASSIGN_OR_RETURN(TensorDict parent,
                         root.GetDict(Key(key.names().first(key.size() - 1))));
  TDICT_RETURN_IF_ERROR(Annotate(CheckUnlocked(parent), key));
  return parent;
}

// Refuses an entry of `source` that does not start with `batch_size`. Reads it
// only if its description leaves doubt.
absl::Status CheckEntryFits(const TensorDict& source, const std::string& name,
                            const Shape& batch_size) {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, source.Describe(name));
  if (internal::StartsWith(info.shape, batch_size)) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const Entry entry, source.Get(name));
  const auto* values = entry.As<NonTensor>();
  return values != nullptr && values->is_uniform()
             ? absl::OkStatus()
             : internal::CheckFits(entry, batch_size);
}

// Moves the entry `name` of `source` to `to` below `target`, which has none of
// those names yet, without reading it.
absl::Status MoveInPlace(const TensorDict& source, const std::string& name,
                         TensorDict target, Names to, Phase phase) {
  if (phase == Phase::kCheck)
    TDICT_RETURN_IF_ERROR(CheckEntryFits(source, name, target.batch_size()));
  if (to.size() > 1) {
    const Names parents = to.first(to.size() - 1);
    TDICT_ASSIGN_OR_RETURN(
        Binding binding, Binding::Prepare(target, parents, EmptyLike(target)));
    if (phase == Phase::kCommit) {
      TDICT_RETURN_IF_ERROR(std::move(binding).Commit());
      TDICT_ASSIGN_OR_RETURN(target, target.GetDict(Key(parents)));
    }
  }
  return source.backend().MoveTo(name, target.backend(), to.back(), phase);
}

// Moves an entry to another parent.
absl::Status Move(const TensorDict& dict, Names from, Names to, Phase phase) {
  if (from.size() > 1 && to.size() > 1 && from[0] == to[0]) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict child, dict.GetDict(from[0]));
    return Move(child, from.subspan(1), to.subspan(1), phase);
  }
  const std::string& name = from.back();
  TDICT_ASSIGN_OR_RETURN(const TensorDict source,
                         ParentToChange(dict, Key(from)));
  Names missing = to;
  TDICT_ASSIGN_OR_RETURN(const TensorDict target, DeepestParent(dict, missing));
  if (dict.backend().capabilities().joins_members) {
    if (phase == Phase::kCheck)
      TDICT_RETURN_IF_ERROR(CheckEntryFits(source, name, target.batch_size()));
    return dict.backend().ChangeMembers([&](const TensorDict& member, int64_t) {
      // A dict that is twice a member is asked twice.
      if (!member.Contains(Key(from))) return absl::OkStatus();
      return member.Contains(Key(to))
                 ? internal::AlreadyExists("the key ", Key(to), " is taken")
                 : Move(member, from, to, phase);
    });
  }

  if (source.backend().CanMoveTo(target.backend()))
    return MoveInPlace(source, name, target, missing, phase);
  TDICT_ASSIGN_OR_RETURN(Entry entry, source.Get(name));
  if (source.backend().capabilities().get_copies) {
    if (entry.kind() == EntryKind::kOpaque &&
        source.backend().capabilities().in_one_file)
      return Invalid("an opaque value cannot leave its file");
    // Get() made a read-only copy, or a view of what is about to be erased.
    if (phase == Phase::kCommit) {
      TDICT_ASSIGN_OR_RETURN(entry, internal::CloneEntry(entry));
    }
  }
  TDICT_ASSIGN_OR_RETURN(Attributes attributes, KeptFor(source, name, entry));
  TDICT_ASSIGN_OR_RETURN(Binding binding,
                         Binding::Prepare(target, missing, std::move(entry),
                                          std::move(attributes)));
  if (phase == Phase::kCommit)
    TDICT_RETURN_IF_ERROR(std::move(binding).Commit());
  return source.backend().Erase(name, phase);
}

// Sets `entry`, which `source` has under `name`, at a key that must be free.
absl::Status SetNew(const TensorDict& dict, const Key& key, const Entry& entry,
                    const TensorDict& source, const std::string& name) {
  if (dict.Contains(key))
    return internal::AlreadyExists("two entries would have the key ", key);
  TDICT_ASSIGN_OR_RETURN(Attributes attributes, KeptFor(source, name, entry));
  TDICT_ASSIGN_OR_RETURN(Binding binding,
                         Annotate(Binding::Prepare(dict, key.names(), entry,
                                                   std::move(attributes)),
                                  "cannot set ", key));
  return std::move(binding).Commit();
}

// Lazy stacks are stacked first, so that keys which only some members have are
// refused and not dropped.
absl::Status ForEachDenseEntry(
    const TensorDict& dict,
    absl::FunctionRef<absl::Status(const std::string&, const Entry&)> visit) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict source,
                         internal::LazyStackBackend::Of(dict) != nullptr
                             ? dict.Materialize()
                             : dict);
  return internal::ForEachEntry(
      source, [&](const std::string& name, const Entry& entry) {
        return visit(name,
                     source.Is(dict) ? entry : internal::ReadOnlyEntry(entry));
      });
}

absl::Status Flatten(const TensorDict& dict, const std::string& prefix,
                     std::string_view separator, const TensorDict& flat) {
  return ForEachDenseEntry(
      dict, [&](const std::string& name, const Entry& entry) {
        if (const auto* child = entry.As<TensorDict>())
          return Flatten(*child, absl::StrCat(prefix, name, separator),
                         separator, flat);
        return SetNew(flat, prefix + name, entry, dict, name);
      });
}

}  // namespace

absl::Status TensorDict::Set(const Key& key, Entry entry) {
  TDICT_ASSIGN_OR_RETURN(
      Binding binding,
      Annotate(Binding::Prepare(*this, key.names(), std::move(entry)),
               "cannot set ", key));
  return std::move(binding).Commit();
}

absl::Status TensorDict::Update(const TensorDict& source) {
  std::vector<Binding> bindings;
  TDICT_RETURN_IF_ERROR(
      Annotate(PrepareUpdate(*this, source, bindings), "cannot update"));
  for (Binding& binding : bindings)
    TDICT_RETURN_IF_ERROR(std::move(binding).Commit());
  return absl::OkStatus();
}

absl::Status TensorDict::Delete(const Key& key) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict parent, ParentToChange(*this, key));
  TDICT_RETURN_IF_ERROR(
      parent.backend_->Erase(key.names().back(), Phase::kCheck));
  return parent.backend_->Erase(key.names().back(), Phase::kCommit);
}

absl::Status TensorDict::Rename(const Key& from, const Key& to) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict parent, ParentToChange(*this, from));
  if (from == to) return absl::OkStatus();

  if (Contains(to))
    return internal::AlreadyExists("cannot rename ", from, ": the key ", to,
                                   " is taken");
  if (internal::IsWithin(to, from))
    return Invalid("cannot move ", from, " into itself");
  const std::string& name = from.names().back();
  if (from.names().first(from.size() - 1) == to.names().first(to.size() - 1)) {
    TDICT_RETURN_IF_ERROR(
        parent.backend_->Rename(name, to.names().back(), Phase::kCheck));
    return parent.backend_->Rename(name, to.names().back(), Phase::kCommit);
  }
  for (const Phase phase : {Phase::kCheck, Phase::kCommit}) {
    TDICT_RETURN_IF_ERROR(Annotate(Move(*this, from.names(), to.names(), phase),
                                   "cannot rename ", from, " to ", to));
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> TensorDict::ShallowCopy() const {
  return Exclude({});
}

absl::StatusOr<TensorDict> TensorDict::Select(
    const std::vector<Key>& keys) const {
  for (const Key& key : keys) {
    if (!Contains(key)) return internal::NotFound("there is no key ", key);
  }
  return backend_->Filtered(KeyFilter(KeyFilter::Mode::kSelect, keys));
}

absl::StatusOr<TensorDict> TensorDict::Exclude(
    const std::vector<Key>& keys) const {
  return backend_->Filtered(KeyFilter(KeyFilter::Mode::kExclude, keys));
}

absl::StatusOr<TensorDict> TensorDict::FlattenKeys(
    std::string_view separator) const {
  TensorDict flat = EmptyLike(*this);
  TDICT_RETURN_IF_ERROR(flat.backend_->InheritFrom(*backend_));
  TDICT_RETURN_IF_ERROR(Flatten(*this, "", separator, flat));
  return flat;
}

absl::StatusOr<TensorDict> TensorDict::UnflattenKeys(
    std::string_view separator) const {
  if (separator.empty()) return Invalid("the separator is empty");
  TensorDict nested = EmptyLike(*this);
  TDICT_RETURN_IF_ERROR(nested.backend_->InheritFrom(*backend_));
  TDICT_RETURN_IF_ERROR(ForEachDenseEntry(
      *this, [&](const std::string& name, const Entry& entry) {
        const std::vector<std::string> names = absl::StrSplit(name, separator);
        const auto* child = entry.As<TensorDict>();
        if (child == nullptr)
          return SetNew(nested, Key(names), entry, *this, name);
        TDICT_ASSIGN_OR_RETURN(const TensorDict copy,
                               child->UnflattenKeys(separator));
        return SetNew(nested, Key(names), copy, *this, name);
      }));
  return nested;
}

TensorDict::Iterator TensorDict::begin() const {
  absl::StatusOr<std::vector<Key>> keys = Keys();
  Iterator first;
  first.dict_ = *this;
  first.listing_ = keys.status();
  first.keys_ = keys.ok() ? *std::move(keys) : std::vector<Key>(1);
  return first;
}

TensorDict::Iterator::value_type TensorDict::Iterator::operator*() const {
  const Key& key = keys_[position_];
  return {key, listing_.ok() ? dict_.Get(key) : listing_};
}

}  // namespace tdict
