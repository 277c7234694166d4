// A nested tensor. Ours is a group of three datasets: `values`, with each
// component in row-major order; `shapes`, with a row for each; and `offsets`,
// with where each starts. Other writers use variable-length numbers.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_NESTED_LEAF_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_NESTED_LEAF_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "tdict/persistent/internal/hdf5/leaves/dataset.h"
#include "tdict/persistent/internal/hdf5/leaves/leaf.h"
#include "tdict/tensor/nested.h"

namespace tdict::internal::h5 {

// The encoding attribute of such a group.
inline constexpr std::string_view kNestedEncoding = "nested";

absl::StatusOr<std::shared_ptr<Leaf>> OpenNestedLeaf(
    const std::shared_ptr<Session>& session, Id group);

// `dataset` has one dimension, of sequences.
std::shared_ptr<Leaf> OpenSequenceLeaf(Dataset dataset);

// An unlinked group.
absl::StatusOr<Id> CreateNested(const std::shared_ptr<Session>& session,
                                const NestedTensor& nested,
                                const H5DatasetOptions& options);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_NESTED_LEAF_H_
