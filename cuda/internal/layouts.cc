#include "tdict/cuda/internal/layouts.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/cuda/internal/pinned_range.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/internal/tree/rebuild.h"

namespace tdict::internal {
namespace {

using Keys = absl::Span<const std::string>;

// The leaves that lie in one range of pinned memory.
struct PinnedGroup {
  // Whether copying all from its first byte to its last wastes little, and
  // gives each leaf bytes of its own. Sets `begin` and `end`.
  bool CanGoAsItIs() {
    std::ranges::sort(leaves, {}, &absl::Span<const std::byte>::data);
    begin = end = leaves[0].data();
    int64_t bytes = 0;
    for (const absl::Span<const std::byte> leaf : leaves) {
      if (leaf.data() < std::exchange(end, leaf.data() + leaf.size()))
        return false;
      bytes += RoundUp(std::ssize(leaf), kDeviceAlignment);
    }
    return end - begin <= 2 * bytes;
  }

  std::vector<absl::Span<const std::byte>> leaves;
  const std::byte* begin = nullptr;
  const std::byte* end = nullptr;
  // Of `begin` in the buffer on the device.
  std::optional<int64_t> offset;
};

// Where each leaf goes. A compact group keeps its layout, and is copied as it
// is. The other leaves go end to end.
class Plan {
 public:
  absl::Status Add(const Array& array) {
    const Tensor* tensor = array.tensor();
    Leaf leaf{.bytes = RoundUp(array.nbytes(), kDeviceAlignment)};
    if (tensor != nullptr && tensor->is_contiguous())
      leaf.range = PinnedRange::Find(BytesOf(*tensor));
    if (leaf.range != nullptr) {
      leaf.data = tensor->data();
      groups_[leaf.range].leaves.push_back(BytesOf(*tensor));
    }
    // An expanded tensor can be of any size.
    most_bytes_ += 3 * leaf.bytes;
    if (most_bytes_ > std::numeric_limits<int64_t>::max() / 4)
      return Exhausted("the dict is too large for one buffer");
    leaves_.push_back(std::move(leaf));
    return absl::OkStatus();
  }

  // Returns the size of the buffer.
  int64_t Finish() {
    int64_t size = 0;
    for (auto& [range, group] : groups_) {
      if (!group.CanGoAsItIs()) continue;
      // Its leaves stay as aligned as they are.
      group.offset =
          size + static_cast<int64_t>(std::bit_cast<uintptr_t>(group.begin) %
                                      kDeviceAlignment);
      size =
          RoundUp(*group.offset + (group.end - group.begin), kDeviceAlignment);
    }
    for (Leaf& leaf : leaves_) {
      const PinnedGroup* group =
          leaf.range != nullptr ? &groups_[leaf.range] : nullptr;
      leaf.is_staged = group == nullptr || !group->offset;
      leaf.offset = leaf.is_staged
                        ? std::exchange(size, size + leaf.bytes)
                        : *group->offset + (leaf.data - group->begin);
    }
    return size;
  }

  int64_t offset(size_t leaf) const { return leaves_[leaf].offset; }
  bool is_staged(size_t leaf) const { return leaves_[leaf].is_staged; }

  absl::Status CopyGroups(const CudaDevice& device, const Storage& buffer,
                          CUstream_st* stream) const {
    for (const auto& [range, group] : groups_) {
      if (!group.offset) continue;
      TDICT_RETURN_IF_ERROR(device.context->Call(
          &CudaApi::cuMemcpyHtoDAsync_v2,
          std::bit_cast<cu::Address>(buffer.data()) + *group.offset,
          group.begin, group.end - group.begin, stream));
      TDICT_ASSIGN_OR_RETURN(CudaEvent done,
                             CudaEvent::Record(device.context, stream));
      range->AddUse(std::move(done));
    }
    return absl::OkStatus();
  }

 private:
  struct Leaf {
    int64_t bytes;
    // Null unless it is pinned and contiguous.
    std::shared_ptr<PinnedRange> range;
    const std::byte* data = nullptr;
    int64_t offset = 0;
    bool is_staged = true;
  };

