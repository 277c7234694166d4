// A strict stand-in for libcuda.so.1, for tests on machines without a GPU.
// Shareable memory is a memfd, so it really passes between processes.

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <new>
#include <string_view>
#include <utility>
#include <vector>

#include "tdict/cuda/internal/driver_api.h"
#include "tdict/testing/cuda/controls.h"
#include "tdict/testing/cuda/machine.h"

using tdict::stand_in::Controls;

extern "C" {
Controls tdict_stand_in_controls;
}

namespace tdict::stand_in {
namespace {

namespace cu = internal::cu;
using Kind = Range::Kind;

constexpr int kInvalidValue = 1;
constexpr int kAlreadyRegistered = 712;
constexpr int kUnknown = 999;
constexpr size_t kGranularity = size_t{2} << 20;

Controls& controls = tdict_stand_in_controls;

struct Driver {
  std::mutex mutex;
  Machine machine;
  pid_t initializer = 0;
  int retained = 0;
};

// It is never destroyed, since other destructors may still call it.
Driver& driver = *new Driver;

thread_local int current_contexts = 0;

enum class Needs : uint8_t { kDriver, kContext, kContextToGiveBack };

// Checks the rules that all calls share, and runs `body` unless the call is to
// fail.
template <typename Body>
int Enter(std::string_view name, Needs needs, Body body) {
  const std::lock_guard lock(driver.mutex);
  Require(driver.initializer == getpid(),
          "cuInit was called, and not before a fork");
  Require(
      needs == Needs::kDriver || (current_contexts > 0 && driver.retained > 0),
      "the thread has a current context");
  if ((needs != Needs::kContextToGiveBack && --controls.fail_countdown == 0) ||
      (controls.failing != nullptr && name == controls.failing))
    return kUnknown;
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return cu::kSuccess;
  } else {
    return body();
  }
}

Machine& machine = driver.machine;

std::byte* Junk(std::byte* bytes, size_t size) {
  return static_cast<std::byte*>(std::memset(bytes, 0xa5, size));
}

size_t SizeOf(int fd) { return lseek(fd, 0, SEEK_END); }

Mark& EventAt(CUevent_st* event) {
  Require(machine.events.contains(event), "an event exists while it is used");
  return *machine.events[event];
}

void Remove(Address address) {
  machine.ranges.erase(address);
  --controls.live;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-named-parameter): these
// are CUDA's.
using cu::AccessRight;
using cu::Allocation;
using cu::AllocationProperties;
using cu::Flags64;
using cu::Uuid;
using enum Needs;

extern "C" {

// With these, the compiler checks the definitions against what tdict calls.
#define TDICT_CUDA_DECLARE(name, ...) int name(__VA_ARGS__);
TDICT_CUDA_FUNCTIONS(TDICT_CUDA_DECLARE)

int cuInit(unsigned) {
  // What the stub of the CUDA toolkit returns.
  constexpr int kStubLibrary = 34;
  if (controls.failing != nullptr &&
      std::string_view(controls.failing) == __func__)
    return kStubLibrary;
  if (driver.initializer == 0) driver.initializer = getpid();
  return cu::kSuccess;
}

int cuGetErrorName(int error, const char** name) {
  *name = error == cu::kOutOfMemory ? "CUDA_ERROR_OUT_OF_MEMORY"
          : error == kUnknown       ? "CUDA_ERROR_UNKNOWN"
          : error == kAlreadyRegistered
              ? "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED"
              : nullptr;
  return *name != nullptr ? cu::kSuccess : kInvalidValue;
}

int cuDeviceGetCount(int* count) {
  return Enter(__func__, kDriver, [&] { *count = 1; });
}

int cuDeviceGet(int* device, int ordinal) {
  return Enter(__func__, kDriver, [&] { *device = ordinal; });
}

int cuDeviceGetUuid_v2(Uuid* uuid, int) {
  return Enter(__func__, kDriver, [&] {
    *uuid = {};
    uuid->back() = controls.identity;
  });
}

int cuDevicePrimaryCtxRetain(CUctx_st** context, int) {
  return Enter(__func__, kDriver, [&] {
    *context = reinterpret_cast<CUctx_st*>(&driver);
    ++driver.retained;
    ++controls.live;
  });
}

int cuDevicePrimaryCtxRelease_v2(int) {
  const std::lock_guard lock(driver.mutex);
  Require(driver.initializer == getpid() && driver.retained-- > 0,
          "a context is released once, by the process that retained it");
  --controls.live;
  return cu::kSuccess;
}

int cuCtxPushCurrent_v2(CUctx_st* context) {
  Require(context == reinterpret_cast<CUctx_st*>(&driver),
          "a context is the device's");
  ++current_contexts;
  return cu::kSuccess;
}

int cuCtxPopCurrent_v2(CUctx_st**) {
  Require(current_contexts-- > 0, "a context is pushed before it is popped");
  return cu::kSuccess;
}

int cuCtxSynchronize() {
  return Enter(__func__, kContext, [] { machine.FinishAll(); });
}

int cuMemAlloc_v2(Address* address, size_t size) {
  return Enter(__func__, kContext, [&] {
    if (size == 0) return kInvalidValue;
    if (std::cmp_greater(size, controls.device_bytes_left))
      return cu::kOutOfMemory;
    controls.device_bytes_left -= static_cast<int64_t>(size);
    *address = Machine::Reserve(size);
    machine.Add(*address,
                {Kind::kDevice, size, Junk(new std::byte[size], size)});
    ++controls.live;
    return cu::kSuccess;
  });
}

int cuMemFree_v2(Address address) {
  return Enter(__func__, kContextToGiveBack, [&] {
    const Range& range = machine.Idle(address, Kind::kDevice);
    controls.device_bytes_left += static_cast<int64_t>(range.size);
    delete[] range.bytes;
    munmap(std::bit_cast<void*>(address), range.size);
    Remove(address);
  });
}

int cuMemHostAlloc(void** data, size_t size, unsigned) {
  return Enter(__func__, kContext, [&] {
    Require(size > 0, "an allocation is not empty");
    std::byte* bytes = Junk(new (std::align_val_t{4096}) std::byte[size], size);
    machine.Add(std::bit_cast<Address>(bytes), {Kind::kPinned, size, bytes});
    *data = bytes;
    ++controls.live;
  });
}

int cuMemFreeHost(void* data) {
  return Enter(__func__, kContextToGiveBack, [&] {
    const auto address = std::bit_cast<Address>(data);
    operator delete[](machine.Idle(address, Kind::kPinned).bytes,
                      std::align_val_t{4096});
    Remove(address);
  });
}

int cuMemHostRegister_v2(void* data, size_t size, unsigned) {
  return Enter(__func__, kContext, [&] {
    if (!machine.Add(std::bit_cast<Address>(data),
                     {Kind::kRegistered, size, static_cast<std::byte*>(data)}))
      return kAlreadyRegistered;
    ++controls.live;
    return cu::kSuccess;
  });
}

int cuMemHostUnregister(void* data) {
  return Enter(__func__, kContextToGiveBack, [&] {
    machine.Idle(std::bit_cast<Address>(data), Kind::kRegistered);
    Remove(std::bit_cast<Address>(data));
  });
}

int cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t size,
                         CUstream_st* stream) {
  return Enter(__func__, kContext, [&] {
    machine.Copy(stream, to, std::bit_cast<Address>(from), size,
                 /*to_device=*/true);
    ++controls.copies;
  });
}

int cuMemcpyDtoHAsync_v2(void* to, Address from, size_t size,
                         CUstream_st* stream) {
  return Enter(__func__, kContext, [&] {
    machine.Copy(stream, from, std::bit_cast<Address>(to), size,
                 /*to_device=*/false);
    ++controls.copies;
  });
}

int cuStreamCreate(CUstream_st** handle, unsigned flags) {
  return Enter(__func__, kContext, [&] {
    Require(flags == cu::kNonBlockingStream,
            "a stream does not block, since only those are modeled");
    const auto stream = std::make_shared<Stream>();
    *handle = reinterpret_cast<CUstream_st*>(stream.get());
    machine.streams[*handle] = stream;
    ++controls.live;
  });
}

int cuStreamDestroy_v2(CUstream_st* stream) {
  return Enter(__func__, kContextToGiveBack, [&] {
    // Its work still runs, so it stays under a handle that nobody has.
    const std::shared_ptr<Stream> kept = machine.StreamOf(stream);
    machine.streams.erase(stream);
    machine.streams[&kept->done] = kept;
    --controls.live;
  });
}

int cuStreamWaitEvent(CUstream_st* stream, CUevent_st* event, unsigned) {
  return Enter(__func__, kContext, [&] {
    if (!controls.skips_waits)
      machine.StreamOf(stream)->queue.push_back({.after = EventAt(event)});
  });
}

int cuEventCreate(CUevent_st** event, unsigned) {
  return Enter(__func__, kContext, [&] {
    auto mark = std::make_unique<Mark>();
    *event = reinterpret_cast<CUevent_st*>(mark.get());
    machine.events[*event] = std::move(mark);
    ++controls.live;
  });
}

int cuEventRecord(CUevent_st* event, CUstream_st* stream) {
  return Enter(__func__, kContext,
               [&] { EventAt(event) = machine.End(stream); });
}

int cuEventQuery(CUevent_st* event) {
  return Enter(__func__, kContext, [&] {
    return EventAt(event).IsReached() ? cu::kSuccess : cu::kNotReady;
  });
}

int cuEventSynchronize(CUevent_st* event) {
  return Enter(__func__, kContext, [&] { EventAt(event).Reach(); });
}

int cuEventDestroy_v2(CUevent_st* event) {
  return Enter(__func__, kContextToGiveBack, [&] {
    EventAt(event);
    machine.events.erase(event);
    --controls.live;
  });
}

int cuMemGetAllocationGranularity(size_t* size, const AllocationProperties*,
                                  int) {
  return Enter(__func__, kContext, [&] { *size = kGranularity; });
}

// An allocation is its descriptor.
int cuMemCreate(Allocation* allocation, size_t size,
                const AllocationProperties*, Flags64) {
  return Enter(__func__, kContext, [&] {
    Require(size > 0 && size % kGranularity == 0,
            "virtual memory comes in multiples of the granularity");
    if (std::cmp_greater(size, controls.device_bytes_left))
      return cu::kOutOfMemory;
    const int fd = memfd_create("device", MFD_CLOEXEC);
    const std::vector<std::byte> junk(size, std::byte{0xa5});
    Require(std::cmp_equal(write(fd, junk.data(), size), size),
            "there is memory for the device");
    *allocation = fd;
    ++controls.live;
    return cu::kSuccess;
  });
}

int cuMemRelease(Allocation allocation) {
  return Enter(__func__, kContextToGiveBack, [&] {
    Require(close(static_cast<int>(allocation)) == 0,
            "an allocation is released once");
    --controls.live;
  });
}

int cuMemExportToShareableHandle(void* fd, Allocation allocation, int,
                                 Flags64) {
  return Enter(__func__, kContext, [&] {
    *static_cast<int*>(fd) = dup(static_cast<int>(allocation));
  });
}

int cuMemImportFromShareableHandle(Allocation* allocation, void* fd, int) {
  return Enter(__func__, kContext, [&] {
    *allocation = dup(static_cast<int>(std::bit_cast<intptr_t>(fd)));
    ++controls.live;
  });
}

int cuMemAddressReserve(Address* address, size_t size, size_t, Address,
                        Flags64) {
  return Enter(__func__, kContext, [&] {
    if (size == 0 || size % kGranularity != 0) return kInvalidValue;
    *address = Machine::Reserve(size);
    machine.Add(*address,
                {Kind::kReserved, size, nullptr, /*is_accessible=*/false});
    ++controls.live;
    return cu::kSuccess;
  });
}

int cuMemAddressFree(Address address, size_t size) {
  return Enter(__func__, kContextToGiveBack, [&] {
    const Range& range = machine.Idle(address, Kind::kReserved);
    Require(range.size == size && range.bytes == nullptr,
            "addresses are freed whole, after they are unmapped");
    munmap(std::bit_cast<void*>(address), size);
    Remove(address);
  });
}

int cuMemMap(Address address, size_t size, size_t, Allocation allocation,
             Flags64) {
  return Enter(__func__, kContext, [&] {
    Range& range = machine.Idle(address, Kind::kReserved);
    const auto fd = static_cast<int>(allocation);
    if (size != range.size || size != SizeOf(fd) || range.bytes != nullptr)
      return kInvalidValue;
    range.bytes = static_cast<std::byte*>(
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    return cu::kSuccess;
  });
}

int cuMemUnmap(Address address, size_t size) {
  return Enter(__func__, kContextToGiveBack, [&] {
    Range& range = machine.Idle(address, Kind::kReserved);
    Require(range.size == size && range.bytes != nullptr,
            "a mapping is unmapped whole");
    munmap(std::exchange(range.bytes, nullptr), size);
    range.is_accessible = false;
  });
}

int cuMemSetAccess(Address address, size_t, const AccessRight*, size_t) {
  return Enter(__func__, kContext, [&] {
    Range& range = machine.Idle(address, Kind::kReserved);
    Require(range.bytes != nullptr, "access is given to mapped memory");
    range.is_accessible = true;
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-named-parameter)

}  // namespace tdict::stand_in
