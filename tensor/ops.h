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

// Copies `tensors` end to end along `dim`. They must have the same dtype, and
// the same shape except along `dim`.
absl::StatusOr<Tensor> Cat(absl::Span<const Tensor> tensors, int dim = 0);

// Copies `tensors` into one tensor, along a new dimension at `dim`. They must
// have the same dtype and shape.
absl::StatusOr<Tensor> Stack(absl::Span<const Tensor> tensors, int dim = 0);

// PyTorch's `torch.gather`: for dim 0, result[i][j] = tensor[index[i][j]][j].
// `index` is int64, has the rank of `tensor`, and is no larger than it in any
// dimension except `dim`.
absl::StatusOr<Tensor> TakeAlong(const Tensor& tensor, const Tensor& index,
                                 int dim);

// PyTorch's `Tensor.scatter_`: for dim 0, tensor[index[i][j]][j] =
// source[i][j], in place. `index` is int64, has the rank of `tensor`, and is no
// larger than it in any dimension except `dim`. `source` has the dtype of
// `tensor`, and is broadcast to the shape of `index`.
absl::Status PutAlong(const Tensor& tensor, const Tensor& index,
                      const Tensor& source, int dim);

// A new tensor with the elements of `a` where the bool `condition` is true, and
// those of `b` elsewhere. `a` and `b` must have the same dtype. All three are
// broadcast.
absl::StatusOr<Tensor> Where(const Tensor& condition, const Tensor& a,
                             const Tensor& b);

// Sets `tensor` to `value`, in place, where the bool `mask` is true. The mask
// is broadcast to the tensor.
absl::Status MaskedFill(const Tensor& tensor, const Tensor& mask, Scalar value);

// The operator that Compare() applies.
enum class Comparison : uint8_t {
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual
};

// Compares `a` with `b` element by element, and returns a bool tensor. The
// operands are broadcast, and different dtypes are promoted first. Complex
// values allow only kEqual and kNotEqual.
absl::StatusOr<Tensor> Compare(const Tensor& a, Comparison comparison,
                               const Tensor& b);

// Compares each element of `a` with `b`, and returns a bool tensor. If `a` is
// floating-point, `b` is first rounded to its precision, so 0.1 equals 0.1f.
// Complex values allow only kEqual and kNotEqual.
absl::StatusOr<Tensor> Compare(const Tensor& a, Comparison comparison,
                               Scalar b);

// The operator that Logical() applies.
enum class Logic : uint8_t { kAnd, kOr, kXor };

// Combines `a` and `b` element by element, and returns a bool tensor. The
// operands are broadcast, and any nonzero element counts as true.
absl::StatusOr<Tensor> Logical(const Tensor& a, Logic logic, const Tensor& b);

// A bool tensor that is true where `tensor` is zero.
absl::StatusOr<Tensor> LogicalNot(const Tensor& tensor);

// What Reduce() computes.
enum class Reduction : uint8_t {
  // Whether every element is nonzero. The result is bool.
  kAll,
  // Whether any element is nonzero. The result is bool.
  kAny,
  // The sum. It is int64 for bools and integers, except uint64 for uint64.
  kSum,
  // The mean. It is float64 for bools and integers.
  kMean,
  // The minimum, or NaN if any element is NaN. An error if there are no
  // elements.
  kMin,
  // The maximum, or NaN if any element is NaN. An error if there are no
  // elements.
  kMax,
};

struct ReduceOptions {
  // The dimensions to reduce. By default, all.
  std::optional<std::vector<int>> dims;
  // Whether reduced dimensions stay, with size 1.
  bool keep_dims = false;
};

// Reduces `tensor` over `options.dims`, or by default over all dimensions.
// Floats are accumulated in float64, and rounded once at the end.
absl::StatusOr<Tensor> Reduce(const Tensor& tensor, Reduction reduction,
                              const ReduceOptions& options = {});

// Whether `a` and `b` have the same dtype, shape and bits, whatever their
// strides. NaNs with the same bits are identical, and 0.0 and -0.0 are not.
bool Identical(const Tensor& a, const Tensor& b);

}  // namespace tdict

#endif  // TDICT_TENSOR_OPS_H_
