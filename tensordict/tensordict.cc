// Making dicts, their batch size and names, and reading their entries.

#include "tdict/tensordict/tensordict.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::Backend;
using internal::Invalid;
using internal::KindName;
using internal::MemoryBackend;
using internal::Phase;

// Calls `use` with the backend that holds the last name of `key`, which is not
// empty.
template <typename Use>
auto WithParent(const TensorDict& root, const Key& key, const Use& use)
    -> decltype(use(root.backend())) {
  if (key.size() == 1) return use(root.backend());
  TDICT_ASSIGN_OR_RETURN(const TensorDict parent,
                         root.GetDict(Key(key.names().first(key.size() - 1))));
  return Annotate(use(parent.backend()), key);
}

template <typename T>
absl::StatusOr<T> GetAs(const TensorDict& dict, const Key& key,
                        EntryKind wanted) {
  // A child must pass through Get(), which notes its depth.
  if (const MemoryBackend* memory = MemoryBackend::Of(dict);
      memory != nullptr && key.size() == 1 && wanted != EntryKind::kDict) {
    const Entry* entry = memory->Find(key.names()[0]);
    if (entry != nullptr && entry->kind() == wanted) return *entry->As<T>();
  }
  TDICT_ASSIGN_OR_RETURN(const Entry entry, dict.Get(key));
  if (entry.kind() == wanted) return *entry.As<T>();
  return Invalid(key, " is ", KindName(entry.kind()), ", not ",
                 KindName(wanted));
}

// The dense leaf at `key`, or null unless it and its parents are in memory.
const Tensor* FindInMemory(const TensorDict& dict, const Key& key) {
  const TensorDict* parent = &dict;
  const Entry* entry = nullptr;
  for (const std::string& name : key.names()) {
    const MemoryBackend* level = parent ? MemoryBackend::Of(*parent) : nullptr;
    entry = level ? level->Find(name) : nullptr;
    if (entry == nullptr) return nullptr;
    parent = entry->As<TensorDict>();
  }
  return entry ? entry->As<Tensor>() : nullptr;
}

absl::Status AppendKeys(const TensorDict& dict, const Key& prefix,
                        const KeysOptions& options, std::vector<Key>& keys) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         dict.backend().Keys());
  for (const std::string& name : names) {
    const Key key = prefix.Child(name);
    EntryKind kind = EntryKind::kTensor;
    if (options.nested || options.leaves_only || options.tensors_only) {
      absl::StatusOr<EntryInfo> info = dict.backend().Describe(name);
      // Unlike members of a lazy stack have no common description, but the key
      // is there.
      if (!info.ok() && !absl::IsFailedPrecondition(info.status()))
        return info.status();
      if (info.ok()) kind = info->kind;
    }
    const bool plain =
        kind == EntryKind::kNonTensor || kind == EntryKind::kOpaque;
    if (!(kind == EntryKind::kDict && options.leaves_only) &&
        !(plain && options.tensors_only))
      keys.push_back(key);
    if (kind == EntryKind::kDict && options.nested) {
      const absl::StatusOr<TensorDict> child = dict.GetDict(name);
      // Nor have their children a common dict, if their batch sizes differ.
      if (absl::IsFailedPrecondition(child.status()) &&
          internal::LazyStackBackend::Of(dict) != nullptr)
        continue;
      TDICT_RETURN_IF_ERROR(child.status());
      TDICT_RETURN_IF_ERROR(AppendKeys(*child, key, options, keys));
    }
  }
  return absl::OkStatus();
}

DimNames Normalized(DimNames names, size_t rank) {
  names.resize(rank);
  if (std::count(names.begin(), names.end(), std::nullopt) == std::ssize(names))
    names.clear();
  return names;
}

absl::Status Rebatch(const TensorDict& dict, const Shape& batch_size,
                     Phase phase, const Backend* parent = nullptr) {
  Backend& backend = dict.backend();
  if (batch_size == backend.batch_size()) return absl::OkStatus();
  if (backend.is_locked())
    return internal::Precondition(
        "cannot change the batch size of a locked dict; Unlock() it first");
  const DimNames names = Normalized(backend.names(), batch_size.size());
  if (phase == Phase::kCheck)
    TDICT_RETURN_IF_ERROR(
        backend.ChangeShape(batch_size, names, phase, parent));
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> keys, backend.Keys());
  for (const std::string& key : keys) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, backend.Describe(key));
    if (info.kind == EntryKind::kOpaque ||
        internal::StartsWith(info.shape, batch_size))
      continue;
    if (info.kind == EntryKind::kTensor) {
      return Invalid(Key(key), ": shape ", ShapeToString(info.shape),
                     " does not start with the batch size ",
                     ShapeToString(batch_size));
    }
    TDICT_ASSIGN_OR_RETURN(const Entry entry, backend.Get(key));
    const auto* values = entry.As<NonTensor>();
    if (const auto* child = entry.As<TensorDict>()) {
      TDICT_RETURN_IF_ERROR(
          Annotate(Rebatch(*child, batch_size, phase, &backend), Key(key)));
    } else if (values == nullptr || !values->is_uniform()) {
      TDICT_RETURN_IF_ERROR(
          Annotate(internal::CheckFits(entry, batch_size), Key(key)));
    } else if (MemoryBackend* memory = MemoryBackend::Of(dict);
               memory != nullptr && phase == Phase::kCommit) {
      memory->Put(
          key, internal::NonTensorAccess::Uniform(values->at(0), batch_size));
    }
  }
  return phase == Phase::kCommit
             ? backend.ChangeShape(batch_size, names, phase, parent)
             : absl::OkStatus();
}

