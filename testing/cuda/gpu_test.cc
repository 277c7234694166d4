#include "tdict/testing/cuda/gpu_test.h"

#include <dlfcn.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>

#include "absl/status/status.h"
#include "tdict/cuda/internal/access.h"
#include "tdict/cuda/internal/block_pool.h"
#include "tdict/cuda/internal/context.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {

using internal::CudaApi;

stand_in::Controls* StandIn() {
  static stand_in::Controls* const controls = []() -> stand_in::Controls* {
    // A child asks, since a process can load only one libcuda.so.1.
    if (TestSetting("TDICT_CUDA_STAND_IN", 0) == 0 &&
        RunInChild([] { _exit(cuda::OpenDevice().ok() ? 0 : 1); }) == 0)
      return nullptr;
    void* library = dlopen("testing/cuda/libcuda.so.1", RTLD_NOW);
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    if (library == nullptr) Must(absl::NotFoundError(dlerror()));
    std::atexit([] {
      if (StandIn()->live != 0)
        Must(absl::InternalError("something of CUDA's is left at exit"));
    });
    return static_cast<stand_in::Controls*>(
        dlsym(library, stand_in::kControlsSymbol));
  }();
  return controls;
}

cuda::Stream GpuTest::NewStream() {
  Must(internal::DeviceAccess::State(device_)->context->Call(
      &CudaApi::cuStreamCreate, &streams_.emplace_back(),
      internal::cu::kNonBlockingStream));
  return streams_.back();
}

Tensor GpuTest::Pinned(DType dtype, const Shape& shape) {
  return in_use_.emplace_back(Must(Tensor::FromStorage(
      Must(cuda::PinnedStorage(device_, Must(CountBytes(dtype, shape)))), dtype,
      shape)));
}

Tensor GpuTest::QueueRead(const void* data, const cuda::DeviceTensor& tensor,
                          cuda::Stream stream) {
  Tensor read = Pinned(tensor.dtype(), tensor.shape());
  Must(internal::DeviceAccess::State(device_)->context->Call(
      &CudaApi::cuMemcpyDtoHAsync_v2,
      Must(read.storage().MutableBytes()).data(),
      std::bit_cast<internal::cu::Address>(data), read.nbytes(), stream));
  return read;
}

void GpuTest::QueueWrite(void* data, const Tensor& elements,
                         cuda::Stream stream) {
  const Tensor source = Pinned(elements.dtype(), elements.shape());
  Must(source.Write(elements));
  Must(internal::DeviceAccess::State(device_)->context->Call(
      &CudaApi::cuMemcpyHtoDAsync_v2,
      std::bit_cast<internal::cu::Address>(data), source.data(),
      source.nbytes(), stream));
}

void GpuTest::Finish(cuda::Stream stream) const {
  Must(Must(internal::CudaEvent::Record(
                internal::DeviceAccess::State(device_)->context, stream))
           .Await());
}

void GpuTest::TearDown() {
  const internal::CudaContext& context =
      *internal::DeviceAccess::State(device_)->context;
  Must(context.Call(&CudaApi::cuCtxSynchronize));
  for (cuda::Stream stream : streams_)
    Must(context.Call(&CudaApi::cuStreamDestroy_v2, stream));
}

}  // namespace tdict
