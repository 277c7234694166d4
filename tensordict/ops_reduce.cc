// Reduce and Identical, which fold dicts instead of mapping their leaves.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/ops.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::Invalid;
using internal::LazyStackBackend;
using internal::MemoryBackend;
using internal::Window;

// `window` turns a batch size into that of the result. Without one, leaves are
// reduced whole.
absl::StatusOr<TensorDict> ReduceDict(const TensorDict& dict,
                                      Reduction reduction,
                                      const ReduceOptions& options,
                                      const Window* window) {
  TDICT_ASSIGN_OR_RETURN(
      const TensorDict source,
      LazyStackBackend::Of(dict) != nullptr ? dict.Materialize() : dict);
  auto result = std::make_shared<MemoryBackend>(
      window != nullptr ? window->Extended(dict.batch_size()).shape()
                        : Shape(options.keep_dims ? dict.rank() : 0, 1),
      window != nullptr ? internal::ViewNames(dict.backend().names(), *window)
                        : DimNames());
  TDICT_RETURN_IF_ERROR(internal::ForEachEntry(
      source, [&](const std::string& name, const Entry& entry) {
        absl::StatusOr<Entry> reduced;
        if (const auto* child = entry.As<TensorDict>()) {
          reduced = ReduceDict(*child, reduction, options, window);
        } else if (const auto* tensor = entry.As<Tensor>()) {
          reduced = Reduce(*tensor, reduction, options);
        } else if (const auto* nested = entry.As<NestedTensor>()) {
          if (window != nullptr || options.keep_dims)
            return internal::Unimplemented(
                Key(name),
                ": a nested tensor can only be reduced whole; use ToPadded()");
          TDICT_ASSIGN_OR_RETURN(const NestedTensor packed, nested->Packed());
          reduced = Reduce(packed.values(), reduction);
        } else {
          return absl::OkStatus();
        }
        if (!reduced.ok()) return Annotate(reduced.status(), Key(name));
        result->Put(name, *std::move(reduced));
        return absl::OkStatus();
      }));
  return TensorDict(std::move(result));
}

absl::StatusOr<bool> IdenticalLeaves(const Entry& a, const Entry& b) {
  if (a.kind() != b.kind() || a.Describe().dtype != b.Describe().dtype)
    return false;
  if (const auto* values = a.As<NonTensor>())
    return internal::NonTensorAccess::Equal(*values, *b.As<NonTensor>());
  if (const auto* opaque = a.As<Opaque>()) {
    return opaque->description == b.As<Opaque>()->description &&
           Identical(opaque->bytes.value_or(Tensor()),
                     b.As<Opaque>()->bytes.value_or(Tensor()));
  }
  if (const auto* tensor = a.As<Tensor>())
    return Identical(*tensor, *b.As<Tensor>());
  TDICT_ASSIGN_OR_RETURN(const std::vector<Tensor> x,
                         a.As<NestedTensor>()->Unbind());
  TDICT_ASSIGN_OR_RETURN(const std::vector<Tensor> y,
                         b.As<NestedTensor>()->Unbind());
  return std::equal(
      x.begin(), x.end(), y.begin(), y.end(),
      [](const Tensor& p, const Tensor& q) { return Identical(p, q); });
}

}  // namespace

absl::StatusOr<TensorDict> Reduce(const TensorDict& dict, Reduction reduction,
                                  const ReduceOptions& options) {
  if (!options.dims) return ReduceDict(dict, reduction, options, nullptr);
  std::vector<int> dims;
  Window window = Window::Whole(dict.batch_size());
  for (const int given : *options.dims) {
    TDICT_ASSIGN_OR_RETURN(const int dim,
                           internal::WrapDim(given, dict.rank()));
    if (std::count(dims.begin(), dims.end(), dim) > 0)
      return Invalid("dimension ", given, " is reduced twice");
    dims.push_back(dim);
    window.axes[window.AxisOf(dim)].size = 1;
    if (!options.keep_dims)
      window.axes.erase(window.axes.begin() + window.AxisOf(dim));
  }
  return ReduceDict(dict, reduction,
                    {.dims = dims, .keep_dims = options.keep_dims}, &window);
}

absl::StatusOr<bool> Identical(const TensorDict& a, const TensorDict& b) {
  if (a.batch_size() != b.batch_size()) return false;
  if (const auto* stack =
          LazyStackBackend::Of(LazyStackBackend::Of(a) != nullptr ? a : b)) {
    for (int64_t i = 0; i < std::ssize(stack->members()); ++i) {
      const Window member =
          Window::Select(a.batch_size(), stack->stack_dim(), i);
      TDICT_ASSIGN_OR_RETURN(const TensorDict x, a.backend().View(member));
      TDICT_ASSIGN_OR_RETURN(const TensorDict y, b.backend().View(member));
      if (absl::StatusOr<bool> same = Identical(x, y); !same.value_or(false))
        return same;
    }
    return true;
  }
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         a.backend().Keys());
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> others,
                         b.backend().Keys());
  if (names.size() != others.size()) return false;
  for (const std::string& name : names) {
    if (!b.Contains(name)) return false;
    TDICT_ASSIGN_OR_RETURN(const Entry x, a.Get(name));
    TDICT_ASSIGN_OR_RETURN(const Entry y, b.Get(name));
    const bool dicts =
        x.kind() == EntryKind::kDict && y.kind() == EntryKind::kDict;
    if (absl::StatusOr<bool> same =
            dicts ? Identical(*x.As<TensorDict>(), *y.As<TensorDict>())
                  : IdenticalLeaves(x, y);
        !same.value_or(false))
      return same;
  }
  return true;
}

}  // namespace tdict
