#include "tdict/cuda/device_dict.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/cuda/internal/access.h"
#include "tdict/cuda/internal/device_memory.h"
#include "tdict/cuda/internal/layouts.h"
#include "tdict/cuda/internal/staging.h"
#include "tdict/tensor/dlpack.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"

namespace tdict::cuda {
namespace {

using internal::Annotate;
using internal::DeviceAccess;
using internal::Invalid;
using internal::Node;
using internal::StagedTransfer;

// The pairs of leaves of a write, or of a copy to the host.
struct Pairs {
  absl::Status Add(const Node& device, const Node& host) {
    if (device.kind != host.kind || device.kind == Node::Kind::kOpaque)
      return Invalid(
          "the device has another kind of entry there, or an opaque one");
    if (device.kind == Node::Kind::kNonTensor) {
      values.emplace_back(*device.leaf, *host.leaf);
      return WriteEntry(*device.leaf, nullptr, *host.leaf, 0,
                        internal::Phase::kCheck);
    }
    if (!device.is_branch()) return PairLeaves(device, host, transfers);
    absl::flat_hash_map<std::string_view, const Node*> children;
    for (const Node& child : device.children)
      children.emplace(child.name, &child);
    for (const Node& child : host.children) {
      const auto found = children.find(child.name);
      if (found == children.end()) return internal::NoSuchKey(child.name);
      if (child.kind == Node::Kind::kOpaque &&
          found->second->kind == child.kind)
        continue;
      TDICT_RETURN_IF_ERROR(
          Annotate(Add(*found->second, child), internal::Quote(child.name)));
    }
    return absl::OkStatus();
  }

  std::vector<StagedTransfer> transfers;
  // Each non-tensor leaf of the device dict, and that of the host.
  std::vector<std::pair<Entry, Entry>> values;
};

}  // namespace

absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(const DeviceTensor& tensor,
                                                   Stream stream) {
  TDICT_RETURN_IF_ERROR(tensor.memory_->Share(stream));
  DLManagedTensorVersioned* managed = tdict::ToDLPack(tensor.layout_);
  managed->dl_tensor.device = {kDLCUDA,
                               tensor.memory_->device()->context->ordinal()};
  return managed;
}

absl::StatusOr<DeviceDict> DeviceDict::Index(IndexSpan index) const {
  TDICT_ASSIGN_OR_RETURN(TensorDict view, layout_.Index(index));
  return DeviceDict(std::move(view), memory_);
}

absl::StatusOr<DeviceDict> DeviceDict::Select(
    const std::vector<Key>& keys) const {
  TDICT_ASSIGN_OR_RETURN(TensorDict view, layout_.Select(keys));
  return DeviceDict(std::move(view), memory_);
}

absl::StatusOr<DeviceTensor> DeviceDict::GetTensor(const Key& key) const {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, Describe(key));
  if (info.kind != EntryKind::kTensor && info.kind != EntryKind::kNested)
    return Invalid(key, " is ", internal::KindName(info.kind),
                   ", not a tensor");
  // A lazy stack would copy the leaves of its members on the host.
  Entry entry = layout_;
  for (const std::string& name : key.names()) {
    const TensorDict parent = *entry.As<TensorDict>();
    if (parent.backend().capabilities().get_copies)
      return internal::Precondition(
          key,
          " is in a lazy stack whose members differ; take one with Index()");
    TDICT_ASSIGN_OR_RETURN(entry, parent.Get(name));
  }
  const auto* nested = entry.As<NestedTensor>();
  if (nested == nullptr) return DeviceTensor(*entry.As<Tensor>(), memory_);
  DeviceTensor values(nested->values(), memory_);
  TDICT_ASSIGN_OR_RETURN(Tensor shapes, nested->Shapes());
  values.nesting_ = {nested->offsets(), std::move(shapes),
                     nested->ragged_axis()};
  return values;
}

absl::StatusOr<Value> DeviceDict::GetValue(const Key& key) const {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, Describe(key));
  if (info.kind == EntryKind::kNonTensor) return layout_.GetValue(key);
  return Invalid(key, " is ", internal::KindName(info.kind),
                 ", not a non-tensor value");
}

absl::Status DeviceDict::Write(const TensorDict& source) const {
  TDICT_ASSIGN_OR_RETURN(const Node there, internal::Outline(layout_));
  TDICT_ASSIGN_OR_RETURN(const Node here, internal::OutlineForDevice(source));
  Pairs pairs;
  TDICT_RETURN_IF_ERROR(
      Annotate(pairs.Add(there, here), "cannot write to the device"));
  TDICT_RETURN_IF_ERROR(memory_->Use([&](Stream stream) {
    return Upload(*memory_->device(), stream, pairs.transfers,
                  /*is_fresh=*/false);
  }));
  for (const auto& [to, from] : pairs.values)
    TDICT_RETURN_IF_ERROR(
        WriteEntry(to, nullptr, from, 0, internal::Phase::kCommit));
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> DeviceDict::ToHost() const {
  TDICT_ASSIGN_OR_RETURN(const Node there, internal::Outline(layout_));
  // A view of a nested leaf fills only some of its values.
  TDICT_ASSIGN_OR_RETURN(TensorDict host,
                         Relocate(there, [](const internal::Array& array) {
                           return Tensor::Zeros(array.dtype(), array.shape());
                         }));
  TDICT_ASSIGN_OR_RETURN(const Node here, internal::Outline(host));
  Pairs pairs;
  TDICT_RETURN_IF_ERROR(pairs.Add(there, here));
  TDICT_RETURN_IF_ERROR(memory_->Use([&](Stream stream) {
    return Download(*memory_->device(), stream, pairs.transfers);
  }));
  return host;
}

absl::Status DeviceDict::Synchronize() const { return memory_->Synchronize(); }

absl::StatusOr<DeviceDict> ToDevice(const TensorDict& dict,
                                    const Device& device,
                                    const ToDeviceOptions& options) {
  TDICT_ASSIGN_OR_RETURN(Node root, internal::OutlineForDevice(dict));
  TDICT_ASSIGN_OR_RETURN(auto placed,
                         Place(std::move(root), DeviceAccess::State(device),
                               options.stream, options.shareable));
  return DeviceAccess::Make<DeviceDict>(std::move(placed.first),
                                        std::move(placed.second));
}

}  // namespace tdict::cuda
