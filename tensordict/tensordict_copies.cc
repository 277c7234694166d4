// The methods of TensorDict that move elements.
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/internal/strided_copy.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::Invalid;
using internal::LazyStackBackend;
using internal::MemoryBackend;
using internal::Phase;
using internal::Rows;

absl::Status CheckOutput(const TensorDict& dict, const Rows& rows,
                         const TensorDict& out) {
  const MemoryBackend* memory = MemoryBackend::Of(out);
  if (memory == nullptr) return Invalid("the output must be a dict in memory");
  const Shape batch_size =
      internal::WithSize(dict.batch_size(), rows.dim(), rows.size());
  if (out.batch_size() != batch_size)
    return Invalid("the output has batch size ",
                   ShapeToString(out.batch_size()), ", but the result has ",
                   ShapeToString(batch_size));
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         dict.backend().Keys());
  if (memory->size() > names.size())
    return Invalid(
        "the output has keys that the result lacks, and they would be left "
        "stale");
  for (size_t i = 0; i < names.size(); ++i) {
    const auto check = [&] {
      TDICT_ASSIGN_OR_RETURN(EntryInfo info, dict.backend().Describe(names[i]));
      const Entry* to = memory->Find(names[i], i);
      if (to == nullptr) return internal::NotFound("the output lacks this key");
      if (to->kind() != info.kind)
        return Invalid("the output is ", internal::KindName(to->kind()),
                       ", but the result is ", internal::KindName(info.kind));
      if (const auto* child = to->As<TensorDict>()) {
        TDICT_ASSIGN_OR_RETURN(const TensorDict from, dict.GetDict(names[i]));
        return CheckOutput(from, rows, *child);
      }
      const auto* tensor = to->As<Tensor>();
      if (tensor == nullptr) return absl::OkStatus();
      info.shape[rows.dim()] = rows.size();
      if (tensor->dtype() == info.dtype && tensor->shape() == info.shape)
        return internal::CheckWritable(*tensor);
      return Invalid("the output is ", internal::TypeString(*tensor),
                     ", but the result is ",
                     internal::TypeString(info.dtype, info.shape));
    };
    if (const absl::Status status = check(); !status.ok())
      return Annotate(status, Key(names[i]));
  }
  return absl::OkStatus();
}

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

absl::Status WriteTwice(const TensorDict& to, const Rows* rows,
                        const TensorDict& source) {
  const Shape selection =
      rows != nullptr
          ? internal::WithSize(to.batch_size(), rows->dim(), rows->size())
          : to.batch_size();
  TDICT_ASSIGN_OR_RETURN(const TensorDict from,
                         internal::BroadcastDict(source, selection));
  TDICT_RETURN_IF_ERROR(to.backend().Write(rows, from, Phase::kCheck));
  return to.backend().Write(rows, from, Phase::kCommit);
}

// Writing one batch element is the inner loop of every logger. It needs no
// views and no second walk where each leaf is one run of bytes on both sides.
class ElementWrite {
 public:
  explicit ElementWrite(internal::Dims position) : position_(position) {}

  // False if the write is of another kind, or is to be refused.
  bool Plan(const TensorDict& dict, const TensorDict& source) {
    const MemoryBackend* to = MemoryBackend::Of(dict);
    const MemoryBackend* from = MemoryBackend::Of(source);
    if (to == nullptr || from == nullptr || !from->batch_size.empty() ||
        to->batch_size.size() != position_.size())
      return false;
    for (size_t i = 0; i < from->size(); ++i) {
      const Entry* target = to->Find(from->name(i), i);
      const Entry& given = from->entry(i);
      if (target == nullptr || target->kind() != given.kind()) return false;
      if (const auto* tensor = given.As<Tensor>()) {
        if (!PlanLeaf(*target->As<Tensor>(), *tensor)) return false;
      } else if (given.kind() != EntryKind::kDict ||
                 !Plan(*target->As<TensorDict>(), *given.As<TensorDict>())) {
        return false;
      }
    }
    return true;
  }

