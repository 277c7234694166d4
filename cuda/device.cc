#include "tdict/cuda/device.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/cuda/internal/access.h"
#include "tdict/cuda/internal/block_pool.h"
#include "tdict/cuda/internal/context.h"
#include "tdict/cuda/internal/pinned_range.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::cuda {

using internal::CudaApi;
using internal::CudaEvent;
using internal::DeviceAccess;
using internal::PinnedRange;

int Device::ordinal() const { return state_->context->ordinal(); }

absl::StatusOr<Device> OpenDevice(int ordinal) {
  TDICT_ASSIGN_OR_RETURN(auto context, internal::CudaContext::Open(ordinal));
  // All the handles to a device share its freed memory.
  static absl::NoDestructor<std::mutex> mutex;
  static absl::NoDestructor<std::map<int, std::weak_ptr<internal::CudaDevice>>>
      opened;
  const std::lock_guard lock(*mutex);
  std::shared_ptr<internal::CudaDevice> state = (*opened)[ordinal].lock();
  if (state == nullptr)
    (*opened)[ordinal] = state =
        std::make_shared<internal::CudaDevice>(std::move(context));
  return DeviceAccess::Make<Device>(std::move(state));
}

absl::StatusOr<Storage> PinnedStorage(const Device& device, int64_t size) {
  TDICT_RETURN_IF_ERROR(CountElements({size}).status());
  TDICT_ASSIGN_OR_RETURN(const internal::CudaBlock block,
                         DeviceAccess::State(device)->pinned_blocks.Take(size));
  const absl::Span<std::byte> bytes(block.data(), size);
  const auto give_back = [device, block](std::vector<CudaEvent> uses) {
    DeviceAccess::State(device)->pinned_blocks.Give(
        {block.address, block.size, std::move(uses)});
  };
  return Storage::Wrap(bytes, [range = PinnedRange::Add(bytes, give_back)] {});
}

absl::StatusOr<Pinning> Pin(const Device& device, const Storage& storage) {
  if (storage.size() == 0) return Pinning();
  // The kernel refuses a lasting pin on a file's pages, or quietly copies them.
  if (const internal::Backing& backing = *storage.backing();
      backing.read_only || backing.on_disk ||
      backing.kind == internal::Backing::Kind::kPrivateMapping)
    return internal::Invalid(
        "only writable memory on the heap or in a handler can be pinned, and "
        "not a mapped file");
  if (auto known = PinnedRange::Find(storage.bytes()))
    return Pinning(std::make_shared<std::pair<Storage, Pinning>>(
        storage, std::move(known)));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes,
                         storage.MutableBytes());
  const auto& context = DeviceAccess::State(device)->context;
  TDICT_RETURN_IF_ERROR(context->Call(&CudaApi::cuMemHostRegister_v2,
                                      bytes.data(), bytes.size(),
                                      internal::cu::kPortable));
  return PinnedRange::Add(bytes, [context, storage,
                                  bytes](const std::vector<CudaEvent>& uses) {
    AwaitAll(uses);
    context->Call(&CudaApi::cuMemHostUnregister, bytes.data()).IgnoreError();
  });
}

bool IsPinned(const Storage& storage) {
  return PinnedRange::Find(storage.bytes()) != nullptr;
}

}  // namespace tdict::cuda
