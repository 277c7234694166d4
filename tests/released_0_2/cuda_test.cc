// Dicts on a GPU, as a user of version 0.2.0 wrote them. This file is frozen:
// if it stops compiling or passing, mend the library.

#include <optional>

#include "dlpack/dlpack.h"
#include "gtest/gtest.h"
#include "tdict/cuda/device.h"
#include "tdict/cuda/device_channel.h"
#include "tdict/cuda/device_dict.h"
#include "tdict/cuda/device_loader.h"
#include "tdict/parallel/channel.h"
#include "tdict/tests/released/support.h"

namespace tdict::released {
namespace {

TEST(Cuda, PinnedMemory) {
  const cuda::Device device = Must(cuda::OpenDevice(0));
  EXPECT_EQ(device.ordinal(), 0);
  EXPECT_TRUE(cuda::IsPinned(Must(cuda::PinnedStorage(device, 64))));
  const Storage storage = Counting({8}).storage();
  const cuda::Pinning pinning = Must(cuda::Pin(device, storage));
  EXPECT_TRUE(cuda::IsPinned(storage));
}

TEST(Cuda, DictsAndChannels) {
  const cuda::Device device = Must(cuda::OpenDevice());
  TensorDict steps = Steps();
  Must(steps.Set("task", "push"));
  const cuda::DeviceDict dict = Must(cuda::ToDevice(
      steps, device, {.stream = cuda::Stream{}, .shareable = true}));
  EXPECT_EQ(dict.batch_size(), Shape({4}));
  EXPECT_EQ(Must(dict.Keys()).size(), 3U);
  EXPECT_EQ(Must(dict.Describe("t")).dtype, DType::kInt64);
  EXPECT_EQ(Must(dict.GetValue("task")), Value("push"));

  const cuda::DeviceTensor leaf = Must(dict.GetTensor("t"));
  EXPECT_EQ(leaf.dtype(), DType::kInt64);
  EXPECT_EQ(leaf.shape(), Shape({4}));
  EXPECT_EQ(leaf.strides(), Shape({1}));
  EXPECT_FALSE(leaf.nesting().has_value());
  DLManagedTensorVersioned* exported = Must(cuda::ToDLPack(leaf, nullptr));
  EXPECT_EQ(exported->dl_tensor.data, leaf.data());
  exported->deleter(exported);

  const cuda::DeviceDict first = Must(Must(dict.Select({"t"})).Index({0}));
  Must(first.Write(Must(TensorDict::Create({}, {{"t", Counting({}, 9)}}))));
  Must(dict.Synchronize());
  const auto ends = Must(Channel::Pair());
  Must(cuda::Send(ends.first, dict));
  EXPECT_EQ(Ints(Must(cuda::Receive(ends.second, device)).ToHost(), "t"),
            Numbers({9, 1, 2, 3}));
}

TEST(Cuda, Loader) {
  cuda::DeviceLoader loader = Must(cuda::DeviceLoader::Create(
      Steps(), {.batch_size = 2}, Must(cuda::OpenDevice())));
  EXPECT_EQ(loader.batches_per_epoch(), 2);
  const std::optional<cuda::DeviceBatch> batch = Must(loader.Next());
  EXPECT_EQ(Ints(batch->rows.ToHost(), "t"), batch->positions);
  EXPECT_EQ(loader.position().batch, 1);
}

}  // namespace
}  // namespace tdict::released
