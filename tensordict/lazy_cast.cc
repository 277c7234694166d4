#include "tdict/tensordict/lazy_cast.h"

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tdict/tensordict/internal/backends/projection.h"

namespace tdict {

absl::StatusOr<TensorDict> LazyCast(const TensorDict& dict, DType dtype) {
  return LazyCast(dict, [dtype](const Key&, DType) { return dtype; });
}

absl::StatusOr<TensorDict> LazyCast(
    const TensorDict& dict,
    absl::FunctionRef<DType(const Key&, DType)> choose) {
  return internal::Project(dict, {.cast = choose});
}

}  // namespace tdict
