// Stack and Cat of dicts.
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"

namespace tdict {
namespace internal {
namespace {

template <typename T>
std::vector<const T*> AllAs(absl::Span<const Entry* const> entries) {
  std::vector<const T*> typed(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) typed[i] = entries[i]->As<T>();
  return typed;
}

// The same entries in memory. A lazy stack is stacked, so that keys which only
// some members have are refused and not dropped.
absl::StatusOr<TensorDict> InMemory(const TensorDict& dict) {
  if (LazyStackBackend::Of(dict) != nullptr) return dict.Materialize();
  return MapEntries(
      dict, [](const std::string&, const Entry& entry) { return entry; });
}

// The boundaries of `parts`, end to end.
std::optional<Boundaries> JoinBoundaries(
    absl::Span<const MemoryBackend* const> parts) {
  std::vector<int64_t> starts;
  for (int64_t offset = 0; const MemoryBackend* part : parts) {
    const int64_t rows = part->batch_size()[0];
    if (const std::optional<Boundaries>& own = part->given_boundaries())
      own->AppendTo(starts, rows, offset);
    offset += rows;
  }
  if (starts.empty()) return std::nullopt;
  return Boundaries(std::move(starts));
}

absl::StatusOr<TensorDict> JoinDicts(absl::Span<const TensorDict* const> dicts,
                                     Join join, int dim) {
  if (dicts.empty()) return Invalid("there are no dicts to join");
  const bool stacking = join == Join::kStack;
  const Shape& model = dicts[0]->batch_size();
  TDICT_ASSIGN_OR_RETURN(dim, WrapDim(dim, model.size() + size_t{stacking}));
  Shape batch_size = model;
  DimNames names = dicts[0]->backend().names();
  if (stacking) batch_size.insert(batch_size.begin() + dim, 0);
  if (stacking && !names.empty()) names.emplace(names.begin() + dim);
  batch_size[dim] = 0;

  std::vector<TensorDict> loaded;
  std::vector<const MemoryBackend*> parts(dicts.size());
  for (size_t i = 0; i < dicts.size(); ++i) {
    const Shape& own = dicts[i]->backend().batch_size();
    if (own.size() != model.size() ||
        (stacking ? !StartsWith(own, model)
                  : own != WithSize(model, dim, own[dim])) ||
        __builtin_add_overflow(batch_size[dim], stacking ? 1 : own[dim],
                               &batch_size[dim])) {
      return Invalid("cannot join batch size ", ShapeToString(own),
                     " at position ", i, " with ", ShapeToString(model),
                     " along dimension ", dim);
    }
    parts[i] = MemoryBackend::Of(*dicts[i]);
    if (parts[i] == nullptr) {
      TDICT_ASSIGN_OR_RETURN(loaded.emplace_back(), InMemory(*dicts[i]));
      parts[i] = MemoryBackend::Of(loaded.back());
    }
    for (size_t k = 0; parts[i]->size() > parts[0]->size(); ++k) {
      if (parts[0]->Find(parts[i]->name(k)) == nullptr)
        return Invalid(Quote(parts[i]->name(k)),
                       ": the dict at position 0 lacks this key");
    }
  }
  TDICT_RETURN_IF_ERROR(CountElements(batch_size).status());

  std::vector<const Entry*> entries(parts.size());
  const auto join_entries = [&](size_t k) -> absl::StatusOr<Entry> {
    const std::string& name = parts[0]->name(k);
    for (size_t i = 0; i < parts.size(); ++i) {
      entries[i] = parts[i]->Find(name, k);
      if (entries[i] == nullptr)
        return Invalid("the dict at position ", i, " lacks this key");
    }
    return JoinEntries(entries, join, dim);
  };
  TDICT_ASSIGN_OR_RETURN(
      TensorDict joined,
      parts[0]->Derive(std::move(batch_size), std::move(names), join_entries));
  if (!stacking && dim == 0)
    joined.backend().SetBoundaries(JoinBoundaries(parts));
  return joined;
}

absl::StatusOr<TensorDict> JoinAll(absl::Span<const TensorDict> dicts,
                                   Join join, int dim) {
  std::vector<const TensorDict*> pointers(dicts.size());
  for (size_t i = 0; i < dicts.size(); ++i) pointers[i] = &dicts[i];
  return JoinDicts(pointers, join, dim);
}

}  // namespace

absl::StatusOr<Entry> JoinEntries(absl::Span<const Entry* const> entries,
                                  Join join, int dim) {
  const Entry& first = *entries[0];
  for (const Entry* entry : entries) {
    if (entry->kind() != first.kind())
      return Invalid("cannot join ", KindName(entry->kind()), " with ",
                     KindName(first.kind()));
  }
  if (first.kind() == EntryKind::kTensor)
    return JoinTensors(AllAs<Tensor>(entries), join, dim);
  if (first.kind() == EntryKind::kDict)
    return JoinDicts(AllAs<TensorDict>(entries), join, dim);
  if (first.kind() == EntryKind::kNonTensor)
    return NonTensorAccess::Joined(AllAs<NonTensor>(entries), join, dim);
  if (first.kind() == EntryKind::kOpaque) {
    const Opaque& model = *first.As<Opaque>();
    for (const Opaque* opaque : AllAs<Opaque>(entries)) {
      if (opaque->description != model.description ||
          opaque->bytes.value_or(Tensor()).data() !=
              model.bytes.value_or(Tensor()).data()) {
        return Invalid("cannot join different opaque values");
      }
    }
    return first;
  }
  if (join != Join::kCat || dim != 0)
    return Unimplemented(
        "nested tensors can only be concatenated, along dimension 0; use "
        "LazyStack()");
  std::vector<NestedTensor> nested;
  for (const NestedTensor* part : AllAs<NestedTensor>(entries))
    nested.push_back(*part);
  return Cat(nested);
}

}  // namespace internal

absl::StatusOr<TensorDict> Stack(absl::Span<const TensorDict> dicts, int dim) {
  return internal::JoinAll(dicts, internal::Join::kStack, dim);
}

absl::StatusOr<TensorDict> Cat(absl::Span<const TensorDict> dicts, int dim) {
  return internal::JoinAll(dicts, internal::Join::kCat, dim);
}

}  // namespace tdict