// Gives `dict` and its children `leading` as their first names.
absl::Status Name(const TensorDict& dict, const DimNames& leading,
                  Phase phase) {
  DimNames names = dict.names();
  std::copy(leading.begin(), leading.end(), names.begin());
  for (const std::optional<std::string>& name : names) {
    if (name && std::count(names.begin(), names.end(), name) > 1)
      return Invalid("the dimension name ", internal::Quote(*name), " repeats");
  }
  TDICT_RETURN_IF_ERROR(dict.backend().ChangeShape(
      dict.batch_size(), Normalized(names, names.size()), phase));
  if (const auto* stack = internal::LazyStackBackend::Of(dict)) {
    // ChangeShape() has named the members, but in the first phase checks none.
    if (phase == Phase::kCommit) return absl::OkStatus();
    names.erase(names.begin() + stack->stack_dim());
    for (const TensorDict& member : stack->members())
      TDICT_RETURN_IF_ERROR(Name(member, names, phase));
    return absl::OkStatus();
  }
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> keys,
                         dict.backend().Keys());
  for (const std::string& key : keys) {
    const absl::StatusOr<EntryInfo> info = dict.backend().Describe(key);
    if (!info.ok() || info->kind != EntryKind::kDict) continue;
    TDICT_ASSIGN_OR_RETURN(const TensorDict child, dict.GetDict(key));
    TDICT_RETURN_IF_ERROR(Name(child, leading, phase));
  }
  return absl::OkStatus();
}

}  // namespace

Entry::Entry(Tensor tensor) : data_(std::move(tensor)) {}
Entry::Entry(NestedTensor nested) : data_(std::move(nested)) {}
Entry::Entry(TensorDict dict) : data_(std::move(dict)) {}
Entry::Entry(NonTensor non_tensor) : data_(std::move(non_tensor)) {}
Entry::Entry(Value value) : data_(NonTensor(std::move(value))) {}
Entry::Entry(Opaque opaque) : data_(std::move(opaque)) {}
Entry::Entry(const Entry& other) = default;
Entry::Entry(Entry&& other) noexcept = default;
Entry& Entry::operator=(const Entry& other) & = default;
Entry& Entry::operator=(Entry&& other) & noexcept = default;
Entry::~Entry() = default;

EntryInfo Entry::Describe() const {
  if (const auto* tensor = As<Tensor>())
    return {.kind = kind(), .dtype = tensor->dtype(), .shape = tensor->shape()};
  EntryInfo info{.kind = kind()};
  if (const auto* dict = As<TensorDict>()) info.shape = dict->batch_size();
  if (const auto* values = As<NonTensor>()) info.shape = values->shape();
  if (const auto* nested = As<NestedTensor>()) {
    const std::optional<int> axis = nested->ragged_axis();
    info.dtype = nested->dtype();
    info.shape = internal::Concat(
        {nested->size()},
        axis ? internal::WithSize(nested->values().shape(), *axis, -1)
             : Shape(nested->component_rank(), -1));
  }
  return info;
}

TensorDict::TensorDict() : TensorDict(*Create({})) {}

absl::StatusOr<TensorDict> TensorDict::Create(const Shape& batch_size) {
  TDICT_RETURN_IF_ERROR(CountElements(batch_size).status());
  return TensorDict(std::make_shared<MemoryBackend>(batch_size));
}

absl::StatusOr<TensorDict> TensorDict::Create(
    const Shape& batch_size,
    const std::vector<std::pair<Key, Entry>>& entries) {
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, Create(batch_size));
  for (const auto& [key, entry] : entries)
    TDICT_RETURN_IF_ERROR(dict.Set(key, entry));
  return dict;
}

const Shape& TensorDict::batch_size() const { return backend_->batch_size(); }

