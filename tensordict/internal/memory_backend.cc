#include "tdict/tensordict/internal/memory_backend.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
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
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/key_filter.h"

namespace tdict::internal {
namespace {

// Most names are a few letters, which take less time than a call to memcmp.
inline bool SameName(std::string_view a, std::string_view b) {
  const size_t size = a.size();
  if (size != b.size()) return false;
  if (size == 0 || size > 8) return a == b;
  if (size < 4)
    return a[0] == b[0] && a[size / 2] == b[size / 2] &&
           a[size - 1] == b[size - 1];
  return std::memcmp(a.data(), b.data(), 4) == 0 &&
         std::memcmp(&a[size - 4], &b[size - 4], 4) == 0;
}

absl::Status InKey(const absl::Status& status, std::string_view name) {
  return Annotate(status, Quote(name));
}

}  // namespace

const Capabilities MemoryBackend::kCapabilities = {.get_copies = false,
                                                   .may_alias = false};

MemoryBackend::~MemoryBackend() {
  for (const Entry& held : entries_) Pin(held, -1);
}

KeyTable& MemoryBackend::OwnKeys() {
  if (keys_.use_count() != 1)
    keys_ = keys_ ? std::make_shared<KeyTable>(*keys_)
                  : std::make_shared<KeyTable>();
  // use_count() is a relaxed load, and another thread may have just read the
  // table through a view that it then dropped.
  std::atomic_thread_fence(std::memory_order_acquire);
  return *keys_;
}

const Entry* MemoryBackend::Find(std::string_view name, size_t hint) const {
  if (hint < size() && SameName(keys_->names()[hint], name))
    return &entries_[hint];
  const int64_t position = keys_ ? keys_->Find(name, hint) : -1;
  return position < 0 ? nullptr : &entries_[position];
}

void MemoryBackend::Release(const Entry& entry) const {
  Pin(entry, -1);
  if (const auto* child = entry.As<TensorDict>()) SetDepth(*child, 0);
}

void MemoryBackend::Put(std::string_view name, Entry entry) {
  Pin(entry, 1);
  if (const Entry* old = Find(name)) {
    Release(*old);
    entries_[old - entries_.data()] = std::move(entry);
    return;
  }
  OwnKeys().Append(name);
  entries_.push_back(std::move(entry));
}

absl::StatusOr<TensorDict> MemoryBackend::Derive(
    Shape new_batch_size, DimNames new_names,
    absl::FunctionRef<absl::StatusOr<Entry>(size_t)> make) const {
  auto derived = std::make_shared<MemoryBackend>(std::move(new_batch_size),
                                                 std::move(new_names));
  derived->keys_ = keys_;
  derived->SetAttributes(attributes());
  derived->entries_.reserve(size());
  for (size_t i = 0; i < size(); ++i) {
    absl::StatusOr<Entry> made = make(i);
    if (!made.ok()) return InKey(made.status(), name(i));
    derived->Pin(*made, 1);
    derived->entries_.push_back(*std::move(made));
  }
  return TensorDict(std::move(derived));
}

absl::Status MemoryBackend::ChangeAttribute(Owner owner, std::string_view name,
                                            const Attribute* attribute,
                                            Phase phase) {
  if (phase == Phase::kCheck) return absl::OkStatus();
  Attributes list = attributes().Take(owner);
  if (attribute != nullptr) {
    PutAttribute(list, *attribute);
  } else {
    std::erase_if(list, [&](const auto& old) { return old->name == name; });
  }
  PutAttributes(owner, std::move(list));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> MemoryBackend::Keys() const {
  return keys_ ? keys_->names() : std::vector<std::string>();
}

absl::StatusOr<EntryInfo> MemoryBackend::Describe(std::string_view name) const {
  if (const Entry* found = Find(name)) return found->Describe();
  return NoSuchKey(name);
}

absl::StatusOr<Entry> MemoryBackend::Get(std::string_view name) const {
  const Entry* found = Find(name);
  if (found == nullptr) return NoSuchKey(name);
  if (const auto* child = found->As<TensorDict>()) NoteDepthOf(*child);
  return *found;
}

absl::Status MemoryBackend::Set(std::string_view name, Entry entry,
                                Phase phase) {
  if (phase == Phase::kCheck) return absl::OkStatus();
  PutAttributes(name, {});
  Put(name, std::move(entry));
  if (const auto* child = Find(name)->As<TensorDict>())
    SetDepth(*child, depth() + 1);
  return absl::OkStatus();
}

absl::Status MemoryBackend::Erase(std::string_view name, Phase phase) {
  const int64_t position = keys_->Find(name);
  // A dict that is twice a member of one lazy stack is asked twice.
  if (phase == Phase::kCheck || position < 0) return absl::OkStatus();
  PutAttributes(name, {});
  Release(entries_[position]);
  OwnKeys().Erase(position);
  entries_.erase(entries_.begin() + position);
  return absl::OkStatus();
}

absl::Status MemoryBackend::Rename(std::string_view from, std::string_view to,
                                   Phase phase) {
  const int64_t position = keys_->Find(from);
  if (phase == Phase::kCheck || position < 0) return absl::OkStatus();
  PutAttributes(to, attributes().Of(from));
  PutAttributes(from, {});
  OwnKeys().Rename(position, to);
  return absl::OkStatus();
}

absl::Status MemoryBackend::OnChangeShape(const Shape& new_batch_size,
                                          const DimNames& /*new_names*/,
                                          Phase phase) {
  if (phase == Phase::kCommit &&
      new_batch_size.empty() != batch_size().empty()) {
    for (const Entry& held : entries_)
      AddPin(held, new_batch_size.empty() ? -1 : 1);
  }
  return absl::OkStatus();
}

absl::Status MemoryBackend::Adopt(const MemoryBackend& fresh, Phase phase,
                                  const Backend* parent) {
  TDICT_RETURN_IF_ERROR(
      ChangeShape(fresh.batch_size(), fresh.names(), phase, parent));
  for (size_t i = size(); i-- > 0;) {
    if (fresh.Find(name(i), i) == nullptr)
      TDICT_RETURN_IF_ERROR(Erase(std::string(name(i)), phase));
  }
  const auto plain_dict = [](const Entry* entry) {
    return entry != nullptr && entry->kind() == EntryKind::kDict
               ? Of(*entry->As<TensorDict>())
               : nullptr;
  };
  for (size_t i = 0; i < fresh.size(); ++i) {
    MemoryBackend* child = plain_dict(Find(fresh.name(i), i));
    const MemoryBackend* fresh_child = plain_dict(&fresh.entry(i));
    TDICT_RETURN_IF_ERROR(InKey(child != nullptr && fresh_child != nullptr
                                    ? child->Adopt(*fresh_child, phase, this)
                                    : Set(fresh.name(i), fresh.entry(i), phase),
                                fresh.name(i)));
  }
  if (phase == Phase::kCommit) {
    SetAttributes(fresh.attributes());
    SetBoundaries(fresh.given_boundaries());
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> MemoryBackend::View(const Window& window) const {
  Shape shape = window.shape();
  for (size_t d = window.origin.size(); d < batch_size().size(); ++d)
    shape.push_back(batch_size()[d]);
  auto view = std::make_shared<MemoryBackend>(
      std::move(shape), ViewNames(names(), window), is_locked());
  view->keys_ = keys_;
  PassOn(window, *view);
  view->entries_.reserve(size());
  // Only a window that adds dimensions or elements can push a leaf past the
  // limits.
  const bool grows =
      window.axes.size() > window.origin.size() || window.Repeats();
  // Not through Derive(): its moves of each handle cost more than the view
  // does.
  for (size_t i = 0; i < size(); ++i) {
    if (const auto* tensor = entries_[i].As<Tensor>()) {
      view->entries_.emplace_back(ViewOf(*tensor, window));
    } else {
      absl::StatusOr<Entry> viewed = ViewEntry(entries_[i], window);
      if (!viewed.ok()) return InKey(viewed.status(), name(i));
      view->Pin(view->entries_.emplace_back(*std::move(viewed)), 1);
    }
    if (const Entry& added = view->entries_.back();
        grows && added.kind() != EntryKind::kNested) {
      TDICT_RETURN_IF_ERROR(
          InKey(CountElements(added.Describe().shape).status(), name(i)));
    }
  }
  return TensorDict(std::move(view));
}

absl::StatusOr<TensorDict> MemoryBackend::Isolate(std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(Entry leaf, Get(name));
  auto isolated = std::make_shared<MemoryBackend>(leaf.Describe().shape);
  isolated->Put(name, std::move(leaf));
  return TensorDict(std::move(isolated));
}

absl::StatusOr<TensorDict> MemoryBackend::Filtered(
    const KeyFilter& filter) const {
  auto kept = std::make_shared<MemoryBackend>(batch_size(), names());
  PassOn(Window(), *kept);
  for (size_t i = 0; i < size(); ++i) {
    const KeyFilter* within = filter.Find(name(i));
    if (within == nullptr) continue;
    const auto* child = entries_[i].As<TensorDict>();
    TDICT_ASSIGN_OR_RETURN(
        Entry entry, child != nullptr ? absl::StatusOr<Entry>(
                                            child->backend().Filtered(*within))
                                      : entries_[i]);
    kept->Put(name(i), std::move(entry));
  }
  return TensorDict(std::move(kept));
}

absl::StatusOr<TensorDict> MemoryBackend::Gather(const Rows& rows) const {
  return Derive(WithSize(batch_size(), rows.dim(), rows.size()), names(),
                [&](size_t i) { return GatherEntry(entries_[i], rows); });
}

absl::Status MemoryBackend::GatherInto(const Rows& rows,
                                       MemoryBackend& out) const {
  for (size_t i = 0; i < size(); ++i) {
    const Entry& to = *out.Find(name(i), i);
    if (const auto* tensor = entries_[i].As<Tensor>()) {
      TDICT_RETURN_IF_ERROR(GatherChecked(*tensor, rows, *to.As<Tensor>()));
    } else if (const auto* child = entries_[i].As<TensorDict>()) {
      TDICT_RETURN_IF_ERROR(
          child->backend().GatherInto(rows, *Of(*to.As<TensorDict>())));
    } else {
      TDICT_ASSIGN_OR_RETURN(Entry gathered, GatherEntry(entries_[i], rows));
      out.Put(name(i), std::move(gathered));
    }
  }
  return absl::OkStatus();
}

absl::Status MemoryBackend::PlaceLeaf(std::string_view name, const Rows& rows,
                                      absl::Span<const int64_t> places,
                                      const Tensor& out) const {
  PlaceRows(*Find(name)->As<Tensor>(), rows, places, out);
  return absl::OkStatus();
}

void MemoryBackend::ListPages(const Rows& rows, PageList& pages) const {
  for (const Entry& held : entries_) {
    if (const auto* tensor = held.As<Tensor>())
      internal::ListPages(*tensor, &rows, pages);
    if (const auto* child = held.As<TensorDict>())
      child->backend().ListPages(rows, pages);
    const auto* nested = held.As<NestedTensor>();
    if (nested == nullptr || rows.dim() != 0 ||
        !IsOnDisk(nested->values().storage()))
      continue;
    for (const int64_t row : rows.positions()) {
      if (const absl::StatusOr<Tensor> one = nested->Component(row); one.ok())
        internal::ListPages(*one, nullptr, pages);
    }
  }
}

absl::Status MemoryBackend::Refill(const TensorDict& result) {
  return ForEachEntry(result, [&](const std::string& key, const Entry& from) {
    const Entry* to = Find(key);
    if (to == nullptr) return NoSuchKey(key);
    if (to->kind() == EntryKind::kDict && from.kind() == EntryKind::kDict)
      return Of(*to->As<TensorDict>())->Refill(*from.As<TensorDict>());
    if (to->kind() == EntryKind::kTensor && from.kind() == EntryKind::kTensor)
      return to->As<Tensor>()->Write(*from.As<Tensor>());
    Put(key, from);
    return absl::OkStatus();
  });
}

template <typename Writer>
absl::Status MemoryBackend::ForEachPair(const TensorDict& source,
                                        const Writer& write) const {
  size_t position = 0;
  return ForEachEntry(source, [&](const std::string& key, const Entry& from) {
    const Entry* to = Find(key, position++);
    if (to == nullptr) return NoSuchKey(key);
    const absl::Status status = write(*to, from);
    return status.ok() ? status : InKey(status, key);
  });
}

absl::Status MemoryBackend::Write(const Rows* rows, const TensorDict& source,
                                  Phase phase) const {
  return ForEachPair(source, [&](const Entry& to, const Entry& from) {
    return WriteEntry(to, rows, from, batch_size().size(), phase);
  });
}

absl::Status MemoryBackend::WriteThrough(const Window& window,
                                         const TensorDict& source,
                                         Phase phase) const {
  return ForEachPair(source, [&](const Entry& to, const Entry& from) {
    const auto* child = to.As<TensorDict>();
    const auto* child_source = from.As<TensorDict>();
    if (child != nullptr && child_source != nullptr && Of(*child) != nullptr &&
        child->backend().batch_size() == batch_size() &&
        child_source->backend().batch_size() == source.backend().batch_size()) {
      return Of(*child)->WriteThrough(window, *child_source, phase);
    }
    TDICT_ASSIGN_OR_RETURN(const Entry view, ViewEntry(to, window));
    return WriteEntry(view, nullptr, from, source.rank(), phase);
  });
}

absl::Status MemoryBackend::Flush() const {
  for (const Entry& held : entries_) {
    if (const auto* tensor = held.As<Tensor>())
      TDICT_RETURN_IF_ERROR(tdict::Flush(*tensor));
    if (const auto* nested = held.As<NestedTensor>())
      TDICT_RETURN_IF_ERROR(tdict::Flush(nested->values()));
    if (const auto* child = held.As<TensorDict>())
      TDICT_RETURN_IF_ERROR(child->Flush());
  }
  return absl::OkStatus();
}

void MemoryBackend::ForEachHeld(
    absl::FunctionRef<void(const TensorDict&)> visit) const {
  for (const Entry& held : entries_) {
    if (const auto* child = held.As<TensorDict>()) visit(*child);
  }
}

absl::StatusOr<TensorDict> MapEntries(
    const TensorDict& dict,
    absl::FunctionRef<absl::StatusOr<Entry>(const std::string&, const Entry&)>
        make) {
  if (const MemoryBackend* memory = MemoryBackend::Of(dict)) {
    TDICT_ASSIGN_OR_RETURN(
        TensorDict derived,
        memory->Derive(memory->batch_size(), memory->names(), [&](size_t i) {
          return make(memory->name(i), memory->entry(i));
        }));
    derived.backend().SetBoundaries(memory->given_boundaries());
    return derived;
  }
  auto mapped = std::make_shared<MemoryBackend>(dict.batch_size(),
                                                dict.backend().names());
  TDICT_RETURN_IF_ERROR(mapped->InheritFrom(dict.backend()));
  TDICT_RETURN_IF_ERROR(
      ForEachEntry(dict, [&](const std::string& name, const Entry& entry) {
        absl::StatusOr<Entry> made = make(name, entry);
        if (!made.ok()) return InKey(made.status(), name);
        mapped->Put(name, *std::move(made));
        return absl::OkStatus();
      }));
  return TensorDict(std::move(mapped));
}

}  // namespace tdict::internal
