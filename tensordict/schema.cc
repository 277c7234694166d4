#include "tdict/tensordict/schema.h"

#include <utility>

#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {

absl::StatusOr<TensorDict> internal::RepeatedZeros(const Shape& batch_size,
                                                   const Schema& schema) {
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, TensorDict::Create(batch_size));
  for (const LeafSpec& leaf : schema) {
    if (!leaf.key.empty() && dict.Contains(leaf.key))
      return Invalid("the schema has the key ", leaf.key, " twice");
    TDICT_ASSIGN_OR_RETURN(
        Tensor zeros,
        Annotate(Repeated(leaf.dtype, Concat(batch_size, leaf.shape), 0),
                 leaf.key));
    TDICT_RETURN_IF_ERROR(dict.Set(leaf.key, std::move(zeros)));
  }
  return dict;
}

absl::StatusOr<TensorDict> Zeros(const Shape& batch_size,
                                 const Schema& schema) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict repeated,
                         internal::RepeatedZeros(batch_size, schema));
  return repeated.Clone();
}

}  // namespace tdict
