// The methods of TensorDict that give views.
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {
namespace {

using internal::Dims;
using internal::Window;

absl::StatusOr<TensorDict> Through(const TensorDict& base,
                                   const absl::StatusOr<Window>& window) {
  if (!window.ok()) return window.status();
  return base.backend().View(*window);
}

absl::StatusOr<std::vector<TensorDict>> ThroughEach(
    const TensorDict& base,
    const absl::StatusOr<std::vector<Window>>& windows) {
  if (!windows.ok()) return windows.status();
  std::vector<TensorDict> views;
  views.reserve(windows->size());
  for (const Window& window : *windows) {
    TDICT_ASSIGN_OR_RETURN(TensorDict view, base.backend().View(window));
    views.push_back(std::move(view));
  }
  return views;
}

struct Reshaper {
  size_t old_rank;
  Shape leading;  // Takes the place of the first `old_rank` dimensions.
  bool may_copy;
  bool read_only = false;  // Whether the leaves are copies already.

  Shape Replace(Dims shape) const {
    return internal::Concat(leading, shape.subspan(old_rank));
  }

  absl::StatusOr<Entry> operator()(const Entry& given) const {
    Entry entry = read_only ? internal::ReadOnlyEntry(given) : given;
    if (const auto* tensor = entry.As<Tensor>())
      return may_copy ? tensor->Reshape(Replace(tensor->shape()))
                      : tensor->View(Replace(tensor->shape()));
    if (const auto* values = entry.As<NonTensor>())
      return internal::NonTensorAccess::Reshape(*values,
                                                Replace(values->shape()));
    if (const auto* dict = entry.As<TensorDict>()) return Reshape(*dict);
    if (entry.kind() == EntryKind::kNested)
      return internal::Unimplemented(
          "a nested tensor cannot be reshaped; use ToPadded()");
    return entry;
  }

  absl::StatusOr<TensorDict> Reshape(const TensorDict& dict) const {
    const auto* memory = internal::MemoryBackend::Of(dict);
    if (memory == nullptr) {
      if (!may_copy)
        return internal::Precondition(
            "only a dict in memory can be viewed with another batch size; use "
            "Reshape()");
      TDICT_ASSIGN_OR_RETURN(const TensorDict copy, dict.Materialize());
      return Reshaper{old_rank, leading, may_copy, /*read_only=*/true}.Reshape(
          copy);
    }
    TDICT_ASSIGN_OR_RETURN(
        TensorDict result,
        memory->Derive(Replace(dict.batch_size()), {},
                       [&](size_t i) { return (*this)(memory->entry(i)); }));
    result.backend().SetOwnLock(dict.is_locked());
    if (result.size(0) == dict.size(0))
      result.backend().SetBoundaries(memory->given_boundaries());
    return result;
  }
};

absl::StatusOr<TensorDict> WithBatchSize(const TensorDict& dict,
                                         const Shape& batch_size,
                                         bool may_copy) {
  TDICT_ASSIGN_OR_RETURN(const Shape inferred,
                         internal::InferShape(batch_size, dict.batch_size()));
  if (inferred == dict.batch_size()) return dict.Index({});
  return Reshaper{dict.batch_size().size(), inferred, may_copy}.Reshape(dict);
}

}  // namespace

absl::StatusOr<TensorDict> TensorDict::Index(IndexSpan index) const {
  return Through(*this, Window::Index(batch_size(), index));
}

absl::StatusOr<TensorDict> TensorDict::Permute(
    absl::Span<const int> order) const {
  return Through(*this, Window::Permute(batch_size(), order));
}

absl::StatusOr<TensorDict> TensorDict::Transpose(int dim0, int dim1) const {
  return Through(*this, Window::Transpose(batch_size(), dim0, dim1));
}

absl::StatusOr<TensorDict> TensorDict::Squeeze(std::optional<int> dim) const {
  return Through(*this, Window::Squeeze(batch_size(), dim));
}

absl::StatusOr<TensorDict> TensorDict::Unsqueeze(int dim) const {
  return Through(*this, Window::Unsqueeze(batch_size(), dim));
}

absl::StatusOr<TensorDict> TensorDict::Expand(const Shape& batch_size) const {
  return Through(*this, Window::Expand(backend_->batch_size(), batch_size));
}

absl::StatusOr<TensorDict> TensorDict::View(const Shape& batch_size) const {
  return WithBatchSize(*this, batch_size, /*may_copy=*/false);
}

absl::StatusOr<TensorDict> TensorDict::Reshape(const Shape& batch_size) const {
  return WithBatchSize(*this, batch_size, /*may_copy=*/true);
}

absl::StatusOr<std::vector<TensorDict>> TensorDict::Unbind(int dim) const {
  return ThroughEach(*this, internal::UnbindWindows(batch_size(), dim));
}

absl::StatusOr<std::vector<TensorDict>> TensorDict::Split(int64_t size,
                                                          int dim) const {
  return ThroughEach(*this, internal::SplitWindows(batch_size(), size, dim));
}

absl::StatusOr<std::vector<TensorDict>> TensorDict::SplitWithSizes(
    absl::Span<const int64_t> sizes, int dim) const {
  return ThroughEach(*this, internal::SplitWindows(batch_size(), sizes, dim));
}

absl::StatusOr<std::vector<TensorDict>> TensorDict::Chunk(int64_t count,
                                                          int dim) const {
  return ThroughEach(*this, internal::ChunkWindows(batch_size(), count, dim));
}

}  // namespace tdict
