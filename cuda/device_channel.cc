// A message is one packet with two descriptors: the device memory, and a socket
// on which an ordinary message waits. That has the dict's structure, laid over
// a sparse region of shared memory that stands for the buffer and is never
// touched.

#include "tdict/cuda/device_channel.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/cuda/internal/access.h"
#include "tdict/cuda/internal/device_memory.h"
#include "tdict/cuda/internal/layouts.h"
#include "tdict/memmap/handler.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/internal/channel/packet.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::cuda {
namespace {

using internal::DataLoss;
using internal::Deadline;
using internal::DeviceAccess;
using internal::DeviceMemory;

constexpr std::string_view kMagic = "\x89TDCUDA\n";
constexpr int64_t kVersion = 1;

std::string UuidOf(const internal::CudaDevice& device) {
  const internal::cu::Uuid& uuid = device.context->uuid();
  return absl::BytesToHexString({uuid.data(), uuid.size()});
}

// `dict`, with its leaves at the same places in `to` as they are in `from`.
absl::StatusOr<TensorDict> Move(const TensorDict& dict,
                                absl::Span<const std::byte> from,
                                const Storage& to) {
  TDICT_ASSIGN_OR_RETURN(internal::Node root, internal::Outline(dict));
  return Relocate(
      std::move(root),
      [&](const internal::Array& array) -> absl::StatusOr<Tensor> {
        const Tensor* leaf = array.tensor();
        if (leaf != nullptr && leaf->numel() == 0)
          return Tensor::FromStorage(to, leaf->dtype(), leaf->shape());
        if (leaf == nullptr || leaf->storage().data() != from.data())
          return DataLoss("a leaf lies outside the device memory");
        return Tensor::FromStorage(to, leaf->dtype(), leaf->shape(),
                                   leaf->byte_offset(), leaf->strides());
      });
}

absl::StatusOr<TensorDict> Describe(const DeviceDict& dict) {
  const DeviceMemory& memory = DeviceAccess::Memory(dict);
  TDICT_ASSIGN_OR_RETURN(const Handler handler,
                         Handler::Create(memory.size(), /*sparse=*/true));
  TDICT_ASSIGN_OR_RETURN(const Storage region, MapStorage(handler));
  TDICT_ASSIGN_OR_RETURN(
      const Tensor all,
      Tensor::FromStorage(region, DType::kUInt8, {region.size()}));
  TDICT_ASSIGN_OR_RETURN(
      const TensorDict layout,
      Move(DeviceAccess::Layout(dict), memory.bytes(), region));
  return TensorDict::Create({}, {{"version", Value(kVersion)},
                                 {"uuid", Value(UuidOf(*memory.device()))},
                                 {"buffer", all},
                                 {"layout", layout}});
}

}  // namespace

absl::Status Send(const Channel& channel, const DeviceDict& dict,
                  absl::Duration timeout) {
  if (DeviceAccess::Memory(dict).descriptor() < 0)
    return internal::Precondition(
        "a device dict can be sent only if it was made with "
        "ToDeviceOptions::shareable");
  TDICT_ASSIGN_OR_RETURN(const int socket, internal::OpenSocket(channel.fd()));
  TDICT_ASSIGN_OR_RETURN(const TensorDict description, Describe(dict));
  TDICT_ASSIGN_OR_RETURN(const auto ends, Channel::Pair());
  TDICT_RETURN_IF_ERROR(ends.first.Send(description, absl::ZeroDuration()));
  TDICT_RETURN_IF_ERROR(dict.Synchronize());
  return SendPacket(socket, internal::BytesOf(kMagic),
                    {DeviceAccess::Memory(dict).descriptor(), ends.second.fd()},
                    Deadline(timeout));
}

absl::StatusOr<DeviceDict> Receive(const Channel& channel, const Device& device,
                                   Stream stream, absl::Duration timeout) {
  TDICT_ASSIGN_OR_RETURN(const int socket, internal::OpenSocket(channel.fd()));
  std::vector<std::byte> room(internal::kMaxPacketBytes);
  TDICT_ASSIGN_OR_RETURN(
      std::optional<internal::Packet> packet,
      ReceivePacket(socket, absl::MakeSpan(room), Deadline(timeout)));
  if (!packet)
    return absl::DeadlineExceededError(
        absl::StrCat("no message came within ", absl::FormatDuration(timeout)));
  if (internal::TextOf(packet->bytes) != kMagic ||
      packet->descriptors.size() != 2)
    return internal::Invalid("the message is not a device dict");
  TDICT_ASSIGN_OR_RETURN(
      const Channel side,
      Channel::Adopt(packet->descriptors[1].Release(), {.allow_paths = false}));
  TDICT_ASSIGN_OR_RETURN(const TensorDict description,
                         side.ReceiveDict(absl::ZeroDuration()));
  if (const Value version = description.GetValue("version").value_or(Value());
      version != kVersion)
    return internal::Unimplemented("the device dict has version ", version,
                                   ", and this release reads version ",
                                   kVersion);
  if (const Value uuid = description.GetValue("uuid").value_or(Value());
      uuid != UuidOf(*DeviceAccess::State(device)))
    return internal::Precondition(
        "the dict is on the GPU ", uuid, ", and device ", device.ordinal(),
        " here is ", UuidOf(*DeviceAccess::State(device)));
  TDICT_ASSIGN_OR_RETURN(const Tensor all, description.GetTensor("buffer"));
  TDICT_ASSIGN_OR_RETURN(TensorDict layout, description.GetDict("layout"));
  TDICT_ASSIGN_OR_RETURN(std::shared_ptr<DeviceMemory> memory,
                         DeviceMemory::Import(DeviceAccess::State(device),
                                              std::move(packet->descriptors[0]),
                                              all.storage().size(), stream));
  TDICT_ASSIGN_OR_RETURN(layout, Move(layout, all.storage().bytes(),
                                      DeviceMemory::AsStorage(memory)));
  return DeviceAccess::Make<DeviceDict>(std::move(layout), std::move(memory));
}

}  // namespace tdict::cuda
