// Operations over all the tensors of a dict. Unless a function says otherwise,
// its result is a new dict in memory, in which lazy stacks are still lazy
// stacks and non-tensor leaves are copied.

#ifndef TDICT_TENSORDICT_OPS_H_
#define TDICT_TENSORDICT_OPS_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensor/ops.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

struct ApplyOptions {
  // Whether Apply() may call the function on several threads at once.
  bool threaded = false;
  // The batch size of the result, if the function changes it. By default it is
  // that of the input.
  std::optional<Shape> batch_size;
};

// A new dict in which each tensor is replaced by what `function` returns for
// it. A nested tensor is passed one component at a time. Other leaves are
// copied.
absl::StatusOr<TensorDict> Apply(
    const TensorDict& dict,
    absl::FunctionRef<absl::StatusOr<Tensor>(const Key&, const Tensor&)>
        function,
    const ApplyOptions& options = {});

// A copy of `dict` with every tensor converted to `dtype`, including integer
// and bool tensors.
absl::StatusOr<TensorDict> Cast(const TensorDict& dict, DType dtype);

// A new dict with the keys, dtypes and shapes of `model`, in which every tensor
// is zero. Non-tensor leaves are copied. The dense leaves of `model` are not
// read.
absl::StatusOr<TensorDict> ZerosLike(const TensorDict& model);

// A new dict with the batch size and the child dicts of `model`, but no leaves.
absl::StatusOr<TensorDict> EmptyStructure(const TensorDict& model);

// Sets every element of every tensor to `value`, in place. If some dtype cannot
// hold the value, returns OutOfRange and changes nothing.
absl::Status Fill(const TensorDict& dict, Scalar value);

// Sets every element of the tensors at or below `key` to `value`, in place. If
// some dtype cannot hold the value, returns OutOfRange and changes nothing.
absl::Status Fill(const TensorDict& dict, const Key& key, Scalar value);

// Sets every tensor to `value`, in place, in the batch elements where `mask` is
// true. The mask is bool, and its shape is the leading batch dimensions.
absl::Status MaskedFill(const TensorDict& dict, const Tensor& mask,
                        Scalar value);

// A new dict with the batch elements of `a` where `condition` is true, and
// those of `b` elsewhere. The dicts must have the same keys and batch size. The
// condition is bool, and its shape is the leading batch dimensions. Lazy stacks
// become ordinary dicts.
absl::StatusOr<TensorDict> Where(const Tensor& condition, const TensorDict& a,
                                 const TensorDict& b);

// Compares two dicts leaf by leaf, and returns a dict of bool tensors. They
// must have the same keys and batch size. Non-tensor leaves are compared for
// kEqual and kNotEqual, and left out for the other comparisons. Opaque leaves
// are left out.
absl::StatusOr<TensorDict> Compare(const TensorDict& a, Comparison comparison,
                                   const TensorDict& b);

// Compares every tensor with `b`, and returns a dict of bool tensors. Other
// leaves are left out.
absl::StatusOr<TensorDict> Compare(const TensorDict& a, Comparison comparison,
                                   Scalar b);

// Combines two dicts tensor by tensor, and returns a dict of bool tensors. They
// must have the same keys and batch size. Any nonzero element counts as true.
// Other leaves are left out.
absl::StatusOr<TensorDict> Logical(const TensorDict& a, Logic logic,
                                   const TensorDict& b);

// A dict of bool tensors that are true where those of `dict` are zero. Other
// leaves are left out.
absl::StatusOr<TensorDict> LogicalNot(const TensorDict& dict);

// Whether every element of every tensor is nonzero. True if there are none.
absl::StatusOr<bool> All(const TensorDict& dict);

// Whether any element of any tensor is nonzero.
absl::StatusOr<bool> Any(const TensorDict& dict);

// Reduces each tensor over the batch dimensions in `options.dims`, or by
// default to a single element. Non-tensor leaves are left out, and lazy stacks
// become ordinary dicts.
absl::StatusOr<TensorDict> Reduce(const TensorDict& dict, Reduction reduction,
                                  const ReduceOptions& options = {});

// Whether `a` and `b` have the same batch sizes, the same keys in any order,
// and identical leaves. Tensors are compared bit for bit.
absl::StatusOr<bool> Identical(const TensorDict& a, const TensorDict& b);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_OPS_H_
