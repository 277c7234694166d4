// Hands device memory to another process on this machine, without a copy.

#ifndef TDICT_CUDA_DEVICE_CHANNEL_H_
#define TDICT_CUDA_DEVICE_CHANNEL_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tdict/cuda/device.h"
#include "tdict/cuda/device_dict.h"
#include "tdict/parallel/channel.h"

namespace tdict::cuda {

// Sends a dict that was made with ToDeviceOptions::shareable, or a view of one,
// or one that was received. First waits on the host for the work that is queued
// on it. Both sides then have the same memory, which is freed with its last
// user in any process. Later work on it is not ordered between them.
absl::Status Send(const Channel& channel, const DeviceDict& dict,
                  absl::Duration timeout = absl::InfiniteDuration());

// Waits for the next message, which must come from Send() on the same GPU as
// `device`. `stream` becomes the dict's own. A message of another kind is
// discarded, and an error is returned.
absl::StatusOr<DeviceDict> Receive(
    const Channel& channel, const Device& device, Stream stream = nullptr,
    absl::Duration timeout = absl::InfiniteDuration());

}  // namespace tdict::cuda

#endif  // TDICT_CUDA_DEVICE_CHANNEL_H_
