#include "tdict/cuda/device_dict.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/serialization/consolidated.h"
#include "tdict/serialization/consolidated_file.h"
#include "tdict/tensor/dlpack.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/cuda/gpu_test.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/samples.h"

namespace tdict::cuda {
namespace {

using ::testing::ElementsAre;

class DeviceDictTest : public GpuTest {
 protected:
  static TensorDict Counting(int64_t from = 0) {
    return Dict({4}, {{"x", Iota({4}, DType::kInt64, from)},
                      {{"next", "y"}, Iota({4, 3}, DType::kInt16, from)},
                      {"tag", Value(from)}});
  }

  TensorDict InPinnedMemory(const TensorDict& dict) const {
    return Must(ConsolidateInto(
        dict, Must(PinnedStorage(device_, Must(ConsolidatedSize(dict))))));
  }

  // The copies that `dict` takes to get to the device, where it must arrive
  // whole.
  int64_t CopiesFor(const TensorDict& dict) {
    const int64_t before = stand_in_->copies;
    const DeviceDict there = Must(ToDevice(dict, device_));
    const int64_t copies = stand_in_->copies - before;
    EXPECT_TRUE(Must(Identical(Must(there.ToHost()), dict)));
    return copies;
  }

  // What a consumer on another stream reads through DLPack.
  std::vector<int64_t> ReadThroughDLPack() {
    const DeviceTensor x =
        Must(Must(ToDevice(Counting(), device_, {.stream = NewStream()}))
                 .GetTensor("x"));
    Stream consumer = NewStream();
    DLManagedTensorVersioned* exported = Must(ToDLPack(x, consumer));
    EXPECT_EQ(exported->dl_tensor.device.device_type, kDLCUDA);
    const Tensor read = QueueRead(exported->dl_tensor.data, x, consumer);
    exported->deleter(exported);
    Finish(consumer);
    return Ints(read);
  }
};

TEST_F(DeviceDictTest, RandomDictsGoThereAndBack) {
  const uint64_t seed = TestSeed();
  for (uint64_t i = 0; i < 60; ++i) {
    const TensorDict dict = RandomDict(seed + i);
    const DeviceDict there =
        Must(ToDevice(i % 2 == 0 ? dict : InPinnedMemory(dict), device_,
                      {.stream = NewStream(), .shareable = i % 5 == 0}));
    ASSERT_TRUE(Must(Identical(Must(there.ToHost()), dict))) << dict;
  }
}

TEST_F(DeviceDictTest, ManyLeavesTakeOneCopy) {
  if (stand_in_ == nullptr) GTEST_SKIP() << "only the stand-in counts copies";
  TensorDict dict;
  for (int i = 0; i < 64; ++i)
    Must(dict.Set(absl::StrCat(i), Iota({3000 + i}, DType::kInt32, i)));
  EXPECT_EQ(CopiesFor(dict), 1);
  EXPECT_EQ(CopiesFor(InPinnedMemory(dict)), 1);
  // The leaves between these two are not copied along.
  EXPECT_EQ(CopiesFor(Must(InPinnedMemory(dict).Select({"0", "63"}))), 1);
}

TEST_F(DeviceDictTest, LargeMappedHdf5AndStridedSourcesStreamThroughTwoBlocks) {
  const TempDir temp;
  const TensorDict dict =
      Dict({700}, {{"big", Iota({700, 9001})}, {"small", Iota({700})}});
  Must(SaveH5(dict, temp / "a.h5", {.sync = false}));
  Must(SaveConsolidated(dict, temp / "a.mmap", {.sync = false}));
  for (const TensorDict& source :
       {Must(OpenH5(temp / "a.h5")), Must(OpenConsolidated(temp / "a.mmap")),
        Must(dict.Index({Slice(kEnd, kBegin, -1)}))})
    EXPECT_TRUE(Must(
        Identical(Must(Must(ToDevice(source, device_)).ToHost()), source)));
}

TEST_F(DeviceDictTest, LeavesThatAreReadFileByFileKeepTheirRows) {
  const auto open = [](int64_t i) -> absl::StatusOr<TensorDict> {
    return Dict({3}, {{"a", Iota({3}, DType::kInt8, 3 * i)},
                      {"b", Iota({3}, DType::kInt8, 3 * i)}});
  };
  const DeviceDict there =
      Must(ToDevice(Must(LazyConcat(3, open, {.max_open = 2})), device_));
  for (const char* key : {"a", "b"})
    EXPECT_EQ(IntsAt(there.ToHost(), key), Range(0, 9));
}

TEST_F(DeviceDictTest, LeavesThatOverlapInPinnedMemoryAreApartOnTheDevice) {
  const Tensor pinned = Must(InPinnedMemory(Counting()).GetTensor("x"));
  const DeviceDict there =
      Must(ToDevice(Dict({}, {{"a", pinned}, {"b", pinned}}), device_));
  Must(there.Write(Dict({}, {{"a", Iota({4}, DType::kInt64, 9)}})));
  EXPECT_EQ(IntsAt(there.ToHost(), "b"), Range(0, 4));
}

TEST_F(DeviceDictTest, ConsumerSeesTheOwnStreamsKernelsAndLaterWrites) {
  Stream consumer = NewStream();
  const DeviceDict there = Must(ToDevice(Counting(), device_));
  const DeviceTensor x = Must(there.GetTensor("x"));
  QueueWrite(x.data(), Iota({4}, DType::kInt64, 8), nullptr);
  DLManagedTensorVersioned* exported = Must(ToDLPack(x, consumer));
  exported->deleter(exported);
  for (const int64_t from : {8, 30}) {
    const Tensor read = QueueRead(x.data(), x, consumer);
    Finish(consumer);
    EXPECT_EQ(Ints(read), Range(from, from + 4));
    Must(there.Write(Counting(30)));
  }
}

TEST_F(DeviceDictTest, SourceMayBeChangedOrDroppedAtOnceUnlessItIsPinned) {
  std::vector<DeviceDict> there;
  const TensorDict changing = Counting();
  for (int64_t i = 0; i < 3; ++i) {
    Must(changing.Write("x", i));
    there.push_back(Must(ToDevice(changing, device_)));
    there.push_back(Must(ToDevice(InPinnedMemory(changing), device_)));
    const TensorDict own = Must(Consolidate(changing));
    const Pinning pin = Must(Pin(device_, Must(own.GetTensor("x")).storage()));
    there.push_back(Must(ToDevice(own, device_, {.stream = NewStream()})));
  }
  for (size_t i = 0; i < there.size(); ++i)
    EXPECT_EQ(IntsAt(there[i].ToHost(), "x"), std::vector<int64_t>(4, i / 3));
}

TEST_F(DeviceDictTest, ViewsShareTheBufferAndWritesReachOnlyThem) {
  const DeviceDict all = Must(ToDevice(Counting(), device_));
  const DeviceDict odd = Must(all.Index({Slice(3, kBegin, -2)}));
  EXPECT_EQ(odd.batch_size(), Shape{2});
  EXPECT_EQ(Must(odd.GetTensor({"next", "y"})).strides(), Shape({-6, 1}));
  EXPECT_EQ(Must(Must(odd.Select({"x"})).Keys()).size(), 1);
  EXPECT_THAT(IntsAt(odd.ToHost(), {"next", "y"}),
              ElementsAre(9, 10, 11, 3, 4, 5));
  ASSERT_OK(odd.Write(Dict({2}, {{"x", Iota({2}, DType::kInt64, 70)}})));
  EXPECT_THAT(IntsAt(all.ToHost(), "x"), ElementsAre(0, 71, 2, 70));
  ASSERT_OK(all.Write(Counting(20)));
  EXPECT_TRUE(Must(Identical(Must(all.ToHost()), Counting(20))));
  EXPECT_EQ(Must(all.GetValue("tag")), 20);

  EXPECT_ERROR(kInvalidArgument, "\"x\": cannot write int64[4] to int64[2]",
               odd.Write(Counting()));
  EXPECT_ERROR(kNotFound, "other",
               all.Write(Dict({4}, {{"x", Iota({4})}, {"other", Iota({4})}})));
  EXPECT_ERROR(kInvalidArgument, "not a tensor", all.GetTensor("tag"));
  EXPECT_ERROR(kInvalidArgument, "not a non-tensor", all.GetValue("x"));
  EXPECT_EQ(IntsAt(all.ToHost(), "x"), Range(20, 24));
}

TEST_F(DeviceDictTest, NestedLeavesKeepTheirOffsetsOnTheHost) {
  for (const std::optional<int> axis :
       {std::optional(0), std::optional(1), std::optional<int>()}) {
    std::vector<Tensor> parts;
    for (const int64_t size : {2, 0, 3})
      parts.push_back(Iota(axis == 1 ? Shape{2, size} : Shape{size, 2},
                           DType::kInt32, 10 * size));
    const TensorDict dict =
        Dict({3}, {{"j", Must(NestedTensor::FromComponents(parts, axis))}});
    const DeviceDict there = Must(ToDevice(dict, device_));
    EXPECT_EQ(Ints(Must(there.GetTensor("j")).nesting()->offsets).back(),
              axis ? 5 : 10);
    for (const IndexItem& index : {IndexItem(2), IndexItem(Slice(1, 3)),
                                   IndexItem(Slice(kEnd, kBegin, -2))}) {
      const TensorDict expected = Must(dict.Index({index}));
      EXPECT_OK(Must(there.Index({index})).Write(expected));
      EXPECT_TRUE(
          Must(Identical(Must(Must(there.Index({index})).ToHost()), expected)));
    }
  }
}

TEST_F(DeviceDictTest, LazyStackIsDenseUnlessItsMembersDiffer) {
  const auto row = [](int64_t size) { return Dict({}, {{"x", Iota({size})}}); };
  EXPECT_EQ(Must(Must(ToDevice(Must(LazyStack({row(2), row(2)})), device_))
                     .GetTensor("x"))
                .shape(),
            Shape({2, 2}));
  const DeviceDict mixed = Must(
      ToDevice(Must(LazyStack(
                   {Dict({}, {{"x", Iota({2})}, {"own", Iota({1})}}), row(3)})),
               device_));
  EXPECT_ERROR(kFailedPrecondition, "Index()", mixed.GetTensor("x"));
  EXPECT_EQ(IntsAt(Must(mixed.Index({1})).ToHost(), "x"), Range(0, 3));
}

TEST_F(DeviceDictTest, DLPackMakesTheConsumersStreamWaitForTheCopy) {
  EXPECT_EQ(ReadThroughDLPack(), Range(0, 4));
}

TEST_F(DeviceDictTest, WithoutThatWaitTheStandInGivesJunk) {
  if (stand_in_ == nullptr) GTEST_SKIP() << "a real device may be quick enough";
  stand_in_->skips_waits = true;
  EXPECT_NE(ReadThroughDLPack(), Range(0, 4));
  stand_in_->skips_waits = false;
}

TEST_F(DeviceDictTest, MemoryIsNotWrittenOrReusedBeforeTheConsumerHasReadIt) {
  for (const bool reuse : {false, true}) {
    Stream consumer = NewStream();
    std::optional<DeviceDict> first =
        Must(ToDevice(Counting(), device_, {.stream = NewStream()}));
    std::optional<DeviceTensor> x = Must(first->GetTensor("x"));
    DLManagedTensorVersioned* exported = Must(ToDLPack(*x, consumer));
    const Tensor read = QueueRead(x->data(), *x, consumer);
    exported->deleter(exported);
    x.reset();
    if (reuse) {
      first.reset();
      // One of these gets the same memory.
      const std::array others = {Must(ToDevice(Counting(50), device_)),
                                 Must(ToDevice(Counting(50), device_))};
      Finish(nullptr);
    } else {
      Must(first->Write(Counting(50)));
      EXPECT_EQ(IntsAt(first->ToHost(), "x"), Range(50, 54));
    }
    Finish(consumer);
    EXPECT_EQ(Ints(read), Range(0, 4));
  }
}

TEST_F(DeviceDictTest, ToHostSeesWhatAConsumerWrote) {
  const DeviceDict there = Must(ToDevice(Counting(), device_));
  Stream consumer = NewStream();
  DLManagedTensorVersioned* exported =
      Must(ToDLPack(Must(there.GetTensor("x")), consumer));
  QueueWrite(exported->dl_tensor.data, Iota({4}, DType::kInt64, 8), consumer);
  exported->deleter(exported);
  EXPECT_EQ(IntsAt(there.ToHost(), "x"), Range(8, 12));
}

TEST_F(DeviceDictTest, RunningOutOfDeviceMemoryIsAnErrorAndFreesWhatIsKept) {
  const auto of_bytes = [](int64_t bytes) {
    return Dict({}, {{"x", Must(Iota({1}, DType::kUInt8).Expand({bytes}))}});
  };
  for (const bool shareable : {false, true})
    EXPECT_ERROR(kResourceExhausted, "CUDA_ERROR_OUT_OF_MEMORY",
                 ToDevice(of_bytes(int64_t{1} << 42), device_,
                          {.shareable = shareable}));
  if (stand_in_ == nullptr) return;
  const int64_t room = std::exchange(stand_in_->device_bytes_left, 3 << 20);
  for (const int64_t bytes : {2 << 20, 3 << 20, 1 << 20})
    EXPECT_OK(ToDevice(of_bytes(bytes), device_));
  EXPECT_OK(ToDevice(of_bytes(1), device_, {.shareable = true}));
  stand_in_->device_bytes_left += room - (3 << 20);
}

TEST(DeviceFailureTest, FailureOfAnyCallIsAnErrorThatLeaksNothing) {
  stand_in::Controls* stand_in = StandIn();
  if (stand_in == nullptr) GTEST_SKIP() << "only the stand-in can fail at will";
  const auto use = [] {
    TDICT_ASSIGN_OR_RETURN(const Device device, OpenDevice());
    const TensorDict dict = Dict({}, {{"x", Iota({9})}, {"y", Iota({9})}});
    TDICT_ASSIGN_OR_RETURN(const Pinning pin,
                           Pin(device, Must(dict.GetTensor("x")).storage()));
    for (const bool shareable : {false, false, true}) {
      TDICT_ASSIGN_OR_RETURN(const DeviceDict there,
                             ToDevice(dict, device, {.shareable = shareable}));
      TDICT_RETURN_IF_ERROR(there.Write(dict));
      TDICT_ASSIGN_OR_RETURN(const TensorDict back, there.ToHost());
      EXPECT_TRUE(Must(Identical(back, dict)));
    }
    return absl::OkStatus();
  };
  int errors = 0;
  for (int64_t step = 1; step == 1 || stand_in->fail_countdown <= 0; ++step) {
    stand_in->fail_countdown = step;
    if (const absl::Status status = use(); !status.ok()) {
      EXPECT_ERROR(kInternal, " failed with CUDA_ERROR_UNKNOWN", status);
      ++errors;
    }
    ASSERT_EQ(stand_in->live, 0) << "step " << step;
  }
  stand_in->fail_countdown = 0;
  EXPECT_GT(errors, 40);
}

}  // namespace

}  // namespace tdict::cuda
