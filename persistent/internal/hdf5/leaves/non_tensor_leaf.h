// Non-tensor values, as a dataset of strings or of NumPy-tagged opaque data.
//
// Strings whose shape starts with the batch size are a value for each element,
// and so is opaque data that Python has marked as a stack.
// Any other dataset is one value for the whole dict.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_NON_TENSOR_LEAF_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_NON_TENSOR_LEAF_H_

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/persistent/internal/hdf5/leaves/dataset.h"
#include "tdict/persistent/internal/hdf5/leaves/leaf.h"
#include "tdict/tensordict/non_tensor.h"

namespace tdict::internal::h5 {

absl::StatusOr<std::shared_ptr<Leaf>> OpenNonTensorLeaf(Dataset dataset);

// Refuses values that would not read back.
absl::Status CheckStorable(const NonTensor& values);

// An unlinked dataset.
absl::StatusOr<Id> CreateNonTensor(const std::shared_ptr<Session>& session,
                                   const NonTensor& values, bool appendable);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_NON_TENSOR_LEAF_H_
