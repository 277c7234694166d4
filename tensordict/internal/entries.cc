#include "tdict/tensordict/internal/entries.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/overlap.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"

namespace tdict::internal {
namespace {

absl::StatusOr<Entry> ViewNested(const NestedTensor& nested,
                                 const Window& window) {
  if (window.origin.empty() && window.axes.empty()) return nested;
  const int axis = window.AxisOf(0);
  if (!window.origin.empty() && axis < 0) {
    TDICT_ASSIGN_OR_RETURN(const Tensor component,
                           nested.Component(window.origin[0]));
    return ViewOf(component, window.Without(0));
  }
  bool rest_whole =
      axis == 0 && (window.axes[0].step != 0 || window.axes[0].size <= 1);
  if (rest_whole && nested.size() > 0) {
    TDICT_ASSIGN_OR_RETURN(const Tensor component, nested.Component(0));
    rest_whole = window.Without(0).IsWhole(component.shape());
  }
  if (!rest_whole)
    return Unimplemented(
        "a nested tensor can be viewed only along its first dimension; use "
        "ToPadded()");
  const auto [dim, size, step] = window.axes[0];
  if (size <= 1)
    return nested.Index(Slice(window.origin[0], window.origin[0] + size));
  const int64_t stop = window.origin[0] + size * step;
  return nested.Index(Slice(window.origin[0], stop < 0 ? kBegin : stop, step));
}

// The batch dimensions of `source` line up with those of the destination, and
// the rest broadcast.
absl::Status WriteTensor(const Tensor& to, const Rows* rows,
                         const Tensor& source, size_t parent_rank,
                         Phase phase) {
  if (source.rank() < to.rank() && source.shape().size() >= parent_rank) {
    TDICT_ASSIGN_OR_RETURN(const Tensor longer,
                           source.Unsqueeze(static_cast<int>(parent_rank)));
    return WriteTensor(to, rows, longer, parent_rank, phase);
  }
  if (phase == Phase::kCommit)
    return rows != nullptr ? ScatterChecked(to, *rows, source)
                           : WriteChecked(to, source);
  TDICT_RETURN_IF_ERROR(CheckWritable(to));
  if (rows == nullptr) return CheckSource(to.dtype(), to.shape(), source);
  return CheckSource(to.dtype(),
                     WithSize(to.shape(), rows->dim(), rows->size()), source);
}

absl::Status WriteNested(const NestedTensor& to, const Rows* rows,
                         const Entry& source, size_t parent_rank, Phase phase) {
  if (rows != nullptr && rows->dim() != 0)
    return Unimplemented(
        "a nested tensor can be written only along its first dimension");
  const int64_t count = rows != nullptr ? rows->size() : to.size();
  const auto* nested = source.As<NestedTensor>();
  if (nested != nullptr && nested->size() != count)
    return Invalid("cannot write ", nested->ToString(), " to ", count,
                   " components");
  const Tensor& values =
      nested != nullptr ? nested->values() : *source.As<Tensor>();
  if (phase == Phase::kCommit && MayOverlap(to.values(), values)) {
    TDICT_ASSIGN_OR_RETURN(const Entry copy, CloneEntry(source));
    return WriteNested(to, rows, copy, parent_rank, phase);
  }
  for (int64_t i = 0; i < count; ++i) {
    TDICT_ASSIGN_OR_RETURN(
        const Tensor component,
        to.Component(rows != nullptr ? rows->positions()[i] : i));
    Tensor from = values;
    if (nested != nullptr || parent_rank > 0) {
      TDICT_ASSIGN_OR_RETURN(
          from, nested != nullptr ? nested->Component(i) : values.Index({i}));
    }
    if (nested != nullptr && from.shape() != component.shape()) {
      return Invalid("cannot write ", TypeString(from),
                     " to a component that is ", TypeString(component));
    }
    TDICT_RETURN_IF_ERROR(WriteTensor(
        component, nullptr, from, std::max<size_t>(parent_rank, 1) - 1, phase));
  }
  return absl::OkStatus();
}

}  // namespace

std::string_view KindName(EntryKind kind) {
  constexpr std::array<std::string_view, 5> kNames = {
      "a tensor", "a nested tensor", "a dict", "a non-tensor value",
      "an opaque value"};
  return kNames[static_cast<size_t>(kind)];
}

absl::StatusOr<TensorDict> BroadcastDict(const TensorDict& dict,
                                         Dims batch_size) {
  if (Dims(dict.batch_size()) == batch_size) return dict;
  if (dict.batch_size().size() > batch_size.size() &&
      dict.batch_size()[0] == 1) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict shorter, dict.Index({0}));
    return BroadcastDict(shorter, batch_size);
  }
  TDICT_ASSIGN_OR_RETURN(
      const Window window,
      Annotate(Window::Expand(dict.batch_size(), batch_size), "batch size"));
  return dict.backend().View(window);
}

