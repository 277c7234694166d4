#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <string>
#include <string_view>
#include <utility>

#include "gtest/gtest.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/channel.h"
#include "tdict/tensordict/share.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;

constexpr std::string_view kHandlerName = "memfd:tdict";

TEST(ChannelScale, AHundredThousandLeavesNeedOneRegion) {
  std::pair<Channel, Channel> ends = Must(Channel::Pair());
  Child child([&] {
    LimitDescriptors(256);
    const TensorDict got = Must(ends.second.ReceiveDict());
    // The header came in shared memory too, and has been released.
    EXPECT_EQ(CountMappings(kHandlerName), 1);
    EXPECT_THAT(IntsAt(got, "99999"), ElementsAre(99999, 99999));
  });
  TensorDict dict;
  for (int i = 0; i < 100000; ++i)
    Must(
        dict.Set(std::to_string(i), Must(Tensor::Full(DType::kInt32, {2}, i))));
  ASSERT_OK(ends.first.Send(Must(Share(dict))));
  EXPECT_EQ(child.Wait(), 0);
}

TEST(ChannelScale, AHundredThousandMessagesLeakNothing) {
  const auto [here, there] = Must(Channel::Pair());
  const int descriptors = CountDescriptors();
  const int mappings = CountMappings(kHandlerName);
  const Tensor large = Iota({10000});
  for (int i = 0; i < 100000; ++i) {
    const bool shared = i % 100 != 0;
    Must(here.Send(shared ? Must(MemmapEmpty(DType::kInt8, {1})) : large));
    ASSERT_EQ(Must(there.ReceiveTensor()).storage().is_shared(), shared);
  }
  EXPECT_EQ(CountDescriptors(), descriptors);
  EXPECT_EQ(CountMappings(kHandlerName), mappings);
}

int64_t ResidentBytes() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  EXPECT_GT(resident_pages, 0);
  return resident_pages * getpagesize();
}

TEST(ChannelScale, ReceivingFiveGibibytesTouchesOnlyWhatIsRead) {
  const auto [here, there] = Must(Channel::Pair());
  const Tensor huge =
      Must(MemmapZeros(DType::kUInt8, {int64_t{5} << 30}, {.sparse = true}));
  Must(Must(huge.Index({-1})).Fill(7));
  // The first message pages in the code.
  Must(here.Send(Must(MemmapZeros(DType::kUInt8, {1}))));
  Ints(Must(there.ReceiveTensor()));

  const int64_t before = ResidentBytes();
  Must(here.Send(huge));
  const Tensor got = Must(there.ReceiveTensor());
  EXPECT_THAT(Ints(Must(got.Index({Slice(-2, kEnd)}))), ElementsAre(0, 7));
  EXPECT_LT(ResidentBytes() - before, 1 << 20);
}

}  // namespace

}  // namespace tdict
