#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_DICT_APPEND_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_DICT_APPEND_H_

#include <memory>

#include "absl/status/status.h"
#include "tdict/persistent/internal/hdf5/dict/group.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal::h5 {

// Lengthens every leaf below `group`, and every batch size, within one
// transaction. Both have a batch dimension. See AppendH5().
absl::Status AppendRows(const std::shared_ptr<Group>& group,
                        const TensorDict& rows);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_DICT_APPEND_H_
