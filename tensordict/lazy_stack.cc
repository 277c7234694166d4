#include "tdict/tensordict/lazy_stack.h"

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"

namespace tdict {

absl::StatusOr<TensorDict> LazyStack(std::vector<TensorDict> members, int dim) {
  if (members.empty())
    return internal::Invalid("a lazy stack needs at least one member");
  const Shape& batch_size = members[0].batch_size();
  TDICT_ASSIGN_OR_RETURN(dim, internal::WrapDim(dim, batch_size.size() + 1));
  TDICT_RETURN_IF_ERROR(
      CountElements(internal::Concat({std::ssize(members)}, batch_size))
          .status());
  for (size_t i = 0; i < members.size(); ++i) {
    if (members[i].batch_size() != batch_size) {
      return internal::Invalid("member ", i, " has batch size ",
                               ShapeToString(members[i].batch_size()),
                               ", but member 0 has ",
                               ShapeToString(batch_size));
    }
  }
  return internal::LazyStackBackend::Make(std::move(members), dim);
}

std::optional<int> StackDim(const TensorDict& dict) {
  const auto* stack = internal::LazyStackBackend::Of(dict);
  return stack != nullptr ? std::optional(stack->stack_dim()) : std::nullopt;
}

}  // namespace tdict
