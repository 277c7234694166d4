#include "tdict/tensor/internal/join.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

bool Matches(const Tensor& tensor, const Tensor& first, int free_dim) {
  if (tensor.dtype() != first.dtype() || tensor.rank() != first.rank())
    return false;
  for (int d = 0; d < first.rank(); ++d) {
    if (d != free_dim && tensor.shape()[d] != first.shape()[d]) return false;
  }
  return true;
}

// Whether all have the dtype, shape and strides of the first.
bool AllAlike(absl::Span<const Tensor* const> tensors) {
  const DType dtype = tensors[0]->dtype();
  const Dims shape = tensors[0]->shape();
  const Dims strides = tensors[0]->strides();
  return std::all_of(tensors.begin(), tensors.end(), [&](const Tensor* tensor) {
    return tensor->dtype() == dtype && tensor->shape().size() == shape.size() &&
           StartsWith(tensor->shape(), shape) &&
           StartsWith(tensor->strides(), strides);
  });
}

// Stacks contiguous tensors of one layout, which needs no plan for each.
absl::StatusOr<Tensor> StackRows(absl::Span<const Tensor* const> rows) {
  TDICT_ASSIGN_OR_RETURN(
      Tensor out, Tensor::Empty(rows[0]->dtype(),
                                Concat({std::ssize(rows)}, rows[0]->shape())));
  const int64_t width = rows[0]->nbytes();
  if (width == 0) return out;
  std::byte* const to = WritableData(out);
  ParallelRanges(std::ssize(rows), out.nbytes(),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i)
                     std::memcpy(to + i * width, rows[i]->data(), width);
                 });
  return out;
}

}  // namespace

absl::StatusOr<Tensor> JoinTensors(absl::Span<const Tensor* const> tensors,
                                   Join join, int dim) {
  const bool stacking = join == Join::kStack;
  if (tensors.empty()) return Invalid("there are no tensors to join");
  const Tensor& first = *tensors[0];
  TDICT_ASSIGN_OR_RETURN(dim,
                         WrapDim(dim, first.shape().size() + size_t{stacking}));

  if (stacking && dim == 0 && first.nbytes() < kParallelBytes &&
      first.is_contiguous() && AllAlike(tensors))
    return StackRows(tensors);

  std::vector<int64_t> starts(tensors.size() + 1, 0);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!Matches(*tensors[i], first, stacking ? -1 : dim)) {
      return Invalid("cannot join ", TypeString(*tensors[i]), " at position ",
                     i, " with ", TypeString(first), " along dimension ", dim);
    }
    if (__builtin_add_overflow(starts[i],
                               stacking ? 1 : tensors[i]->shape()[dim],
                               &starts[i + 1])) {
      return Invalid("the joined tensor would have too many elements");
    }
  }
  Shape shape = first.shape();
  if (stacking) shape.insert(shape.begin() + dim, 0);
  shape[dim] = starts.back();
  TDICT_ASSIGN_OR_RETURN(Tensor out, Tensor::Empty(first.dtype(), shape));
  if (out.numel() == 0) return out;

  const int64_t element_size = ElementSize(out.dtype());
  const int64_t step = out.strides()[dim] * element_size;
  Shape strides = out.strides();
  if (stacking) strides.erase(strides.begin() + dim);
  ParallelRanges(
      std::ssize(tensors), out.nbytes(), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const Tensor& tensor = *tensors[i];
          std::byte* const to = WritableData(out) + starts[i] * step;
          if (dim == 0 && tensor.is_contiguous()) {
            CopyBytes(to, tensor.data(), (starts[i + 1] - starts[i]) * step);
          } else {
            CopyPlan(tensor.shape(), strides, tensor.strides(), element_size)
                .Run(to, tensor.data());
          }
        }
      });
  return out;
}

}  // namespace tdict::internal