  std::vector<Leaf> leaves_;
  std::map<std::shared_ptr<PinnedRange>, PinnedGroup> groups_;
  int64_t most_bytes_ = 0;
};

absl::Status PairArrays(const Tensor& device, const Array& host,
                        std::vector<StagedTransfer>& transfers) {
  if (device.dtype() != host.dtype() || device.shape() != host.shape())
    return Invalid("cannot write ", TypeString(host.dtype(), host.shape()),
                   " to ", TypeString(device));
  transfers.push_back({device, host});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Node> OutlineForDevice(const TensorDict& dict) {
  absl::StatusOr<Node> root = Outline(dict, Stacks::kDense);
  if (!root.ok()) root = Outline(dict, Stacks::kLazy);
  TDICT_RETURN_IF_ERROR(root.status());
  TDICT_RETURN_IF_ERROR(ForEachNode(*root, [](Node& node, Keys) {
    if (node.kind == Node::Kind::kNested) {
      TDICT_ASSIGN_OR_RETURN(node.leaf,
                             node.leaf->As<NestedTensor>()->Packed());
    }
    return absl::OkStatus();
  }));
  return root;
}

std::optional<Array> ElementsOf(const Node& node) {
  if (node.kind == Node::Kind::kNested)
    return Array(node.leaf->As<NestedTensor>()->values());
  return node.kind == Node::Kind::kTensor ? std::optional(node.array)
                                          : std::nullopt;
}

absl::StatusOr<TensorDict> Relocate(
    Node root,
    absl::FunctionRef<absl::StatusOr<Tensor>(const Array&)> replace) {
  TDICT_RETURN_IF_ERROR(ForEachNode(root, [&](Node& node, Keys) {
    node.locked = false;
    if (node.kind == Node::Kind::kNonTensor)
      node.leaf = NonTensorAccess::Clone(*node.leaf->As<NonTensor>());
    const std::optional<Array> elements = ElementsOf(node);
    if (!elements) return absl::OkStatus();
    TDICT_ASSIGN_OR_RETURN(const Tensor moved, replace(*elements));
    if (node.kind == Node::Kind::kNested) {
      TDICT_ASSIGN_OR_RETURN(node.leaf,
                             node.leaf->As<NestedTensor>()->WithValues(moved));
    }
    node.array = Array(moved);
    return absl::OkStatus();
  }));
  return Rebuild(std::move(root));
}

absl::StatusOr<std::pair<TensorDict, std::shared_ptr<DeviceMemory>>> Place(
    Node root, const DeviceMemory::Device& device, CUstream_st* stream,
    bool shareable) {
  Plan plan;
  TDICT_RETURN_IF_ERROR(ForEachNode(root, [&](const Node& node, Keys) {
    const std::optional<Array> elements = ElementsOf(node);
    return elements ? plan.Add(*elements) : absl::OkStatus();
  }));
  TDICT_ASSIGN_OR_RETURN(
      std::shared_ptr<DeviceMemory> memory,
      DeviceMemory::Allocate(device, plan.Finish(), stream, shareable));
  const Storage buffer = DeviceMemory::AsStorage(memory);
  std::vector<StagedTransfer> staged;
  size_t leaf = 0;
  TDICT_ASSIGN_OR_RETURN(
      TensorDict layout,
      Relocate(std::move(root),
               [&](const Array& host) -> absl::StatusOr<Tensor> {
                 TDICT_ASSIGN_OR_RETURN(
                     Tensor placed,
                     Tensor::FromStorage(buffer, host.dtype(), host.shape(),
                                         plan.offset(leaf)));
                 if (plan.is_staged(leaf++)) staged.push_back({placed, host});
                 return placed;
               }));
  TDICT_RETURN_IF_ERROR(memory->Use([&](CUstream_st* own) {
    TDICT_RETURN_IF_ERROR(plan.CopyGroups(*device, buffer, own));
    return Upload(*device, own, staged, /*is_fresh=*/true);
  }));
  return std::pair(std::move(layout), std::move(memory));
}

absl::Status PairLeaves(const Node& device, const Node& host,
                        std::vector<StagedTransfer>& transfers) {
  if (device.kind == Node::Kind::kTensor)
    return PairArrays(*device.array.tensor(), host.array, transfers);
  const NestedTensor& there = *device.leaf->As<NestedTensor>();
  const NestedTensor& here = *host.leaf->As<NestedTensor>();
  if (there.size() != here.size())
    return Invalid("cannot write ", here, " to ", there);
  std::vector<StagedTransfer> components;
  for (int64_t i = 0; i < there.size(); ++i) {
    TDICT_ASSIGN_OR_RETURN(const Tensor to, there.Component(i));
    TDICT_ASSIGN_OR_RETURN(const Tensor from, here.Component(i));
    TDICT_RETURN_IF_ERROR(
        Annotate(PairArrays(to, Array(from), components), "component ", i));
  }
  if (there.is_packed() && here.is_packed() &&
      there.ragged_axis() == here.ragged_axis())
    return PairArrays(there.values(), Array(here.values()), transfers);
  transfers.insert(transfers.end(), components.begin(), components.end());
  return absl::OkStatus();
}

}  // namespace tdict::internal
