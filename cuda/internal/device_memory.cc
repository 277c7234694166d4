#include "tdict/cuda/internal/device_memory.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

absl::StatusOr<std::shared_ptr<DeviceMemory>> DeviceMemory::Allocate(
    const Device& device, int64_t size, CUstream_st* stream, bool shareable) {
  auto memory = std::make_shared<DeviceMemory>(device, stream);
  if (!shareable) {
    TDICT_ASSIGN_OR_RETURN(memory->block_, device->device_blocks.Take(size));
    for (const CudaEvent& use : memory->block_.uses)
      TDICT_RETURN_IF_ERROR(use.Precede(stream));
    memory->block_.uses.clear();
    return memory;
  }
  const CudaContext& context = *device->context;
  const cu::AllocationProperties properties{
      .location = {.device = context.device()}};
  size_t unit = 0;
  TDICT_RETURN_IF_ERROR(context.Call(&CudaApi::cuMemGetAllocationGranularity,
                                     &unit, &properties,
                                     cu::kMinimumGranularity));
  memory->block_.size =
      RoundUp(std::max<int64_t>(size, 1), static_cast<int64_t>(unit));
  cu::Allocation allocation = 0;
  const auto create = [&] {
    return context.Call(&CudaApi::cuMemCreate, &allocation, memory->size(),
                        &properties, 0);
  };
  if (absl::Status first = create(); !first.ok()) {
    if (!absl::IsResourceExhausted(first)) return first;
    device->device_blocks.Trim(0);
    TDICT_RETURN_IF_ERROR(Annotate(create(), "cannot allocate ", size,
                                   " bytes of device memory"));
  }
  // The mapping and the descriptor keep the memory.
  const absl::Cleanup release = [&] {
    context.Call(&CudaApi::cuMemRelease, allocation).IgnoreError();
  };
  int descriptor = -1;
  TDICT_RETURN_IF_ERROR(context.Call(&CudaApi::cuMemExportToShareableHandle,
                                     &descriptor, allocation,
                                     cu::kDescriptorHandle, 0));
  memory->descriptor_ = Fd(descriptor);
  if (const int error = SetCloseOnExec(descriptor))
    return ErrnoError(error, "share", "device memory");
  TDICT_RETURN_IF_ERROR(memory->Map(allocation));
  return memory;
}

absl::StatusOr<std::shared_ptr<DeviceMemory>> DeviceMemory::Import(
    const Device& device, Fd descriptor, int64_t size, CUstream_st* stream) {
  const CudaContext& context = *device->context;
  auto memory = std::make_shared<DeviceMemory>(device, stream);
  memory->descriptor_ = std::move(descriptor);
  memory->block_.size = size;
  cu::Allocation allocation = 0;
  TDICT_RETURN_IF_ERROR(
      context.Call(&CudaApi::cuMemImportFromShareableHandle, &allocation,
                   std::bit_cast<void*>(intptr_t{memory->descriptor()}),
                   cu::kDescriptorHandle));
  const absl::Cleanup release = [&] {
    context.Call(&CudaApi::cuMemRelease, allocation).IgnoreError();
  };
  TDICT_RETURN_IF_ERROR(memory->Map(allocation));
  return memory;
}

absl::Status DeviceMemory::Map(cu::Allocation allocation) {
  const CudaContext& context = *device_->context;
  cu::Address address = 0;
  TDICT_RETURN_IF_ERROR(
      context.Call(&CudaApi::cuMemAddressReserve, &address, size(), 0, 0, 0));
  block_.address = address;
  TDICT_RETURN_IF_ERROR(
      context.Call(&CudaApi::cuMemMap, address, size(), 0, allocation, 0));
  is_mapped_ = true;
  const cu::AccessRight right{.location = {.device = context.device()}};
  return context.Call(&CudaApi::cuMemSetAccess, address, size(), &right, 1);
}

DeviceMemory::~DeviceMemory() {
  if (block_.address == 0) return;
  // If this fails, it has waited for the device.
  for (CudaEvent& use : Mark(0).value_or(std::vector<CudaEvent>()))
    block_.uses.push_back(std::move(use));
  if (descriptor() < 0) {
    device_->device_blocks.Give(std::move(block_));
    return;
  }
  // Unmapping does not wait for the work that is queued.
  AwaitAll(block_.uses);
  if (is_mapped_)
    device_->context->Call(&CudaApi::cuMemUnmap, block_.address, size())
        .IgnoreError();
  device_->context->Call(&CudaApi::cuMemAddressFree, block_.address, size())
      .IgnoreError();
}

Storage DeviceMemory::AsStorage(const std::shared_ptr<DeviceMemory>& memory) {
  return Storage::Wrap(memory->bytes(), [memory] {});
}

absl::StatusOr<std::vector<CudaEvent>> DeviceMemory::Mark(size_t first) const {
  std::vector<CudaEvent> events;
  for (size_t i = first; i < streams_.size(); ++i) {
    TDICT_ASSIGN_OR_RETURN(events.emplace_back(),
                           CudaEvent::Record(device_->context, streams_[i]));
  }
  return events;
}

absl::Status DeviceMemory::Use(
    absl::FunctionRef<absl::Status(CUstream_st*)> queue) {
  const std::lock_guard lock(mutex_);
  TDICT_ASSIGN_OR_RETURN(const std::vector<CudaEvent> others, Mark(1));
  for (const CudaEvent& other : others)
    TDICT_RETURN_IF_ERROR(other.Precede(streams_[0]));
  // Even one that fails may have queued something.
  absl::Status status = queue(streams_[0]);
  TDICT_ASSIGN_OR_RETURN(last_use_,
                         CudaEvent::Record(device_->context, streams_[0]));
  for (size_t i = 1; i < streams_.size(); ++i)
    status.Update(last_use_->Precede(streams_[i]));
  return status;
}

absl::Status DeviceMemory::Share(CUstream_st* stream) {
  const std::lock_guard lock(mutex_);
  if (stream == streams_[0]) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const CudaEvent queued,
                         CudaEvent::Record(device_->context, streams_[0]));
  TDICT_RETURN_IF_ERROR(queued.Precede(stream));
  if (std::ranges::count(streams_, stream) == 0) streams_.push_back(stream);
  return absl::OkStatus();
}

absl::Status DeviceMemory::HandOver(CUstream_st* stream) {
  const std::lock_guard lock(mutex_);
  if (stream != streams_[0]) TDICT_RETURN_IF_ERROR(last_use_->Precede(stream));
  streams_ = {stream};
  return absl::OkStatus();
}

absl::Status DeviceMemory::Synchronize() {
  std::unique_lock lock(mutex_);
  TDICT_ASSIGN_OR_RETURN(const std::vector<CudaEvent> events, Mark(0));
  lock.unlock();
  for (const CudaEvent& event : events) TDICT_RETURN_IF_ERROR(event.Await());
  return absl::OkStatus();
}

}  // namespace tdict::internal
