// The methods of TensorDict that bind, move and drop keys.
#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::Backend;
using internal::CheckUnlocked;
using internal::Invalid;
using internal::KeyFilter;
using internal::MemoryBackend;
using internal::Phase;

// The dicts that a Set() on `dict` changes: itself, or the members of a lazy
// stack.
void CollectReceivers(const TensorDict& dict,
                      absl::flat_hash_set<const Backend*>& receivers) {
  receivers.insert(&dict.backend());
  if (dict.backend().kind != Backend::Kind::kMemory) {
    dict.backend().ForEachHeld([&](const TensorDict& member, int) {
      CollectReceivers(member, receivers);
    });
  }
}

absl::Status CheckNesting(
    const TensorDict& dict, int depth,
    const absl::flat_hash_set<const Backend*>& receivers) {
  if (receivers.contains(&dict.backend()))
    return Invalid("a dict cannot contain itself");
  if (depth > kMaxDepth)
    return Invalid("dicts would nest deeper than the limit of ", kMaxDepth);
  absl::Status status;
  dict.backend().ForEachHeld([&](const TensorDict& held, int down) {
    if (status.ok()) status = CheckNesting(held, depth + down, receivers);
  });
  return status;
}

void RecordDepth(const TensorDict& dict, int depth) {
  dict.backend().depth.store(depth, std::memory_order_relaxed);
  dict.backend().ForEachHeld([&](const TensorDict& held, int down) {
    RecordDepth(held, depth + down);
  });
}

// An entry that has been checked for its place, and can be bound there.
class Binding {
 public:
  static absl::StatusOr<Binding> Prepare(TensorDict parent,
                                         absl::Span<const std::string> names,
                                         Entry entry) {
    if (names.empty()) return Invalid("the key is empty");
    if (names.size() > kMaxDepth + 1)
      return Invalid("the key nests deeper than the limit of ", kMaxDepth);
    for (; names.size() > 1 && parent.Contains(names[0]);
         names.remove_prefix(1)) {
      TDICT_ASSIGN_OR_RETURN(parent, parent.GetDict(names[0]));
    }
    TDICT_RETURN_IF_ERROR(CheckUnlocked(parent));
    const auto* values = entry.As<NonTensor>();
    if (values != nullptr && values->is_uniform() &&
        !internal::StartsWith(values->shape(), parent.batch_size())) {
      entry = internal::NonTensorAccess::Uniform(values->at(0),
                                                 parent.batch_size());
    }
    TDICT_RETURN_IF_ERROR(internal::CheckFits(entry, parent.batch_size()));
    for (; names.size() > 1; names.remove_suffix(1)) {
      auto missing = std::make_shared<MemoryBackend>(parent.batch_size());
      missing->names = parent.backend().names;
      missing->Put(names.back(), std::move(entry));
      entry = TensorDict(std::move(missing));
    }
    if (const auto* child = entry.As<TensorDict>()) {
      absl::flat_hash_set<const Backend*> receivers;
      CollectReceivers(parent, receivers);
      int depth = 0;
      for (const Backend* receiver : receivers)
        depth =
            std::max(depth, receiver->depth.load(std::memory_order_relaxed));
      TDICT_RETURN_IF_ERROR(CheckNesting(*child, depth + 1, receivers));
    }
    if (MemoryBackend::Of(parent) == nullptr)
      TDICT_RETURN_IF_ERROR(
          parent.backend().Set(names[0], entry, Phase::kCheck));
    return Binding(std::move(parent), names[0], std::move(entry));
  }

  absl::Status Commit() && {
    const auto* child = entry_.As<TensorDict>();
    if (child != nullptr && MemoryBackend::Of(parent_) != nullptr)
      RecordDepth(*child, parent_.backend().depth + 1);
    return parent_.backend().Set(name_, std::move(entry_), Phase::kCommit);
  }

 private:
  Binding(TensorDict parent, std::string name, Entry entry)
      : parent_(std::move(parent)),
        name_(std::move(name)),
        entry_(std::move(entry)) {}