absl::Status TensorDict::SetBatchSize(const Shape& batch_size) {
  TDICT_RETURN_IF_ERROR(CountElements(batch_size).status());
  TDICT_RETURN_IF_ERROR(Rebatch(*this, batch_size, Phase::kCheck));
  return Rebatch(*this, batch_size, Phase::kCommit);
}

DimNames TensorDict::names() const {
  return backend_->names().empty() ? DimNames(rank()) : backend_->names();
}

absl::Status TensorDict::SetNames(const DimNames& names) {
  if (names.size() != batch_size().size())
    return Invalid(names.size(), " names cannot name batch size ",
                   ShapeToString(batch_size()));
  TDICT_RETURN_IF_ERROR(Name(*this, names, Phase::kCheck));
  return Name(*this, names, Phase::kCommit);
}

bool TensorDict::is_locked() const { return backend_->is_locked(); }

void TensorDict::Lock() { backend_->SetLocked(true); }

void TensorDict::Unlock() { backend_->SetLocked(false); }

absl::StatusOr<std::vector<Key>> TensorDict::Keys(
    const KeysOptions& options) const {
  std::vector<Key> keys;
  TDICT_RETURN_IF_ERROR(AppendKeys(*this, {}, options, keys));
  return keys;
}

bool TensorDict::Contains(const Key& key) const {
  if (key.empty()) return true;
  if (const auto* stack = internal::LazyStackBackend::Of(*this)) {
    return std::all_of(
        stack->members().begin(), stack->members().end(),
        [&](const TensorDict& member) { return member.Contains(key); });
  }
  if (const MemoryBackend* memory = MemoryBackend::Of(*this)) {
    const Entry* entry = memory->Find(key.names()[0]);
    if (entry == nullptr || key.size() == 1) return entry != nullptr;
    return entry->kind() == EntryKind::kDict &&
           entry->As<TensorDict>()->Contains(Key(key.names().subspan(1)));
  }
  const absl::StatusOr<TensorDict> exemplar = internal::ExemplarOf(*this);
  return exemplar.ok() && exemplar->Describe(key).ok();
}

absl::StatusOr<EntryInfo> TensorDict::Describe(const Key& key) const {
  if (key.empty()) return Entry(*this).Describe();
  return WithParent(*this, key, [&](const Backend& parent) {
    return parent.Describe(key.names().back());
  });
}

absl::StatusOr<Entry> TensorDict::Get(const Key& key) const {
  if (key.size() == 1) return backend_->Get(key.names()[0]);
  Entry entry = *this;
  for (const std::string& name : key.names()) {
    const auto* parent = entry.As<TensorDict>();
    if (parent == nullptr)
      return internal::NotFound("there is no key ", key, ": ",
                                KindName(entry.kind()), " has no entries");
    TDICT_ASSIGN_OR_RETURN(entry, Annotate(parent->backend_->Get(name), key));
  }
  return entry;
}

absl::StatusOr<Tensor> TensorDict::GetTensor(const Key& key) const {
  return GetAs<Tensor>(*this, key, EntryKind::kTensor);
}

absl::StatusOr<absl::Span<std::byte>> TensorDict::GetBytes(
    const Key& key, DType dtype, bool writable, Storage& storage) const {
  // Copying the handle of a leaf would take most of the time.
  const Tensor* leaf = FindInMemory(*this, key);
  std::optional<Tensor> fetched;
  if (leaf == nullptr || (!writable && !leaf->is_contiguous())) {
    TDICT_ASSIGN_OR_RETURN(fetched, GetTensor(key));
    if (!writable) {
      TDICT_ASSIGN_OR_RETURN(fetched, fetched->Contiguous());
    }
    leaf = &*fetched;
  }
  const absl::StatusOr<std::byte*> first =
      internal::TensorAccess::TypedData(*leaf, dtype, writable);
  if (!first.ok()) return internal::Annotate(first.status(), key);
  storage = leaf->storage();
  return absl::MakeSpan(*first, leaf->nbytes());
}

absl::StatusOr<NestedTensor> TensorDict::GetNested(const Key& key) const {
  return GetAs<NestedTensor>(*this, key, EntryKind::kNested);
}

absl::StatusOr<TensorDict> TensorDict::GetDict(const Key& key) const {
  return GetAs<TensorDict>(*this, key, EntryKind::kDict);
}

absl::StatusOr<Value> TensorDict::GetValue(const Key& key) const {
  TDICT_ASSIGN_OR_RETURN(const NonTensor values,
                         GetAs<NonTensor>(*this, key, EntryKind::kNonTensor));
  return values.ToValue();
}

absl::Status TensorDict::Flush() const { return backend_->Flush(); }

}  // namespace tdict
