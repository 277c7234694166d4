#include "tdict/cuda/device_loader.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/cuda/gpu_test.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict::cuda {
namespace {

class DeviceLoaderTest : public GpuTest {
 protected:
  const TensorDict data_ = Dict(
      {50},
      {{"t", Iota({50})}, {{"next", "obs"}, Iota({50, 3}, DType::kFloat32)}});
};

TEST_F(DeviceLoaderTest, GivesTheBatchesOfALoaderAlsoWithWindows) {
  for (const LoaderOptions& options :
       {LoaderOptions{.batch_size = 8, .start = {0, 5}},
        {.batch_size = 8, .window = LoaderWindow{1, 2}},
        {.batch_size = 8, .prefetch = 0, .windows = {{"t", 2, 0}}}}) {
    Loader plain = Must(Loader::Create(data_, options));
    DeviceLoader loader =
        Must(DeviceLoader::Create(data_, options, device_, NewStream()));
    EXPECT_EQ(loader.batches_per_epoch(), 7);
    for (int i = 0; i < 20; ++i) {
      ASSERT_EQ(loader.position(), plain.position());
      std::optional<LoaderBatch> expected = Must(plain.Next());
      const std::optional<DeviceBatch> found = Must(loader.Next());
      ASSERT_EQ(found.has_value(), expected.has_value());
      if (!found) continue;
      if (expected->mask) Must(expected->rows.Set("mask", *expected->mask));
      EXPECT_EQ(found->positions, expected->positions);
      EXPECT_TRUE(Must(Identical(Must(found->rows.ToHost()), expected->rows)));
    }
  }
}

TEST_F(DeviceLoaderTest, ConsumerThatLagsBehindTheHostStillReadsEachBatch) {
  Stream consumer = NewStream();
  std::vector<std::pair<Tensor, std::vector<int64_t>>> reads;
  {
    DeviceLoader loader =
        Must(DeviceLoader::Create(data_, {.batch_size = 5}, device_, consumer));
    while (const std::optional<DeviceBatch> batch = Must(loader.Next())) {
      const DeviceTensor t = Must(batch->rows.GetTensor("t"));
      reads.emplace_back(QueueRead(t.data(), t, consumer), batch->positions);
    }
  }
  Finish(consumer);
  EXPECT_EQ(reads.size(), 10);
  for (const auto& [read, positions] : reads) EXPECT_EQ(Ints(read), positions);
}

TEST_F(DeviceLoaderTest, GathersIntoPinnedMemoryAndCopiesOneBatchAhead) {
  if (stand_in_ == nullptr) GTEST_SKIP() << "only the stand-in counts copies";
  const auto check_pinned = [](const LoaderBatch& batch) {
    return IsPinned(Must(batch.rows.GetTensor("t")).storage())
               ? absl::OkStatus()
               : absl::InternalError("not pinned");
  };
  DeviceLoader loader = Must(DeviceLoader::Create(data_,
                                                  {.batch_size = 5,
                                                   .shuffle = Shuffle::kNone,
                                                   .prefetch = 0,
                                                   .transform = check_pinned},
                                                  device_));
  const int64_t before = stand_in_->copies;
  EXPECT_OK(loader.Next());
  EXPECT_EQ(stand_in_->copies - before, 2);

  // The failure is that of the batch after next, which is then tried again.
  stand_in_->failing = "cuMemcpyHtoDAsync_v2";
  EXPECT_OK(loader.Next());
  stand_in_->failing = nullptr;
  EXPECT_ERROR(kInternal, "cuMemcpyHtoDAsync_v2", loader.Next());
  EXPECT_EQ(IntsAt(Must(loader.Next())->rows.ToHost(), "t"), Range(10, 15));
}

}  // namespace

}  // namespace tdict::cuda
