// Compiles only if driver_api.h agrees with cuda.h. See tools/check_cuda_header.

#include <cuda.h>

#include <array>
#include <cstddef>
#include <type_traits>

#include "tdict/cuda/internal/driver_api.h"

namespace tdict::internal::cu {

// Equal for two types that are passed alike, and point to as many bytes.
template <typename T>
constexpr size_t PassingOf() {
  using Target = std::remove_pointer_t<T>;
  if constexpr (!std::is_pointer_v<T>) {
    return sizeof(T);
  } else if constexpr (!std::is_void_v<Target> && requires { sizeof(Target); }) {
    return 100 * sizeof(Target);
  } else {
    return 0;
  }
}

template <typename Result, typename... Arguments>
constexpr auto PassingOf(Result (* /*function*/)(Arguments...)) {
  return std::array{PassingOf<Result>(), PassingOf<Arguments>()...};
}

#define CHECK_FUNCTION(name, ...) \
  static_assert(PassingOf(&::name) == PassingOf(static_cast<int (*)(__VA_ARGS__)>(nullptr)), #name);
TDICT_CUDA_FUNCTIONS(CHECK_FUNCTION)

static_assert(kSuccess == CUDA_SUCCESS && kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kNotReady == CUDA_ERROR_NOT_READY);
static_assert(kNonBlockingStream == CU_STREAM_NON_BLOCKING);
static_assert(kUntimedEvent == CU_EVENT_DISABLE_TIMING);
static_assert(kPortable == CU_MEMHOSTALLOC_PORTABLE && kPortable == CU_MEMHOSTREGISTER_PORTABLE);
static_assert(kDescriptorHandle == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
static_assert(kMinimumGranularity == CU_MEM_ALLOC_GRANULARITY_MINIMUM);
static_assert(Location().type == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(AllocationProperties().type == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(AccessRight().flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(offsetof(Location, device) == offsetof(CUmemLocation, id));
static_assert(offsetof(AllocationProperties, handle_types) ==
              offsetof(CUmemAllocationProp, requestedHandleTypes));
static_assert(offsetof(AllocationProperties, location) == offsetof(CUmemAllocationProp, location));
static_assert(offsetof(AccessRight, flags) == offsetof(CUmemAccessDesc, flags));

}  // namespace tdict::internal::cu