absl::StatusOr<TensorDict> ChildSource(const Entry& entry, Dims batch_size,
                                       const Rows* rows, size_t parent_rank) {
  if (entry.kind() != EntryKind::kDict)
    return Invalid("cannot write ", KindName(entry.kind()), " to a dict");
  TensorDict source = *entry.As<TensorDict>();
  const Shape selection = rows != nullptr
                              ? WithSize(batch_size, rows->dim(), rows->size())
                              : Shape(batch_size.begin(), batch_size.end());
  if (source.batch_size() == selection) return source;
  if (source.batch_size().size() >= parent_rank &&
      (StartsWith(selection, source.batch_size()) ||
       StartsWith(source.batch_size(), selection))) {
    // The two disagree only about where the batch ends and the features begin.
    TDICT_ASSIGN_OR_RETURN(
        TensorDict copy,
        MapEntries(
            source,
            [](const std::string&, const Entry& leaf) -> absl::StatusOr<Entry> {
              if (const auto* child = leaf.As<TensorDict>())
                return child->ShallowCopy();
              return leaf;
            }));
    TDICT_RETURN_IF_ERROR(copy.SetBatchSize(selection));
    return copy;
  }
  return BroadcastDict(source, selection);
}

absl::StatusOr<Entry> ViewEntry(const Entry& entry, const Window& window) {
  if (const auto* tensor = entry.As<Tensor>()) return ViewOf(*tensor, window);
  if (const auto* dict = entry.As<TensorDict>())
    return dict->backend().View(window);
  if (const auto* nested = entry.As<NestedTensor>())
    return ViewNested(*nested, window);
  if (const auto* values = entry.As<NonTensor>())
    return NonTensorAccess::View(*values, window);
  return entry;
}

absl::StatusOr<Entry> GatherEntry(const Entry& entry, const Rows& rows) {
  if (const auto* tensor = entry.As<Tensor>()) return GatherNew(*tensor, rows);
  if (const auto* dict = entry.As<TensorDict>())
    return dict->backend().Gather(rows);
  if (const auto* values = entry.As<NonTensor>())
    return NonTensorAccess::Gather(*values, rows);
  if (const auto* nested = entry.As<NestedTensor>()) {
    if (rows.dim() != 0)
      return Unimplemented(
          "a nested tensor can be gathered only along its first dimension; use "
          "ToPadded()");
    return nested->Gather(rows.positions());
  }
  return entry;
}

absl::StatusOr<Entry> CloneEntry(const Entry& entry) {
  if (const auto* tensor = entry.As<Tensor>()) return tensor->Clone();
  if (const auto* dict = entry.As<TensorDict>()) return dict->Clone();
  if (const auto* nested = entry.As<NestedTensor>()) return nested->Clone();
  if (const auto* values = entry.As<NonTensor>())
    return NonTensorAccess::Clone(*values);
  return entry;
}

