// A Loader whose batches arrive on a GPU. See docs/cuda.md.

#ifndef TDICT_CUDA_DEVICE_LOADER_H_
#define TDICT_CUDA_DEVICE_LOADER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/cuda/device.h"
#include "tdict/cuda/device_dict.h"
#include "tdict/parallel/loader.h"
#include "tdict/parallel/loader_options.h"

namespace tdict::cuda {

struct DeviceBatch {
  // As LoaderBatch::rows. The mask of LoaderOptions::window is here too, at
  // LoaderOptions::mask_key.
  DeviceDict rows;
  // The position of each row in the loader's data.
  std::vector<int64_t> positions;
};

// Gathers each batch into pinned memory, and copies it on a stream of the
// loader's own while the batch before it is used. Not thread-safe.
class DeviceLoader {
 public:
  // A loader over `data`, whose batches are for work on `stream`. That becomes
  // their own stream, and must outlive them. Replaces `options.allocate`.
  static absl::StatusOr<DeviceLoader> Create(const TensorDict& data,
                                             LoaderOptions options,
                                             const Device& device,
                                             Stream stream = nullptr);

  DeviceLoader(DeviceLoader&& other) noexcept;
  DeviceLoader& operator=(DeviceLoader&& other) & noexcept;
  ~DeviceLoader();

  // The next batch. Its stream, and not the host, waits until it has arrived.
  // Returns nullopt once at the end of each epoch. After an error, the next
  // call retries the same batch.
  absl::StatusOr<std::optional<DeviceBatch>> Next();

  // The position of the batch that Next() will return, for
  // LoaderOptions::start.
  LoaderPosition position() const;

  // The number of batches that this rank gets in each epoch.
  int64_t batches_per_epoch() const;

 private:
  struct State;

  explicit DeviceLoader(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tdict::cuda

#endif  // TDICT_CUDA_DEVICE_LOADER_H_
