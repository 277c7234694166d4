// The layout of a dict of dense tensors, apart from its batch size.
#ifndef TDICT_TENSORDICT_SCHEMA_H_
#define TDICT_TENSORDICT_SCHEMA_H_

#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensor/dtype.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// One tensor. Its shape leaves out the batch dimensions.
struct LeafSpec {
  Key key;
  DType dtype = DType::kFloat32;
  Shape shape;
};

using Schema = std::vector<LeafSpec>;

// A dict of zeros on the heap.
absl::StatusOr<TensorDict> Zeros(const Shape& batch_size, const Schema& schema);

namespace internal {
// The same with one element for each leaf, repeated over its shape.
absl::StatusOr<TensorDict> RepeatedZeros(const Shape& batch_size,
                                         const Schema& schema);
}  // namespace internal

}  // namespace tdict

#endif  // TDICT_TENSORDICT_SCHEMA_H_
