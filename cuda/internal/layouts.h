// The structure of a dict on a device is an ordinary dict whose storage the
// host must not touch. Its views and descriptions read no elements.

#ifndef TDICT_CUDA_INTERNAL_LAYOUTS_H_
#define TDICT_CUDA_INTERNAL_LAYOUTS_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/cuda/internal/device_memory.h"
#include "tdict/cuda/internal/staging.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {

// The tree of a host dict as it goes to a device: its lazy stacks are dense
// unless their members differ, and its nested leaves are packed.
absl::StatusOr<Node> OutlineForDevice(const TensorDict& dict);

// The elements of a dense leaf, or the values of a nested one. Absent for any
// other node.
std::optional<Array> ElementsOf(const Node& node);

// The dict of `root`, in which `replace` gives the elements of each leaf anew.
// Its non-tensor values are copies.
absl::StatusOr<TensorDict> Relocate(
    Node root, absl::FunctionRef<absl::StatusOr<Tensor>(const Array&)> replace);

// Lays out `root` in a new buffer, and queues the copies.
absl::StatusOr<std::pair<TensorDict, std::shared_ptr<DeviceMemory>>> Place(
    Node root, const DeviceMemory::Device& device, CUstream_st* stream,
    bool shareable);

// Adds the transfers between two dense leaves, or two nested ones. Refuses
// leaves that differ in dtype or shape.
absl::Status PairLeaves(const Node& device, const Node& host,
                        std::vector<StagedTransfer>& transfers);

}  // namespace tdict::internal

#endif  // TDICT_CUDA_INTERNAL_LAYOUTS_H_
