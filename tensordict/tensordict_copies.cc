// The methods of TensorDict that make copies, and those for one entry.
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::Invalid;
using internal::LazyStackBackend;
using internal::MemoryBackend;
using internal::Rows;

// `dict` with the dimensions of `mask` merged into one, and the rows to take.
absl::StatusOr<std::pair<TensorDict, std::vector<int64_t>>> Masked(
    const TensorDict& dict, const Tensor& mask) {
  TDICT_ASSIGN_OR_RETURN(std::vector<int64_t> rows,
                         internal::MaskPositions(mask, dict.batch_size()));
  if (mask.rank() == 1) return std::pair(dict, std::move(rows));
  TensorDict source = dict;
  if (MemoryBackend::Of(dict) == nullptr && mask.rank() > 1 && !rows.empty()) {
    // Only the leading rows that the mask touches are read.
    const int64_t inner = mask.numel() / mask.shape()[0];
    std::vector<int64_t> touched;
    for (int64_t& row : rows) {
      if (touched.empty() || touched.back() != row / inner)
        touched.push_back(row / inner);
      row = (std::ssize(touched) - 1) * inner + row % inner;
    }
    TDICT_ASSIGN_OR_RETURN(source, dict.Gather(touched));
  }
  const internal::Dims shape = source.batch_size();
  TDICT_ASSIGN_OR_RETURN(TensorDict flat,
                         source.Reshape(internal::Concat(
                             {internal::Product(shape.first(mask.rank()))},
                             shape.subspan(mask.rank()))));
  return std::pair(std::move(flat), std::move(rows));
}

// Copies all of `dict`, and visits each of its files once. Reading leaf by
// leaf would open them all for every leaf.
absl::StatusOr<TensorDict> ReadFileByFile(const TensorDict& dict) {
  std::vector<int64_t> starts = dict.backend().FileStarts();
  starts.push_back(dict.batch_size()[0]);
  std::vector<TensorDict> parts;
  for (int64_t begin = 0; const int64_t end : starts) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict view,
                           dict.Index({Slice(std::exchange(begin, end), end)}));
    TDICT_ASSIGN_OR_RETURN(parts.emplace_back(), view.Materialize());
  }
  return Cat(parts);
}

// A dict through which one entry can be indexed: the entry itself if it is a
// dict, and otherwise a view that holds only that leaf.
struct Focus {
  TensorDict dict;
  Key key;  // Of the entry within `dict`.

  static absl::StatusOr<Focus> On(const TensorDict& root, const Key& key) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, root.Describe(key));
    const bool leaf = info.kind != EntryKind::kDict;
    TDICT_ASSIGN_OR_RETURN(
        TensorDict dict,
        root.GetDict(Key(key.names().first(key.size() - size_t{leaf}))));
    if (!leaf) return Focus{std::move(dict), {}};
    const std::string& name = key.names().back();
    TDICT_ASSIGN_OR_RETURN(dict, info.kind == EntryKind::kTensor
                                     ? dict.backend().Isolate(name)
                                     : dict.Select({Key(name)}));
    if (dict.rank() == 0 && !info.shape.empty() &&
        MemoryBackend::Of(dict) != nullptr)
      TDICT_RETURN_IF_ERROR(dict.SetBatchSize({info.shape[0]}));
    return Focus{std::move(dict), name};
  }
};

}  // namespace

absl::StatusOr<TensorDict> TensorDict::Clone() const {
  if (const auto* stack = LazyStackBackend::Of(*this))
    return stack->MapMembers(
        [&](size_t i) { return stack->members()[i].Clone(); });
  TDICT_RETURN_IF_ERROR(backend_->CheckMembers());
  return internal::MapEntries(*this,
                              [](const std::string&, const Entry& entry) {
                                return internal::CloneEntry(entry);
                              });
}

