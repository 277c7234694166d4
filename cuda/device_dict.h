// Dicts in the memory of a GPU. See docs/cuda.md.

#ifndef TDICT_CUDA_DEVICE_DICT_H_
#define TDICT_CUDA_DEVICE_DICT_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/cuda/device.h"
#include "tdict/tensordict/tensordict.h"

struct DLManagedTensorVersioned;

namespace tdict {
namespace internal {
class DeviceMemory;
}  // namespace internal

namespace cuda {

// A view of elements on a device, which keeps them alive.
class DeviceTensor {
 public:
  // Where the components of a nested leaf lie within its values. These tables
  // are on the host, and are as in NestedTensor.
  struct Nesting {
    Tensor offsets;
    Tensor shapes;
    std::optional<int> ragged_axis;
  };

  DType dtype() const { return layout_.dtype(); }
  const Shape& shape() const { return layout_.shape(); }
  // In elements.
  const Shape& strides() const { return layout_.strides(); }

  // The device address of the first element, for work on the dict's own stream.
  // For any other stream, use ToDLPack().
  void* data() const { return const_cast<std::byte*>(layout_.data()); }

  // Set if these are the values of a nested leaf.
  const std::optional<Nesting>& nesting() const { return nesting_; }

 private:
  friend class DeviceDict;
  friend absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(
      const DeviceTensor& tensor, Stream stream);

  DeviceTensor(Tensor layout, std::shared_ptr<internal::DeviceMemory> memory)
      : layout_(std::move(layout)), memory_(std::move(memory)) {}

  Tensor layout_;
  std::shared_ptr<internal::DeviceMemory> memory_;
  std::optional<Nesting> nesting_;
};

// Exports `tensor` without a copy, for work on `stream`. That stream, and not
// the host, waits for the work that is queued so far on the dict's own, and for
// each later Write(). The memory is not reused before the work that the stream
// has when the last view is dropped, so the stream must exist until then.
absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(const DeviceTensor& tensor,
                                                   Stream stream);

// A dict whose tensors lie in one buffer on a device. Its non-tensor values
// stay on the host. Copies and views share the buffer.
//
// It has a stream of its own, given when it was made, which must outlive it and
// its tensors. Its methods may be called concurrently, except that Write()
// needs sole access to the non-tensor values that it changes.
class DeviceDict {
 public:
  // The leading dimensions that all entries share.
  const Shape& batch_size() const { return layout_.batch_size(); }

  // The keys, in order, as from TensorDict::Keys().
  absl::StatusOr<std::vector<Key>> Keys(const KeysOptions& options = {}) const {
    return layout_.Keys(options);
  }

  // The kind, dtype and shape of the entry at `key`, or NotFound.
  absl::StatusOr<EntryInfo> Describe(const Key& key) const {
    return layout_.Describe(key);
  }

  // A view of the batch elements that `index` selects, as from
  // TensorDict::Index().
  absl::StatusOr<DeviceDict> Index(IndexSpan index) const;

  // A view with only `keys`. Returns NotFound if one is missing.
  absl::StatusOr<DeviceDict> Select(const std::vector<Key>& keys) const;

  // A view of the dense leaf at `key`, or of the values of a nested one. Where
  // the members of a lazy stack differ, Index() one of them first.
  absl::StatusOr<DeviceTensor> GetTensor(const Key& key) const;

  // A copy of the non-tensor leaf at `key`, as from TensorDict::GetValue().
  absl::StatusOr<Value> GetValue(const Key& key) const;

  // Queues a copy of each leaf of `source` into the leaf with the same key,
  // which must have the same dtype and shape. The copy comes after the work
  // that is queued so far on every stream that has used this dict. `source` may
  // be changed as soon as this returns.
  absl::Status Write(const TensorDict& source) const;

  // A copy on the heap. Waits for the work that is queued so far on every
  // stream that has used this dict.
  absl::StatusOr<TensorDict> ToHost() const;

  // Waits on the host for the work that is queued so far on every stream that
  // has used this dict.
  absl::Status Synchronize() const;

 private:
  friend struct internal::DeviceAccess;

  DeviceDict(TensorDict layout, std::shared_ptr<internal::DeviceMemory> memory)
      : layout_(std::move(layout)), memory_(std::move(memory)) {}

  // The structure, whose elements the host must not touch.
  TensorDict layout_;
  std::shared_ptr<internal::DeviceMemory> memory_;
};

struct ToDeviceOptions {
  // The stream for the copy, which becomes the dict's own.
  Stream stream = nullptr;
  // Whether the result can be sent to another process. Such memory takes longer
  // to allocate, usually comes in multiples of 2 MiB, and holds a descriptor.
  bool shareable = false;
};

// Queues a copy of any dict to a new buffer on `device`. That is one copy if
// the dict has up to 16 MiB, or lies close together in one pinned storage.
// Beyond 32 MiB of other data, the call waits for the stream. Lazy stacks
// become ordinary dicts, unless the members of one of them differ in keys or
// dtypes.
//
// Pinned leaves are read later, so they must not be changed until Synchronize()
// has returned, though they may be dropped. All other leaves have been read
// when this returns.
absl::StatusOr<DeviceDict> ToDevice(const TensorDict& dict,
                                    const Device& device,
                                    const ToDeviceOptions& options = {});

}  // namespace cuda
}  // namespace tdict

#endif  // TDICT_CUDA_DEVICE_DICT_H_
