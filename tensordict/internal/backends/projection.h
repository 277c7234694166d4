// The backend of LazyCast() and of an episode's steps. It changes how a dict
// looks without reading it, so that a conversion streams.
#ifndef TDICT_TENSORDICT_INTERNAL_BACKENDS_PROJECTION_H_
#define TDICT_TENSORDICT_INTERNAL_BACKENDS_PROJECTION_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Changes a leaf each time that some of its rows are read.
struct Conversion {
  std::function<EntryInfo(EntryInfo)> describe;
  std::function<absl::StatusOr<Entry>(const Entry&)> apply;
  // Whether it needs the first dimension of the leaf as its only batch
  // dimension. Any other view then reads its rows at once.
  bool needs_rows = false;
};

// The entry `name` of `holder`, after `conversion` unless that is null.
struct ProjectedEntry {
  std::string name;
  TensorDict holder;
  std::shared_ptr<const Conversion> conversion;
};

// A read-only dict of `entries`. The batch size of each holder starts with
// `batch_size`.
TensorDict Assemble(Shape batch_size, std::vector<ProjectedEntry> entries,
                    AttributeTable attributes);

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