absl::StatusOr<TensorDict> TensorDict::Materialize() const {
  if (const auto* stack = LazyStackBackend::Of(*this)) {
    TDICT_ASSIGN_OR_RETURN(TensorDict stacked,
                           Stack(stack->members(), stack->stack_dim()));
    if (!stack->names().empty())
      TDICT_RETURN_IF_ERROR(stacked.SetNames(stack->names()));
    return stacked;
  }
  TDICT_RETURN_IF_ERROR(backend_->CheckMembers());
  if (!backend_->FileStarts().empty()) return ReadFileByFile(*this);
  return internal::MapEntries(
      *this,
      [](const std::string&, const Entry& entry) -> absl::StatusOr<Entry> {
        if (const auto* child = entry.As<TensorDict>())
          return child->Materialize();
        return internal::CloneEntry(entry);
      });
}

absl::StatusOr<TensorDict> TensorDict::Gather(absl::Span<const int64_t> rows,
                                              int dim) const {
  TDICT_ASSIGN_OR_RETURN(const Rows resolved,
                         Rows::Resolve(batch_size(), dim, rows));
  backend_->RequestIfCold(resolved);
  return backend_->Gather(resolved);
}

absl::StatusOr<TensorDict> TensorDict::MaskedSelect(const Tensor& mask) const {
  TDICT_ASSIGN_OR_RETURN(const auto masked, Masked(*this, mask));
  return masked.first.Gather(masked.second);
}

absl::Status TensorDict::MaskedSelectInto(const Tensor& mask,
                                          TensorDict& out) const {
  TDICT_ASSIGN_OR_RETURN(const auto masked, Masked(*this, mask));
  return masked.first.GatherInto(masked.second, out);
}

absl::StatusOr<Entry> TensorDict::GetAt(const Key& key, IndexSpan index) const {
  TDICT_ASSIGN_OR_RETURN(const Focus focus, Focus::On(*this, key));
  TDICT_ASSIGN_OR_RETURN(const TensorDict view,
                         Annotate(focus.dict.Index(index), key));
  return view.Get(focus.key);
}

absl::StatusOr<Entry> TensorDict::GatherAt(const Key& key,
                                           absl::Span<const int64_t> rows,
                                           int dim) const {
  TDICT_ASSIGN_OR_RETURN(const Focus focus, Focus::On(*this, key));
  TDICT_ASSIGN_OR_RETURN(const TensorDict gathered,
                         Annotate(focus.dict.Gather(rows, dim), key));
  return gathered.Get(focus.key);
}

absl::Status TensorDict::Write(const Key& key, const Entry& source) const {
  return WriteAt(key, {}, source);
}

absl::Status TensorDict::WriteAt(const Key& key, IndexSpan index,
                                 const Entry& source) const {
  const auto write = [&] {
    TDICT_ASSIGN_OR_RETURN(const Focus focus, Focus::On(*this, key));
    TDICT_ASSIGN_OR_RETURN(const TensorDict view, focus.dict.Index(index));
    if (focus.key.empty()) {
      if (const auto* dict = source.As<TensorDict>()) return view.Write(*dict);
      return Invalid("cannot write ", internal::KindName(source.kind()),
                     " to a dict");
    }
    // A tensor is broadcast to a dense leaf, as a dict with no entries beside
    // it is.
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info,
                           focus.dict.Describe(focus.key));
    const bool dense =
        info.kind == EntryKind::kTensor && source.kind() == EntryKind::kTensor;
    TDICT_ASSIGN_OR_RETURN(
        const TensorDict wrapped,
        Create(dense ? source.As<Tensor>()->shape() : view.batch_size(),
               {{focus.key, source}}));
    return view.Write(wrapped);
  };
  return Annotate(write(), "cannot write ", key);
}

absl::Status TensorDict::WriteScalar(const Key& key, IndexSpan index,
                                     Scalar value) const {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, Describe(key));
  if (info.kind != EntryKind::kTensor)
    return Invalid("cannot write a number to ", key, ", which is ",
                   internal::KindName(info.kind));
  TDICT_ASSIGN_OR_RETURN(
      Tensor source,
      Annotate(Tensor::Full(info.dtype, {}, value), "cannot write ", key));
  return WriteAt(key, index, Entry(std::move(source)));
}

}  // namespace tdict
