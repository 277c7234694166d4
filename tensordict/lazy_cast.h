// A dict seen with other dtypes, without a copy.

#ifndef TDICT_TENSORDICT_LAZY_CAST_H_
#define TDICT_TENSORDICT_LAZY_CAST_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tdict/tensor/dtype.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// A read-only dict that shows every tensor of `dict` as `dtype`. Unlike Cast(),
// it converts nothing now, and later only the elements that are read. So saving
// or sampling it takes little memory, however large `dict` is.
//
// It has the keys that `dict` has now, and shares its data, so it sees later
// writes in place. Elements convert as in Tensor::To(). A lazy stack stays a
// lazy stack.
absl::StatusOr<TensorDict> LazyCast(const TensorDict& dict, DType dtype);

// A read-only dict that shows each tensor of `dict` in the dtype that `choose`
// returns, and converts only the elements that are read. `choose` is given the
// key and present dtype of each tensor, before this function returns.
absl::StatusOr<TensorDict> LazyCast(
    const TensorDict& dict, absl::FunctionRef<DType(const Key&, DType)> choose);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_LAZY_CAST_H_
