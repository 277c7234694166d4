// The operations that a dict applies to its non-tensor leaves.

#ifndef TDICT_TENSORDICT_INTERNAL_NON_TENSOR_ACCESS_H_
#define TDICT_TENSORDICT_INTERNAL_NON_TENSOR_ACCESS_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/join.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensordict/non_tensor.h"

namespace tdict::internal {

struct NonTensorAccess {
  // One value with a shape of its own.
  static NonTensor Uniform(Value value, const Shape& shape);

  static NonTensor View(const NonTensor& base, const Window& window);
  static NonTensor Clone(const NonTensor& source);
  // A read-only copy, unless the strides allow a view.
  static NonTensor Reshape(const NonTensor& source, const Shape& shape);
  static absl::StatusOr<NonTensor> Gather(const NonTensor& source,
                                          const Rows& rows);
  static absl::StatusOr<NonTensor> Joined(
      absl::Span<const NonTensor* const> parts, Join join, int dim);

  // Writes `source` to all of `to`, or to its `rows`. Writing the values that
  // are there already is allowed even if they are read-only.
  static absl::Status CheckWrite(const NonTensor& to, const Rows* rows,
                                 const NonTensor& source);
  static absl::Status Write(const NonTensor& to, const Rows* rows,
                            const NonTensor& source);

  static bool Equal(const NonTensor& a, const NonTensor& b);

 private:
  // Where in its cells each element is, as an int64 tensor.
  static absl::StatusOr<Tensor> Positions(const NonTensor& values,
                                          const Rows* rows);
};

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_NON_TENSOR_ACCESS_H_
