#include "tdict/tensor/dlpack.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Values = std::vector<int64_t>;

// Another library's int32[2, 3], which counts the calls of its deleter.
class Foreign : public testing::Test {
 protected:
  std::array<int32_t, 6> elements_ = {0, 1, 2, 3, 4, 5};
  std::array<int64_t, 2> shape_ = {2, 3};
  int deleted_ = 0;
  DLManagedTensorVersioned managed_ = {
      .version = {.major = 1, .minor = 0},
      .manager_ctx = &deleted_,
      .deleter =
          [](DLManagedTensorVersioned* self) {
            ++*static_cast<int*>(self->manager_ctx);
          },
      .dl_tensor = {.data = elements_.data(),
                    .device = {.device_type = kDLCPU},
                    .ndim = 2,
                    .dtype = {.code = kDLInt, .bits = 32, .lanes = 1},
                    .shape = shape_.data()}};
};

TEST_F(Foreign, IsWrittenInPlaceAndDeletedWithItsLastView) {
  Tensor row = Must(Must(FromDLPack(&managed_)).Index({1}));
  ASSERT_OK(row.Fill(9));
  EXPECT_EQ(elements_, (std::array{0, 1, 2, 9, 9, 9}));
  EXPECT_EQ(deleted_, 0);
  row = Tensor();
  EXPECT_EQ(deleted_, 1);
}

TEST_F(Foreign, KeepsItsOffsetNegativeStridesAndReadOnlyFlag) {
  std::array<int64_t, 2> strides = {-3, 1};
  managed_.dl_tensor.strides = strides.data();
  managed_.dl_tensor.byte_offset = 12;
  managed_.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const Tensor tensor = Must(FromDLPack(&managed_));
  EXPECT_EQ(Ints(tensor), (Values{3, 4, 5, 0, 1, 2}));
  EXPECT_ERROR(kFailedPrecondition, "read-only", tensor.Fill(0));
}

TEST_F(Foreign, MayHaveALaterMinorVersionOrMemoryThatAGpuShares) {
  managed_.version.minor = 99;
  for (const DLDeviceType device : {kDLCUDAHost, kDLROCMHost, kDLCUDAManaged}) {
    managed_.dl_tensor.device.device_type = device;
    EXPECT_EQ(Ints(Must(FromDLPack(&managed_))), (Values{0, 1, 2, 3, 4, 5}));
  }
}

TEST_F(Foreign, IsDeletedAtOnceIfItIsRefused) {
  const DLTensor good = managed_.dl_tensor;
  const auto import = [&] {
    absl::Status status = FromDLPack(&managed_).status();
    EXPECT_EQ(std::exchange(deleted_, 0), 1) << status;
    managed_.dl_tensor = good;
    return status;
  };
  managed_.dl_tensor.device.device_type = kDLCUDA;
  EXPECT_ERROR(kInvalidArgument, "not in CPU memory", import());
  managed_.dl_tensor.dtype.lanes = 4;
  EXPECT_ERROR(kUnimplemented, "4 lanes", import());
  managed_.dl_tensor.ndim = -1;
  EXPECT_ERROR(kInvalidArgument, "-1 dimensions", import());
  managed_.dl_tensor.data = nullptr;
  EXPECT_ERROR(kInvalidArgument, "no data", import());
  managed_.dl_tensor.shape = nullptr;
  EXPECT_ERROR(kInvalidArgument, "no shape", import());
  managed_.dl_tensor.byte_offset = 1;
  EXPECT_ERROR(kInvalidArgument, "not aligned", import());
  managed_.version.major = 2;
  EXPECT_ERROR(kUnimplemented, "version 2", import());
}

TEST(DLPack, AnExportDescribesTheViewAndKeepsItsStorageAlive) {
  Tensor tensor = Iota({2, 3}, DType::kFloat32);
  const WeakStorage weak(tensor.storage());
  DLManagedTensorVersioned* managed =
      ToDLPack(Must(tensor.Index({Slice(), 1})).AsReadOnly());
  const std::byte* const first = tensor.data();
  tensor = Tensor();
  const DLTensor& described = managed->dl_tensor;
  EXPECT_EQ(described.data, first + 4);
  EXPECT_EQ((Values{described.ndim, described.shape[0], described.strides[0],
                    described.dtype.code, described.dtype.bits}),
            (Values{1, 2, 3, kDLFloat, 32}));
  EXPECT_EQ(managed->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  EXPECT_FALSE(weak.expired());
  managed->deleter(managed);
  EXPECT_TRUE(weak.expired());
}

TEST(DLPack, EveryDTypeComesBackAsItsCarrier) {
  for (const DType dtype : AllDTypes()) {
    const Tensor tensor = Iota({2}, dtype);
    const Tensor back = Must(FromDLPack(Must(ToLegacyDLPack(tensor))));
    EXPECT_EQ(back.dtype(), Carrier(dtype));
    EXPECT_EQ(back.data(), tensor.data());
  }
  EXPECT_EQ(Must(FromDLPack(ToDLPack(Iota({3, 0})))).shape(), (Shape{3, 0}));
}

TEST(DLPack, TheLegacyFormRefusesAReadOnlyTensor) {
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               ToLegacyDLPack(Iota({1}).AsReadOnly()));
}

}  // namespace

}  // namespace tdict
