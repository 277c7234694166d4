// For the formats that hold only named dense tensors: the tensors of a dict
// under joined keys, and JSON from which the rest of it can be restored.

#ifndef TDICT_SERIALIZATION_INTERNAL_FLAT_FLAT_FORMAT_H_
#define TDICT_SERIALIZATION_INTERNAL_FLAT_FLAT_FORMAT_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {

struct Flattened {
  std::vector<std::pair<std::string, Array>> tensors;
  std::string structure;
};

// `check` says why the format cannot hold a tensor under a name, or is OK.
absl::StatusOr<Flattened> Flatten(
    const Node& root, std::string_view format,
    absl::FunctionRef<absl::Status(std::string_view, DType)> check);

// Names the tensors "0", "1" and so on, in depth-first order.
absl::StatusOr<Flattened> FlattenNumbered(const Node& root,
                                          std::string_view format);

// The tensors of a file, until a structure has given each its place.
class FlatTensors {
 public:
  // `flat` is a dict of all that the file has.
  static absl::StatusOr<FlatTensors> Of(Node flat);

  // Moves the tensor `name` to `node`, whose own name stays.
  absl::Status Claim(std::string_view name, Node& node);
  // Adds to `root` what another program added to the file.
  void AddUnclaimed(Node& root);

 private:
  std::vector<Node> nodes_;
  absl::flat_hash_map<std::string, size_t> unclaimed_;
};

// `flat` is a dict of all that the file has. Without a `structure` it is the
// result. Entries that another program added stay at the root.
absl::StatusOr<Node> Unflatten(Node flat, std::string_view structure);

// The key of each tensor that `structure` has, by its flat name.
absl::flat_hash_map<std::string, Key> FlatKeys(std::string_view structure);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_FLAT_FLAT_FORMAT_H_
