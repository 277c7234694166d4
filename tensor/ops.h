// Joining, selecting, comparing and reducing tensors, with PyTorch's results.
// Operands broadcast, and results are new row-major tensors. For arithmetic,
// hand the tensor to another library through dlpack.h.

#ifndef TDICT_TENSOR_OPS_H_
#define TDICT_TENSOR_OPS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/tensor.h"

namespace tdict {

// The tensors must have one dtype, and one shape but for `dim`.
absl::StatusOr<Tensor> Cat(absl::Span<const Tensor> tensors, int dim = 0);

// Joins tensors of one dtype and shape along a new dimension.
absl::StatusOr<Tensor> Stack(absl::Span<const Tensor> tensors, int dim = 0);

// torch.gather: for dim 0, result[i][j] = tensor[index[i][j]][j]. The index is
// int64, of the tensor's rank, and no larger in the other dimensions.
absl::StatusOr<Tensor> TakeAlong(const Tensor& tensor, const Tensor& index,
                                 int dim);

// Tensor.scatter_: for dim 0, tensor[index[i][j]][j] = source[i][j]. The source
// is broadcast to the index.
absl::Status PutAlong(const Tensor& tensor, const Tensor& index,
                      const Tensor& source, int dim);

// `a` where the bool `condition` holds, and `b` elsewhere. They have one dtype.
absl::StatusOr<Tensor> Where(const Tensor& condition, const Tensor& a,
                             const Tensor& b);

// Writes `value` in place, where the bool `mask` holds.
absl::Status MaskedFill(const Tensor& tensor, const Tensor& mask, Scalar value);

enum class Comparison : uint8_t {
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual
};

// Gives bools. Unlike dtypes are promoted first. Complex values have no order.
absl::StatusOr<Tensor> Compare(const Tensor& a, Comparison comparison,
                               const Tensor& b);
absl::StatusOr<Tensor> Compare(const Tensor& a, Comparison comparison,
                               Scalar b);

enum class Logic : uint8_t { kAnd, kOr, kXor };

// Give bools. Any element but zero counts as true.
absl::StatusOr<Tensor> Logical(const Tensor& a, Logic logic, const Tensor& b);
absl::StatusOr<Tensor> LogicalNot(const Tensor& tensor);

enum class Reduction : uint8_t {
  kAll,   // Gives bool.
  kAny,   // Gives bool.
  kSum,   // Gives int64 for bools and integers, but uint64 for uint64.
  kMean,  // Gives float64 for bools and integers.
  kMin,   // Gives NaN if there is one. An error without elements.
  kMax,   // Likewise.
};

struct ReduceOptions {
  // The dimensions to reduce. By default, all.
  std::optional<std::vector<int>> dims;
  // Whether reduced dimensions stay, with size 1.
  bool keep_dims = false;
};

// Floats are accumulated in float64, and rounded once.
absl::StatusOr<Tensor> Reduce(const Tensor& tensor, Reduction reduction,
                              const ReduceOptions& options = {});

// Whether both have the same dtype, shape and bits. Equal NaNs count as equal.
bool Identical(const Tensor& a, const Tensor& b);

}  // namespace tdict

#endif  // TDICT_TENSOR_OPS_H_