absl::Status WriteEntry(const Entry& to, const Rows* rows, const Entry& source,
                        size_t parent_rank, Phase phase) {
  if (const auto* dict = to.As<TensorDict>()) {
    TDICT_ASSIGN_OR_RETURN(
        const TensorDict child,
        ChildSource(source, dict->batch_size(), rows, parent_rank));
    return dict->backend().Write(rows, child, phase);
  }
  if (to.kind() == EntryKind::kNested &&
      (source.kind() == EntryKind::kNested ||
       source.kind() == EntryKind::kTensor)) {
    return WriteNested(*to.As<NestedTensor>(), rows, source, parent_rank,
                       phase);
  }
  if (to.kind() != source.kind())
    return Invalid("cannot write ", KindName(source.kind()), " to ",
                   KindName(to.kind()));
  if (const auto* tensor = to.As<Tensor>())
    return WriteTensor(*tensor, rows, *source.As<Tensor>(), parent_rank, phase);
  if (const auto* values = to.As<NonTensor>()) {
    return (phase == Phase::kCheck ? NonTensorAccess::CheckWrite
                                   : NonTensorAccess::Write)(
        *values, rows, *source.As<NonTensor>());
  }
  // Rows that were taken from this dict carry its opaque leaves, and can be
  // written back.
  const Opaque& old = *to.As<Opaque>();
  const Opaque& given = *source.As<Opaque>();
  if (old.description == given.description &&
      old.bytes.value_or(Tensor()).data() ==
          given.bytes.value_or(Tensor()).data())
    return absl::OkStatus();
  return Invalid("cannot write to an opaque value");
}

Entry ReadOnlyEntry(const Entry& entry) {
  if (const auto* tensor = entry.As<Tensor>()) return tensor->AsReadOnly();
  if (const auto* nested = entry.As<NestedTensor>())
    return nested->AsReadOnly();
  if (const auto* values = entry.As<NonTensor>()) return values->AsReadOnly();
  return entry;
}

absl::Status CheckFits(const Entry& entry, Dims batch_size) {
  const auto refuse = [&](Dims shape) {
    return Invalid("shape ", ShapeToString(shape),
                   " does not start with the batch size ",
                   ShapeToString(batch_size));
  };
  if (const auto* tensor = entry.As<Tensor>())
    return StartsWith(tensor->shape(), batch_size) ? absl::OkStatus()
                                                   : refuse(tensor->shape());
  if (entry.kind() == EntryKind::kOpaque || batch_size.empty())
    return absl::OkStatus();
  const Shape shape = entry.Describe().shape;
  const auto* nested = entry.As<NestedTensor>();
  if (nested == nullptr)
    return StartsWith(shape, batch_size) ? absl::OkStatus() : refuse(shape);
  if (shape[0] != batch_size[0] || shape.size() < batch_size.size())
    return refuse(shape);
  for (int64_t i = 0; batch_size.size() > 1 && i < nested->size(); ++i) {
    TDICT_ASSIGN_OR_RETURN(const Tensor component, nested->Component(i));
    if (!StartsWith(component.shape(), batch_size.subspan(1)))
      return refuse(Concat({shape[0]}, component.shape()));
  }
  return absl::OkStatus();
}

absl::Status ForEachEntry(
    const TensorDict& dict,
    absl::FunctionRef<absl::Status(const std::string&, const Entry&)> visit) {
  if (const MemoryBackend* memory = MemoryBackend::Of(dict)) {
    for (size_t i = 0; i < memory->size(); ++i)
      TDICT_RETURN_IF_ERROR(visit(memory->name(i), memory->entry(i)));
    return absl::OkStatus();
  }
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         dict.backend().Keys());
  for (const std::string& name : names) {
    TDICT_ASSIGN_OR_RETURN(const Entry entry, dict.backend().Get(name));
    TDICT_RETURN_IF_ERROR(visit(name, entry));
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal
