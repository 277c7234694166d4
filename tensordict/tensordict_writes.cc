// The methods of TensorDict that write to all the leaves of a dict, in place.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"
#include "tdict/tensor/internal/overlap.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {
namespace {

using internal::Annotate;

using internal::Bytes;
using internal::Copies;
using internal::Invalid;
using internal::LazyStackBackend;
using internal::MemoryBackend;
using internal::Phase;
using internal::Rows;
using internal::Window;

// What a copy between a part of one dict and all of another must guard against.
// Each leaf sees to its own overlap, so this is about that between leaves.
class Hazards {
 public:
  // The part is `window` or `rows` of `dict`, or all of it. The copy has passed
  // its check.
  Hazards(const TensorDict& dict, const Window* window, const Rows* rows,
          const TensorDict& other) {
    AddPairs(dict, window, rows, other);
    // Two dicts in files are read and written key by key, but children that
    // were put together by hand may be in any order.
    stored_children_ = stored_[0] && stored_[1] &&
                       !(dict.backend().capabilities().in_one_file &&
                         other.backend().capabilities().in_one_file);
  }

  // Whether tensors must be read before any is written.
  bool in_tensors() const {
    return stored_children_ || internal::DisturbOneAnother(copies_);
  }
  // The same for the non-tensor leaves of `other`, which have no bytes to
  // compare.
  bool in_values() const { return values_[1] > 1; }

 private:
  static const Tensor* TensorOf(const Entry& entry) {
    const auto* nested = entry.As<NestedTensor>();
    return nested != nullptr ? &nested->values() : entry.As<Tensor>();
  }

  static Bytes BytesOf(const Entry& entry, const Window* window) {
    const Tensor* tensor = TensorOf(entry);
    if (tensor == nullptr) return {};
    return window != nullptr && entry.kind() == EntryKind::kTensor
               ? Bytes::Of(internal::ViewOf(*tensor, *window))
               : Bytes::Of(*tensor);
  }

  void AddPairs(const TensorDict& dict, const Window* window, const Rows* rows,
                const TensorDict& other) {
    const MemoryBackend* first = MemoryBackend::Of(dict);
    const MemoryBackend* second = MemoryBackend::Of(other);
    if (first == nullptr || second == nullptr) {
      AddAlone(0,
               window != nullptr ? dict.backend().View(*window).value_or(dict)
                                 : dict,
               rows);
      AddAlone(1, other, nullptr);
      return;
    }
    for (size_t i = 0; i < second->size(); ++i) {
      const Entry& a = *first->Find(second->name(i), i);
      const Entry& b = second->entry(i);
      if (const auto* child = b.As<TensorDict>()) {
        AddPairs(*a.As<TensorDict>(), window, rows, *child);
      } else {
        values_[1] += int{b.kind() == EntryKind::kNonTensor};
        copies_.push_back({BytesOf(a, window), BytesOf(b, nullptr)});
      }
    }
  }

  // Each leaf counts as a copy of its own, with nothing on the other side.
  void AddAlone(int side, const TensorDict& dict, const Rows* rows) {
    if (const MemoryBackend* memory = MemoryBackend::Of(dict)) {
      for (size_t i = 0; i < memory->size(); ++i) {
        const Entry& entry = memory->entry(i);
        if (const auto* child = entry.As<TensorDict>()) {
          AddAlone(side, *child, rows);
          continue;
        }
        values_[side] += int{entry.kind() == EntryKind::kNonTensor};
        copies_.emplace_back()[side] = BytesOf(entry, nullptr);
      }
    } else if (const auto* stack = LazyStackBackend::Of(dict);
               stack != nullptr && rows != nullptr &&
               rows->dim() == stack->stack_dim()) {
      for (const int64_t row : rows->positions())
        AddAlone(side, stack->members()[row], nullptr);
    } else {
      stored_[side] |= dict.backend().capabilities().may_alias;
      dict.backend().ForEachHeld(
          [&](const TensorDict& member) { AddAlone(side, member, nullptr); });
    }
  }

  Copies copies_;
  std::array<int64_t, 2> values_{};
  std::array<bool, 2> stored_{};
  bool stored_children_ = false;
};

absl::StatusOr<TensorDict> WithOwnValues(const TensorDict& source) {
  if (const auto* stack = LazyStackBackend::Of(source))
    return stack->MapMembers(
        [&](size_t i) { return WithOwnValues(stack->members()[i]); });
  if (source.backend().capabilities().in_one_file) return source;
  return internal::MapEntries(
      source,
      [](const std::string&, const Entry& entry) -> absl::StatusOr<Entry> {
        if (const auto* child = entry.As<TensorDict>())
          return WithOwnValues(*child);
        return entry.kind() == EntryKind::kNonTensor
                   ? internal::CloneEntry(entry)
                   : entry;
      });
}

// Writes `source` to `window` or `rows` of `to`, or to all of it. With a
// window, `to` is in memory.
absl::Status WriteTwice(const TensorDict& to, const Window* window,
                        const Rows* rows, const TensorDict& source) {
  Shape selection = window != nullptr ? window->shape() : to.batch_size();
  if (rows != nullptr) selection[rows->dim()] = rows->size();
  const auto write = [&](const TensorDict& from, Phase phase) {
    return window != nullptr
               ? MemoryBackend::Of(to)->WriteThrough(*window, from, phase)
               : to.backend().Write(rows, from, phase);
  };
  TDICT_ASSIGN_OR_RETURN(TensorDict from,
                         internal::BroadcastDict(source, selection));
  TDICT_RETURN_IF_ERROR(write(from, Phase::kCheck));
  const Hazards hazards(to, window, rows, source);
  if (const bool all = hazards.in_tensors(); all || hazards.in_values()) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict copy,
                           all ? source.Clone() : WithOwnValues(source));
    TDICT_ASSIGN_OR_RETURN(from, internal::BroadcastDict(copy, selection));
  }
  return write(from, Phase::kCommit);
}

// Writing one batch element is the inner loop of every logger. It needs no
// views and no second walk where each leaf is one run of bytes on both sides.
class ElementWrite {
 public:
  explicit ElementWrite(internal::Dims position) : position_(position) {}

  // False if the write is of another kind, or is to be refused.
  bool Plan(const TensorDict& dict, const TensorDict& source) {
    return PlanDict(dict, source) && !internal::AnyOverlap(copies_);
  }

  void Run() const {
    for (const auto& [to, from] : copies_)
      internal::CopyBytes(const_cast<std::byte*>(to.data), from.data, to.size);
  }

 private:
  bool PlanDict(const TensorDict& dict, const TensorDict& source) {
    const MemoryBackend* to = MemoryBackend::Of(dict);
    const MemoryBackend* from = MemoryBackend::Of(source);
    if (to == nullptr || from == nullptr || !from->batch_size().empty() ||
        to->batch_size().size() != position_.size())
      return false;
    for (size_t i = 0; i < from->size(); ++i) {
      const Entry* target = to->Find(from->name(i), i);
      const Entry& given = from->entry(i);
      if (target == nullptr || target->kind() != given.kind()) return false;
      if (const auto* tensor = given.As<Tensor>()) {
        if (!PlanLeaf(*target->As<Tensor>(), *tensor)) return false;
      } else if (given.kind() != EntryKind::kDict ||
                 !PlanDict(*target->As<TensorDict>(),
                           *given.As<TensorDict>())) {
        return false;
      }
    }
    return true;
  }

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
    if (count == 0) return false;
    int64_t offset = 0;
    for (size_t d = 0; d < batch_rank; ++d) offset += position_[d] * strides[d];
    const int64_t size = ElementSize(to.dtype());
    copies_.push_back(
        {{{to.storage().backing(), to.data() + offset * size, count * size},
          {from.storage().backing(), from.data(), count * size}}});
    return true;
  }

  internal::Dims position_;
  Copies copies_;
};

// `batch_size` is that of the result of a gather from `source`.
absl::Status CheckOutput(const TensorDict& source, const Shape& batch_size,
                         const TensorDict& out) {
  const MemoryBackend* memory = MemoryBackend::Of(out);
  if (memory == nullptr) return Invalid("the output must be a dict in memory");
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict, internal::ExemplarOf(source));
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
      if (info.kind == EntryKind::kTensor || info.kind == EntryKind::kDict)
        std::ranges::copy(batch_size, info.shape.begin());
      if (const auto* child = to->As<TensorDict>()) {
        TDICT_ASSIGN_OR_RETURN(const TensorDict from, dict.GetDict(names[i]));
        return CheckOutput(from, info.shape, *child);
      }
      const auto* tensor = to->As<Tensor>();
      // Any other leaf is rebound, which is a change of structure.
      if (tensor == nullptr) return internal::CheckUnlocked(out);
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

}  // namespace

absl::Status TensorDict::GatherInto(absl::Span<const int64_t> rows,
                                    TensorDict& out, int dim) const {
  // The rows may lie in a leaf that is written before the others.
  const std::vector<int64_t> own(rows.begin(), rows.end());
  TDICT_ASSIGN_OR_RETURN(const Rows resolved,
                         Rows::Resolve(batch_size(), dim, own));
  TDICT_RETURN_IF_ERROR(CheckOutput(
      *this, internal::WithSize(batch_size(), resolved.dim(), resolved.size()),
      out));
  MemoryBackend& target = *MemoryBackend::Of(out);
  backend_->RequestIfCold(resolved);
  // The base class gathers all before it writes any. Backends other than the
  // one in memory look for overlap themselves.
  if (MemoryBackend::Of(*this) != nullptr &&
      Hazards(*this, nullptr, &resolved, out).in_tensors())
    return backend_->Backend::GatherInto(resolved, target);
  return backend_->GatherInto(resolved, target);
}

absl::Status TensorDict::Write(const TensorDict& source) const {
  return WriteTwice(*this, nullptr, nullptr, source);
}

absl::Status TensorDict::WriteAt(IndexSpan index,
                                 const TensorDict& source) const {
  TDICT_ASSIGN_OR_RETURN(const Window window,
                         Window::Index(batch_size(), index));
  if (ElementWrite element(window.origin);
      window.axes.empty() && element.Plan(*this, source)) {
    element.Run();
    return absl::OkStatus();
  }
  if (MemoryBackend::Of(*this) != nullptr)
    return WriteTwice(*this, &window, nullptr, source);
  TDICT_ASSIGN_OR_RETURN(const TensorDict view, backend_->View(window));
  return view.Write(source);
}

absl::Status TensorDict::Scatter(absl::Span<const int64_t> rows,
                                 const TensorDict& source, int dim) const {
  // The rows may lie in a leaf that is written before the others.
  const std::vector<int64_t> own(rows.begin(), rows.end());
  TDICT_ASSIGN_OR_RETURN(const Rows resolved,
                         Rows::Resolve(batch_size(), dim, own));
  return WriteTwice(*this, nullptr, &resolved, source);
}

}  // namespace tdict
