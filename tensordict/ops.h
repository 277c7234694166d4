// Operations over all the tensors of a dict. Results are new dicts in memory,
// in which lazy stacks stay lazy stacks and non-tensor leaves are carried
// along, unless said otherwise.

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
  // Whether `function` may run on several leaves at once.
  bool threaded = false;
  // The batch size of the result, if `function` changes it.
  std::optional<Shape> batch_size;
};

// Replaces each tensor by what `function` returns. A nested tensor is passed
// one component at a time.
absl::StatusOr<TensorDict> Apply(
    const TensorDict& dict,
    absl::FunctionRef<absl::StatusOr<Tensor>(const Key&, const Tensor&)>
        function,
    const ApplyOptions& options = {});

// Converts every tensor.
absl::StatusOr<TensorDict> Cast(const TensorDict& dict, DType dtype);

// Zeros in the shape of `model`, whose dense leaves are not read.
absl::StatusOr<TensorDict> ZerosLike(const TensorDict& model);

// The children of `model`, without any leaf.
absl::StatusOr<TensorDict> EmptyStructure(const TensorDict& model);

// Write in place: to every tensor, to those at or below `key`, or to the batch
// elements where the bool `mask`, which has leading batch dimensions, holds.
absl::Status Fill(const TensorDict& dict, Scalar value);
absl::Status Fill(const TensorDict& dict, const Key& key, Scalar value);
absl::Status MaskedFill(const TensorDict& dict, const Tensor& mask,
                        Scalar value);

// `a` for the batch elements where `condition` holds, and `b` elsewhere.
absl::StatusOr<TensorDict> Where(const Tensor& condition, const TensorDict& a,
                                 const TensorDict& b);

// Leaf by leaf, for dicts with the same keys. Non-tensor leaves can be compared
// for equality with each other, and are otherwise left out.
absl::StatusOr<TensorDict> Compare(const TensorDict& a, Comparison comparison,
                                   const TensorDict& b);
absl::StatusOr<TensorDict> Compare(const TensorDict& a, Comparison comparison,
                                   Scalar b);
absl::StatusOr<TensorDict> Logical(const TensorDict& a, Logic logic,
                                   const TensorDict& b);
absl::StatusOr<TensorDict> LogicalNot(const TensorDict& dict);

// Whether all, or any, of the elements of all the tensors are not zero.
absl::StatusOr<bool> All(const TensorDict& dict);
absl::StatusOr<bool> Any(const TensorDict& dict);

// Reduces each tensor along batch dimensions, or by default to one element.
// Non-tensor leaves are left out, and lazy stacks are stacked.
absl::StatusOr<TensorDict> Reduce(const TensorDict& dict, Reduction reduction,
                                  const ReduceOptions& options = {});

// Whether both have the same batch sizes, keys in any order, and identical
// leaves.
absl::StatusOr<bool> Identical(const TensorDict& a, const TensorDict& b);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_OPS_H_
