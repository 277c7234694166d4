#include "tdict/cuda/device_loader.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/cuda/internal/access.h"
#include "tdict/cuda/internal/context.h"
#include "tdict/cuda/internal/device_memory.h"
#include "tdict/parallel/internal/windows.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::cuda {

using internal::CudaApi;
using internal::DeviceAccess;

struct DeviceLoader::State {
  using Next = absl::StatusOr<std::optional<DeviceBatch>>;

  // Queues the copy of the next batch.
  Next Start() {
    if (!on_host) {
      TDICT_ASSIGN_OR_RETURN(on_host, loader.Next());
      if (!on_host) return std::nullopt;
    }
    TDICT_ASSIGN_OR_RETURN(DeviceDict rows, ToDevice(on_host->rows, device,
                                                     {.stream = copier.get()}));
    return DeviceBatch{
        std::move(rows),
        std::move(std::exchange(on_host, std::nullopt)->positions)};
  }

  Device device;
  Stream consumer;
  std::shared_ptr<CUstream_st> copier;
  Loader loader;
  LoaderPosition position;
  // A batch whose copy could not be started.
  std::optional<LoaderBatch> on_host;
  // What Next() will return. It is destroyed before `copier`, which it uses.
  std::optional<Next> ahead;
};

absl::StatusOr<DeviceLoader> DeviceLoader::Create(const TensorDict& data,
                                                  LoaderOptions options,
                                                  const Device& device,
                                                  Stream stream) {
  const auto& context = DeviceAccess::State(device)->context;
  Stream raw = nullptr;
  TDICT_RETURN_IF_ERROR(context->Call(&CudaApi::cuStreamCreate, &raw,
                                      internal::cu::kNonBlockingStream));
  std::shared_ptr<CUstream_st> copier(raw, [context](Stream done) {
    context->Call(&CudaApi::cuStreamDestroy_v2, done).IgnoreError();
  });
  options.allocate = [device](int64_t size) {
    return PinnedStorage(device, size);
  };
  options.transform = [own = std::move(options.transform),
                       key = options.mask_key](LoaderBatch& batch) {
    if (own) TDICT_RETURN_IF_ERROR(own(batch));
    return batch.mask ? internal::AddToBatch(batch.rows, key, *batch.mask)
                      : absl::OkStatus();
  };
  TDICT_ASSIGN_OR_RETURN(Loader loader, Loader::Create(data, options));
  return DeviceLoader(std::make_unique<State>(State{
      device, stream, std::move(copier), std::move(loader), options.start}));
}

DeviceLoader::DeviceLoader(std::unique_ptr<State> state)
    : state_(std::move(state)) {}
DeviceLoader::DeviceLoader(DeviceLoader&& other) noexcept = default;
DeviceLoader& DeviceLoader::operator=(DeviceLoader&& other) & noexcept =
    default;
DeviceLoader::~DeviceLoader() = default;

absl::StatusOr<std::optional<DeviceBatch>> DeviceLoader::Next() {
  std::optional<State::Next>& ahead = state_->ahead;
  if (!ahead) ahead = state_->Start();
  if (!ahead->ok()) return std::exchange(ahead, std::nullopt)->status();
  std::optional<DeviceBatch>& batch = **ahead;
  if (batch)
    TDICT_RETURN_IF_ERROR(
        DeviceAccess::Memory(batch->rows).HandOver(state_->consumer));
  LoaderPosition& position = state_->position;
  position = batch ? LoaderPosition{position.epoch, position.batch + 1}
                   : LoaderPosition{position.epoch + 1, 0};
  return *std::exchange(ahead, state_->Start());
}

LoaderPosition DeviceLoader::position() const { return state_->position; }

int64_t DeviceLoader::batches_per_epoch() const {
  return state_->loader.batches_per_epoch();
}

}  // namespace tdict::cuda
