// The part of the CUDA driver API that tdict uses. cuda.h cannot be
// redistributed, so tools/check_cuda_header compares these with it.

#ifndef TDICT_CUDA_INTERNAL_DRIVER_API_H_
#define TDICT_CUDA_INTERNAL_DRIVER_API_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "tdict/base/internal/cxx20.h"

// NOLINTBEGIN(readability-identifier-naming): these names are CUDA's.
struct CUctx_st;
struct CUevent_st;
struct CUstream_st;
// NOLINTEND(readability-identifier-naming)

namespace tdict::internal::cu {

using Address = unsigned long long;  // NOLINT(google-runtime-int)
using Allocation = Address;
using Flags64 = Address;
using Uuid = std::array<char, 16>;

// Results.
inline constexpr int kSuccess = 0;
inline constexpr int kOutOfMemory = 2;
inline constexpr int kNotReady = 600;

// Flags.
inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr unsigned kUntimedEvent = 2;
// The memory counts as pinned for every device.
inline constexpr unsigned kPortable = 1;
inline constexpr int kDescriptorHandle = 1;
inline constexpr int kMinimumGranularity = 0;

struct Location {
  int type = 1;  // A device.
  int device = 0;
};

struct AllocationProperties {
  int type = 1;  // It stays where it is.
  int handle_types = kDescriptorHandle;
  Location location;
  void* for_windows = nullptr;
  uint64_t flags = 0;
};

struct AccessRight {
  Location location;
  int flags = 3;  // To read and write.
};

// Each has its versioned name, since the plain one may be an older ABI. All
// return an int.
#define TDICT_CUDA_FUNCTIONS(F)                                               \
  F(cuInit, unsigned)                                                         \
  F(cuGetErrorName, int, const char**)                                        \
  F(cuDeviceGetCount, int*)                                                   \
  F(cuDeviceGet, int*, int)                                                   \
  F(cuDeviceGetUuid_v2, Uuid*, int)                                           \
  F(cuDevicePrimaryCtxRetain, CUctx_st**, int)                                \
  F(cuDevicePrimaryCtxRelease_v2, int)                                        \
  F(cuCtxPushCurrent_v2, CUctx_st*)                                           \
  F(cuCtxPopCurrent_v2, CUctx_st**)                                           \
  F(cuCtxSynchronize)                                                         \
  F(cuMemAlloc_v2, Address*, size_t)                                          \
  F(cuMemFree_v2, Address)                                                    \
  F(cuMemHostAlloc, void**, size_t, unsigned)                                 \
  F(cuMemFreeHost, void*)                                                     \
  F(cuMemHostRegister_v2, void*, size_t, unsigned)                            \
  F(cuMemHostUnregister, void*)                                               \
  F(cuMemcpyHtoDAsync_v2, Address, const void*, size_t, CUstream_st*)         \
  F(cuMemcpyDtoHAsync_v2, void*, Address, size_t, CUstream_st*)               \
  F(cuStreamCreate, CUstream_st**, unsigned)                                  \
  F(cuStreamDestroy_v2, CUstream_st*)                                         \
  F(cuStreamWaitEvent, CUstream_st*, CUevent_st*, unsigned)                   \
  F(cuEventCreate, CUevent_st**, unsigned)                                    \
  F(cuEventRecord, CUevent_st*, CUstream_st*)                                 \
  F(cuEventQuery, CUevent_st*)                                                \
  F(cuEventSynchronize, CUevent_st*)                                          \
  F(cuEventDestroy_v2, CUevent_st*)                                           \
  F(cuMemGetAllocationGranularity, size_t*, const AllocationProperties*, int) \
  F(cuMemCreate, Allocation*, size_t, const AllocationProperties*, Flags64)   \
  F(cuMemRelease, Allocation)                                                 \
  F(cuMemExportToShareableHandle, void*, Allocation, int, Flags64)            \
  F(cuMemImportFromShareableHandle, Allocation*, void*, int)                  \
  F(cuMemAddressReserve, Address*, size_t, size_t, Address, Flags64)          \
  F(cuMemAddressFree, Address, size_t)                                        \
  F(cuMemMap, Address, size_t, size_t, Allocation, Flags64)                   \
  F(cuMemUnmap, Address, size_t)                                              \
  F(cuMemSetAccess, Address, size_t, const AccessRight*, size_t)

template <typename Signature>
struct Function {
  const char* name;
  Signature* call = nullptr;
};

struct Api {
#define TDICT_CUDA_MEMBER(name, ...) Function<int(__VA_ARGS__)> name{#name};
  TDICT_CUDA_FUNCTIONS(TDICT_CUDA_MEMBER)
#undef TDICT_CUDA_MEMBER
};

}  // namespace tdict::internal::cu

#endif  // TDICT_CUDA_INTERNAL_DRIVER_API_H_
