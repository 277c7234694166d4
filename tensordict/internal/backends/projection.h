// The backend of LazyCast(). It changes how a dict looks without reading it, so
// that a conversion streams.
#ifndef TDICT_TENSORDICT_INTERNAL_BACKENDS_PROJECTION_H_
#define TDICT_TENSORDICT_INTERNAL_BACKENDS_PROJECTION_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

struct Projection {
  // The dtype that the tensor at a key is to have.
  std::function<DType(const Key&, DType)> cast;
  // For a dict with no batch dimension: the first size of all its tensors,
  // which becomes one.
  std::optional<int64_t> rows;
  // Further entries of the root, each in a dict of the result's batch size.
  std::vector<std::pair<std::string, TensorDict>> added;
};

// The result is read-only. A lazy stack stays one.
absl::StatusOr<TensorDict> Project(const TensorDict& dict,
                                   const Projection& projection);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_BACKENDS_PROJECTION_H_
