// The fixture of the CUDA tests. They run on the real driver if it has a
// device, and otherwise, or if $TDICT_CUDA_STAND_IN is 1, on the stand-in.

#ifndef TDICT_TESTING_CUDA_GPU_TEST_H_
#define TDICT_TESTING_CUDA_GPU_TEST_H_

#include <vector>

#include "gtest/gtest.h"
#include "tdict/cuda/device.h"
#include "tdict/cuda/device_dict.h"
#include "tdict/testing/cuda/controls.h"
#include "tdict/testing/matchers.h"

namespace tdict {

// The stand-in's controls, or null on the real driver. The first call loads the
// stand-in if it is needed, without starting it.
stand_in::Controls* StandIn();

class GpuTest : public ::testing::Test {
 protected:
  // A stream that has no order with any other, and that lasts to the end of the
  // test.
  cuda::Stream NewStream();

  // Queues what a kernel would do on `stream`: reading the contiguous `tensor`
  // at `data`. The result has the elements once the stream has been finished.
  Tensor QueueRead(const void* data, const cuda::DeviceTensor& tensor,
                   cuda::Stream stream);
  // Queues overwriting the memory at `data` with `elements`.
  void QueueWrite(void* data, const Tensor& elements, cuda::Stream stream);
  // Waits on the host for `stream`.
  void Finish(cuda::Stream stream) const;

  void TearDown() override;

  stand_in::Controls* const stand_in_ = StandIn();
  const cuda::Device device_ = Must(cuda::OpenDevice());

 private:
  Tensor Pinned(DType dtype, const Shape& shape);

  std::vector<cuda::Stream> streams_;
  std::vector<Tensor> in_use_;
};

}  // namespace tdict

#endif  // TDICT_TESTING_CUDA_GPU_TEST_H_
