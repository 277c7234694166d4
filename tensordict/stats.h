// Statistics of a dict over its batch, such as for normalizing observations.

#ifndef TDICT_TENSORDICT_STATS_H_
#define TDICT_TENSORDICT_STATS_H_

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// The statistics of each tensor of `dict` over the batch dimensions of `dict`,
// for each trailing element. The result has no batch dimensions, and five
// children with the tensors' keys:
//
// - "count", int64: the number of elements that are not NaN. The others leave
//   NaNs out too.
// - "mean" and "std", float64. The standard deviation divides by the count, as
//   NumPy's does. It is exactly 0 where all the elements are equal.
// - "min" and "max", in the tensor's own dtype.
//
// Where the count is 0 the others are NaN, or 0 in a dtype without NaN. A
// nested tensor has one figure for all of its elements. A complex number counts
// as its float64 magnitude. Other leaves are left out.
//
// The data is read once, a few megabytes at a time, and summed on several
// threads. The result does not depend on their number. Returns InvalidArgument
// if `dict` has no batch dimension.
absl::StatusOr<TensorDict> Stats(const TensorDict& dict);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_STATS_H_
