// A dict as MPI's operations see it: its bytes, and its structure.

#ifndef TDICT_PARALLEL_INTERNAL_MPI_MPI_DICT_H_
#define TDICT_PARALLEL_INTERNAL_MPI_MPI_DICT_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

absl::StatusOr<Storage> PackDict(const TensorDict& dict);

// Its tensors are views of `bytes`.
absl::StatusOr<TensorDict> UnpackDict(const Storage& bytes);

// What must be equal for two dicts to be combined, whatever their order of
// keys.
struct Structure {
  static absl::StatusOr<Structure> Of(const TensorDict& dict);

  // A line for each entry, sorted, such as `reward: float32[4]`.
  std::vector<std::string> lines;
  // The dense leaves and the components of nested ones, in the order of
  // `lines`.
  std::vector<Tensor> tensors;
  // Whether some are missing from `tensors` or are copies, as HDF5's are.
  bool has_stored_tensors = false;
};

// Refuses a `received` whose structure differs from that of `out`.
absl::Status WriteReceived(const TensorDict& out, const TensorDict& received);

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_MPI_MPI_DICT_H_