  void Run() const {
    for (const Copy& copy : copies_)
      internal::CopyBytes(copy.to, copy.from, copy.size);
  }

 private:
  struct Copy {
    std::byte* to;
    const std::byte* from;
    int64_t size;
  };

  bool PlanLeaf(const Tensor& to, const Tensor& from) {
    const size_t batch_rank = position_.size();
    const internal::Dims shape = from.shape();
    if (to.dtype() != from.dtype() ||
        to.shape().size() != batch_rank + shape.size() ||
        to.access() == Access::kReadOnly)
      return false;
    const int64_t* const sizes = to.shape().data() + batch_rank;
    const int64_t* const strides = to.strides().data();
    int64_t count = 1;
    for (size_t d = shape.size(); d-- > 0; count *= shape[d]) {
      if (sizes[d] != shape[d] || strides[batch_rank + d] != count ||
          from.strides()[d] != count)
        return false;
    }
    if (count == 0 || internal::MayOverlap(to, from)) return false;
    int64_t offset = 0;
    for (size_t d = 0; d < batch_rank; ++d) offset += position_[d] * strides[d];
    const int64_t size = ElementSize(to.dtype());
    copies_.push_back({internal::WritableData(to) + offset * size, from.data(),
                       count * size});
    return true;
  }

  internal::Dims position_;
  absl::InlinedVector<Copy, 16> copies_;
};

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
  return internal::MapEntries(*this,
                              [](const std::string&, const Entry& entry) {
                                return internal::CloneEntry(entry);
                              });
}

absl::StatusOr<TensorDict> TensorDict::Materialize() const {
  if (const auto* stack = LazyStackBackend::Of(*this)) {
    TDICT_ASSIGN_OR_RETURN(TensorDict stacked,
                           Stack(stack->members(), stack->stack_dim()));
    if (!stack->names.empty())
      TDICT_RETURN_IF_ERROR(stacked.SetNames(stack->names));
    return stacked;
  }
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
  return backend_->Gather(resolved);
}

absl::Status TensorDict::GatherInto(absl::Span<const int64_t> rows,
                                    TensorDict& out, int dim) const {
  // The rows may lie in a leaf that is written before the others.
  const std::vector<int64_t> own(rows.begin(), rows.end());
  TDICT_ASSIGN_OR_RETURN(const Rows resolved,
                         Rows::Resolve(batch_size(), dim, own));
  TDICT_RETURN_IF_ERROR(CheckOutput(*this, resolved, out));
  return backend_->GatherInto(resolved, *MemoryBackend::Of(out));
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

absl::Status TensorDict::Write(const TensorDict& source) const {
  return WriteTwice(*this, nullptr, source);
}

absl::Status TensorDict::WriteAt(IndexSpan index,
                                 const TensorDict& source) const {
  TDICT_ASSIGN_OR_RETURN(const internal::Window window,
                         internal::Window::Index(batch_size(), index));
  if (ElementWrite element(window.origin);
      window.axes.empty() && element.Plan(*this, source)) {
    element.Run();
    return absl::OkStatus();
  }
  if (const MemoryBackend* memory = MemoryBackend::Of(*this)) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict from,
                           internal::BroadcastDict(source, window.shape()));
    TDICT_RETURN_IF_ERROR(memory->WriteThrough(window, from, Phase::kCheck));
    return memory->WriteThrough(window, from, Phase::kCommit);
  }
  TDICT_ASSIGN_OR_RETURN(const TensorDict view, backend_->View(window));
  return view.Write(source);
}

absl::Status TensorDict::Scatter(absl::Span<const int64_t> rows,
                                 const TensorDict& source, int dim) const {
  // The rows may lie in a leaf that is written before the others.
  const std::vector<int64_t> own(rows.begin(), rows.end());
  TDICT_ASSIGN_OR_RETURN(const Rows resolved,
                         Rows::Resolve(batch_size(), dim, own));
  return WriteTwice(*this, &resolved, source);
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

}  // namespace tdict
