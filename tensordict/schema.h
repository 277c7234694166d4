// Describes the keys, dtypes and shapes of a dict of dense tensors, without its
// batch size.
#ifndef TDICT_TENSORDICT_SCHEMA_H_
#define TDICT_TENSORDICT_SCHEMA_H_

#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensor/dtype.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// One dense leaf of a Schema.
struct LeafSpec {
  Key key;
  DType dtype = DType::kFloat32;
  // The dimensions that follow the batch size. Empty for one number in each
  // batch element.
  Shape shape;
};

// The leaves of a dict, in order:
//
//   {{"obs", DType::kFloat32, {17}}, {{"next", "done"}, DType::kBool}}
using Schema = std::vector<LeafSpec>;

// A new dict on the heap, with a tensor of zeros for each leaf of `schema`.
// Returns InvalidArgument if a key appears twice.
absl::StatusOr<TensorDict> Zeros(const Shape& batch_size, const Schema& schema);

namespace internal {
// A dict with the leaves of `schema`, each a single zero broadcast to its
// shape.
absl::StatusOr<TensorDict> RepeatedZeros(const Shape& batch_size,
                                         const Schema& schema);
}  // namespace internal

}  // namespace tdict

#endif  // TDICT_TENSORDICT_SCHEMA_H_
