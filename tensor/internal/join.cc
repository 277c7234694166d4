#include "tdict/tensor/internal/join.h"

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/internal/strided_copy.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/internal/thread_pool.h"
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

}  // namespace

absl::StatusOr<Tensor> JoinTensors(absl::Span<const Tensor* const> tensors,
                                   Join join, int dim) {
  const bool stacking = join == Join::kStack;
  if (tensors.empty()) return Invalid("there are no tensors to join");
  const Tensor& first = *tensors[0];
  TDICT_ASSIGN_OR_RETURN(dim,
                         WrapDim(dim, first.shape().size() + size_t{stacking}));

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