  TensorDict parent_;
  std::string name_;
  Entry entry_;
};

absl::Status PrepareUpdate(const TensorDict& dict, const TensorDict& source,
                           std::vector<Binding>& bindings) {
  return internal::ForEachEntry(
      source, [&](const std::string& name, const Entry& entry) {
        Entry bound = entry;
        if (const auto* child = entry.As<TensorDict>()) {
          if (const absl::StatusOr<EntryInfo> old = dict.Describe(name);
              old.ok() && old->kind == EntryKind::kDict) {
            TDICT_ASSIGN_OR_RETURN(const TensorDict target, dict.GetDict(name));
            return Annotate(PrepareUpdate(target, *child, bindings), Key(name));
          }
          TDICT_ASSIGN_OR_RETURN(bound, child->ShallowCopy());
        }
        TDICT_ASSIGN_OR_RETURN(
            Binding binding,
            Annotate(Binding::Prepare(dict, {&name, 1}, std::move(bound)),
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

absl::Status SetNew(TensorDict& dict, const Key& key, const Entry& entry) {
  return dict.Contains(key)
             ? internal::AlreadyExists("two entries would have the key ", key)
             : dict.Set(key, entry);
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
                     std::string_view separator, TensorDict& flat) {
  return ForEachDenseEntry(
      dict, [&](const std::string& name, const Entry& entry) {
        if (const auto* child = entry.As<TensorDict>())
          return Flatten(*child, absl::StrCat(prefix, name, separator),
                         separator, flat);
        return SetNew(flat, prefix + name, entry);
      });
}

TensorDict EmptyLike(const TensorDict& model) {
  TensorDict empty(std::make_shared<MemoryBackend>(model.batch_size()));
  empty.backend().names = model.backend().names;
  return empty;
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
  if (to.names().subspan(0, from.size()) == from.names())
    return Invalid("cannot move ", from, " into itself");
  const std::string& name = from.names().back();
  if (from.names().first(from.size() - 1) == to.names().first(to.size() - 1)) {
    TDICT_RETURN_IF_ERROR(
        parent.backend_->Rename(name, to.names().back(), Phase::kCheck));
    return parent.backend_->Rename(name, to.names().back(), Phase::kCommit);
  }
  TDICT_ASSIGN_OR_RETURN(Entry entry, Get(from));
  if (const Backend::Kind kind = parent.backend_->kind;
      kind == Backend::Kind::kLazyStack || kind == Backend::Kind::kLazyConcat) {
    // Get() made a read-only copy, which the members must not be left with.
    TDICT_ASSIGN_OR_RETURN(entry, internal::CloneEntry(entry));
  }
  TDICT_ASSIGN_OR_RETURN(
      Binding binding,
      Annotate(Binding::Prepare(*this, to.names(), std::move(entry)),
               "cannot set ", to));
  TDICT_RETURN_IF_ERROR(parent.backend_->Erase(name, Phase::kCheck));
  TDICT_RETURN_IF_ERROR(std::move(binding).Commit());
  return parent.backend_->Erase(name, Phase::kCommit);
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
  TDICT_RETURN_IF_ERROR(Flatten(*this, "", separator, flat));
  return flat;
}

absl::StatusOr<TensorDict> TensorDict::UnflattenKeys(
    std::string_view separator) const {
  if (separator.empty()) return Invalid("the separator is empty");
  TensorDict nested = EmptyLike(*this);
  TDICT_RETURN_IF_ERROR(ForEachDenseEntry(
      *this, [&](const std::string& name, const Entry& entry) {
        const std::vector<std::string> names = absl::StrSplit(name, separator);
        const auto* child = entry.As<TensorDict>();
        if (child == nullptr) return SetNew(nested, Key(names), entry);
        TDICT_ASSIGN_OR_RETURN(const TensorDict copy,
                               child->UnflattenKeys(separator));
        return SetNew(nested, Key(names), copy);
      }));
  return nested;
}

}  // namespace tdict
