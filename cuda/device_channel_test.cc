#include "tdict/cuda/device_channel.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/cuda/gpu_test.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict::cuda {
namespace {

constexpr int kPeerFd = 100;

// CUDA does not survive a fork, so a peer is this program again, which runs one
// of the tests of Peer.
[[noreturn]] void BecomePeer(const char* test, const Channel& channel) {
  dup2(channel.fd(), kPeerFd);
  const std::string filter =
      absl::StrCat("--gtest_filter=Peer.DISABLED_", test);
  const std::array<const char*, 4> arguments = {
      "peer", filter.c_str(), "--gtest_also_run_disabled_tests", nullptr};
  // With these, it would overwrite this program's results.
  for (const char* name :
       {"XML_OUTPUT_FILE", "TEST_PREMATURE_EXIT_FILE", "GTEST_OUTPUT"})
    unsetenv(name);  // NOLINT(concurrency-mt-unsafe)
  execv("/proc/self/exe", const_cast<char**>(arguments.data()));
  _exit(1);
}

TensorDict Sample() {
  return Dict({3}, {{"x", Iota({3})},
                    {"none", Iota({3, 0})},
                    {"tag", Value("a")},
                    {{"next", "jagged"},
                     Must(NestedTensor::FromComponents(
                         {Iota({2}), Iota({0}), Iota({1})}, 0))}});
}

using Peer = GpuTest;

TEST_F(Peer, DISABLED_WritesAndSendsBack) {
  const Channel channel = Must(Channel::Adopt(kPeerFd));
  const DeviceDict view = Must(Receive(channel, device_, NewStream()));
  EXPECT_TRUE(Must(Identical(Must(view.ToHost()),
                             Must(Sample().Index({Slice(kEnd, kBegin, -2)})))));
  Must(view.Write(Dict({2}, {{"x", Iota({2}, DType::kInt64, 70)}})));
  EXPECT_OK(Send(channel, view));
}

TEST_F(Peer, DISABLED_SendsAndIsKilled) {
  const DeviceDict there =
      Must(ToDevice(Sample(), device_, {.shareable = true}));
  Must(Send(Must(Channel::Adopt(kPeerFd)), there));
  raise(SIGKILL);
}

class DeviceChannelTest : public GpuTest {
 protected:
  std::pair<Channel, Channel> ends_ = Must(Channel::Pair());
  const Channel& near_ = ends_.first;
  const Channel& far_ = ends_.second;
};

TEST_F(DeviceChannelTest, BothProcessesHaveTheSameMemory) {
  const int descriptors = CountDescriptors();
  {
    const DeviceDict all =
        Must(ToDevice(Sample(), device_, {.shareable = true}));
    ASSERT_OK(Send(near_, Must(all.Index({Slice(kEnd, kBegin, -2)}))));
    ASSERT_EQ(RunInChild([&] { BecomePeer("WritesAndSendsBack", far_); }), 0);
    EXPECT_THAT(IntsAt(all.ToHost(), "x"), ::testing::ElementsAre(71, 1, 70));
    EXPECT_EQ(IntsAt(Must(Receive(near_, device_)).ToHost(), "x"),
              Range(70, 72));
  }
  // A real driver opens files of its own.
  if (stand_in_ != nullptr) {
    EXPECT_EQ(CountDescriptors(), descriptors);
    EXPECT_EQ(CountMappings("memfd:device"), 0);
  }
}

TEST_F(DeviceChannelTest, MemoryOutlivesASenderThatIsKilled) {
  ASSERT_EQ(RunInChild([&] { BecomePeer("SendsAndIsKilled", far_); }),
            -SIGKILL);
  EXPECT_TRUE(
      Must(Identical(Must(Must(Receive(near_, device_)).ToHost()), Sample())));
}

TEST_F(DeviceChannelTest, WrongMessagesAreRefusedAndTheChannelGoesOn) {
  EXPECT_ERROR(kFailedPrecondition, "shareable",
               Send(near_, Must(ToDevice(Sample(), device_))));
  EXPECT_ERROR(kDeadlineExceeded, "no message",
               Receive(far_, device_, nullptr, absl::ZeroDuration()));
  const DeviceDict there =
      Must(ToDevice(Sample(), device_, {.shareable = true}));
  Must(near_.Send(Sample()));
  EXPECT_ERROR(kInvalidArgument, "not a device dict", Receive(far_, device_));
  Must(Send(near_, there));
  EXPECT_FALSE(far_.Receive().ok());
  Must(Send(near_, there));
  EXPECT_OK(Receive(far_, device_));
}

TEST(OtherDeviceTest, DictOnAnotherGpuIsRefused) {
  if (StandIn() == nullptr) GTEST_SKIP() << "it would take two GPUs";
  const auto [near, far] = Must(Channel::Pair());
  Must(Send(near,
            Must(ToDevice(Sample(), Must(OpenDevice()), {.shareable = true}))));
  StandIn()->identity = 1;
  EXPECT_ERROR(kFailedPrecondition, "is on the GPU",
               Receive(far, Must(OpenDevice())));
  StandIn()->identity = 0;
}

}  // namespace

}  // namespace tdict::cuda
