#include "tdict/cuda/device.h"

#include <cstddef>
#include <optional>
#include <thread>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/testing/cuda/gpu_test.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict::cuda {
namespace {

using DeviceTest = GpuTest;

// These come first, while this process has not started CUDA.
TEST(NoDeviceTest, MissingDriverOrAStubIsUnavailableAndSaysWhy) {
  EXPECT_EQ(RunInChild([] {
              const absl::Status status = OpenDevice().status();
              if (status.ok()) return;
              EXPECT_ERROR(kUnavailable, "CUDA is unavailable: ", status);
              EXPECT_FALSE(IsPinned(Must(Storage::Zeros(8))));
            }),
            0);
  if (StandIn() == nullptr) return;
  EXPECT_EQ(RunInChild([] {
              StandIn()->failing = "cuInit";
              EXPECT_ERROR(kUnavailable, "cuInit failed with error 34",
                           OpenDevice());
            }),
            0);
}

TEST_F(DeviceTest, DeviceThatIsNotThereIsUnavailable) {
  EXPECT_EQ(device_.ordinal(), 0);
  EXPECT_ERROR(kUnavailable, "no device 99", OpenDevice(99));
  EXPECT_ERROR(kUnavailable, "no device -1", OpenDevice(-1));
}

TEST_F(DeviceTest, PinnedStorageIsPinnedInAnyThreadAndItsMemoryIsReused) {
  std::optional<Storage> storage = Must(PinnedStorage(device_, 1000));
  const std::byte* address = storage->data();
  EXPECT_EQ(storage->size(), 1000);
  EXPECT_TRUE(IsPinned(*storage));
  EXPECT_TRUE(
      IsPinned(Storage::WrapReadOnly(storage->bytes().subspan(10, 990))));
  EXPECT_FALSE(IsPinned(Storage::WrapReadOnly({address + 10, 991})));
  std::thread([&] { storage.reset(); }).join();
  EXPECT_EQ(Must(PinnedStorage(device_, 900)).data(), address);
  EXPECT_EQ(Must(PinnedStorage(device_, 0)).size(), 0);
  EXPECT_FALSE(PinnedStorage(device_, -1).ok());
}

TEST_F(DeviceTest, HeapAndSharedMemoryStayPinnedUntilTheLastPinIsDropped) {
  for (const Storage& storage :
       {Must(Storage::Zeros(1 << 16)), Must(MemmapStorage(1 << 16))}) {
    EXPECT_FALSE(IsPinned(storage));
    Pinning first = Must(Pin(device_, storage));
    Pinning second = Must(Pin(device_, storage));
    first.reset();
    EXPECT_TRUE(IsPinned(storage));
    second.reset();
    EXPECT_FALSE(IsPinned(storage));
    EXPECT_OK(Pin(device_, storage));
  }
}

TEST_F(DeviceTest, MappedFileIsNotPinned) {
  const TempDir temp;
  EXPECT_ERROR(
      kInvalidArgument, "not a mapped file",
      Pin(device_, Must(MemmapStorage(4096, {.path = temp / "file"}))));
  for (const Access access : {Access::kReadOnly, Access::kCopyOnWrite})
    EXPECT_ERROR(
        kInvalidArgument, "not a mapped file",
        Pin(device_, Must(MapStorage(temp / "file", {.access = access}))));
}

TEST_F(DeviceTest, ForkedChildGetsAnErrorAndCanDropWhatItInherited) {
  std::optional<Storage> storage = Must(PinnedStorage(device_, 8));
  EXPECT_EQ(RunInChild([&] {
              EXPECT_ERROR(kUnavailable, "forked", OpenDevice());
              EXPECT_ERROR(kUnavailable, "forked", PinnedStorage(device_, 8));
              storage.reset();
            }),
            0);
}

}  // namespace

}  // namespace tdict::cuda
