// Messages with the layout and the shared memory of an earlier one.
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/channel.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;

TensorDict Slot(int64_t start = 0) {
  return Must(Share(Dict({2}, {{"a", Iota({2, 2}, DType::kInt64, start)},
                               {{"next", "b"}, Iota({2}, DType::kInt32)}})));
}

// How many descriptors the next packet has, and its bytes after that count.
std::pair<uint64_t, std::string> Peek(const Channel& channel) {
  struct {
    uint64_t descriptors;
    std::array<char, 4096> bytes;
  } packet{};
  const ssize_t size = recv(channel.fd(), &packet, sizeof(packet), MSG_PEEK);
  return {packet.descriptors, std::string(packet.bytes.data(), size - 8)};
}

// The parameter is ChannelOptions::sole_receiver.
class RepeatsTest : public ::testing::TestWithParam<bool> {
 protected:
  TensorDict Pass(const TensorDict& dict) {
    Must(here_.Send(dict));
    return Must(there_.ReceiveDict());
  }
  void WarmUp(const TensorDict& dict) {
    for (int i = 0; i < 4; ++i) Pass(dict);
  }

  std::pair<Channel, Channel> ends_ = Must(
      Channel::Pair({.retained_bytes = 1000, .sole_receiver = GetParam()}));
  Channel& here_ = ends_.first;
  Channel& there_ = ends_.second;
};

INSTANTIATE_TEST_SUITE_P(SoleReceiver, RepeatsTest, ::testing::Bool());

TEST_P(RepeatsTest, EveryChangeBetweenMessagesArrives) {
  TensorDict dict = Slot();
  const Tensor a = Must(dict.GetTensor("a"));
  const Tensor heap = Iota({2, 2});
  const std::vector<Tensor> leaves = {
      a,
      a.AsReadOnly(),
      Must(a.Transpose(0, 1)),
      Must(a.Index({0})),
      Must(a.Index({1})),
      Must(Slot(50).GetTensor("a")),
      heap,
      Must(heap.Transpose(0, 1)),
      Must(Must(heap.Index({0})).Expand({2, 2})),
      Iota({2, 2}, DType::kFloat64),
      Iota({2, 5000})};
  std::mt19937_64 random(TestSeed());
  for (int round = 0; round < 3000; ++round) {
    dict.Unlock();
    const Key key = random() % 2 == 0 ? "a" : "c";
    if (const int change = random() % 16; change == 0) {
      Must(dict.Set(key, leaves[random() % leaves.size()]));
    } else if (change == 1) {
      dict.Rename("a", "c").IgnoreError();
    } else if (change == 2) {
      Must(dict.SetNames({key.names()[0]}));
    }
    if (round / 8 % 2 == 0) dict.Lock();
    Must(heap.WriteAt({0, 0}, round));

    TensorDict got = Pass(dict);
    ASSERT_TRUE(Must(Identical(got, dict))) << round;
    ASSERT_EQ(KeysOf(got), KeysOf(dict));
    ASSERT_EQ(got.names(), dict.names());
    ASSERT_EQ(got.is_locked(), dict.is_locked());
    if (dict.Contains("a")) {
      ASSERT_EQ(Must(got.GetTensor("a")).access(),
                Must(dict.GetTensor("a")).access());
    }
    // The next message must not see this.
    got.Unlock();
    Must(got.Delete({"next", "b"}));
  }
}

TEST_P(RepeatsTest, OnlyASoleReceiverGetsANumberAlone) {
  const TensorDict slot = Slot();
  WarmUp(slot);
  Must(here_.Send(slot));
  const auto [descriptors, bytes] = Peek(there_);
  EXPECT_EQ(descriptors, GetParam() ? 0 : 1);
  EXPECT_EQ(bytes.find("next") == std::string::npos, GetParam());
  Must(Fill(Must(there_.ReceiveDict()), 7));
  EXPECT_THAT(IntsAt(slot, {"next", "b"}), ElementsAre(7, 7));
}

TEST_P(RepeatsTest, UnreadRepeatsOutliveTheirSenderAndTheirPlaceInTheCache) {
  std::vector<TensorDict> slots;
  slots.reserve(12);
  for (int i = 0; i < 12; ++i) slots.push_back(Slot(i));
  WarmUp(slots[0]);
  // These push the first slot out of the cache while it is on its way.
  const std::vector<int> order = {1, 1, 2, 2, 3, 3, 4, 4,  5, 5,  6, 6,
                                  7, 7, 8, 8, 9, 9, 0, 10, 0, 11, 0};
  for (const int i : order) Must(here_.Send(slots[i]));
  slots.clear();
  here_.Close();
  for (const int i : order) EXPECT_EQ(IntsAt(there_.ReceiveDict(), "a")[0], i);
  EXPECT_LE(CountMappings("memfd:tdict"), 1000 / 128 + int{GetParam()});
}

TEST_P(RepeatsTest, MoreLayoutsThanAreRememberedAllArrive) {
  const Tensor numbers = Must(MemmapFrom(Iota({600}, DType::kInt16)));
  ends_ = Must(Channel::Pair({.sole_receiver = GetParam()}));
  const std::jthread sender([&] {
    for (int i = 0; i < 6000; ++i)
      Must(here_.Send(Must(numbers.Index({i % 2 == 0 ? 0 : i / 10}))));
  });
  for (int i = 0; i < 6000; ++i)
    EXPECT_EQ(Ints(Must(there_.ReceiveTensor()))[0], i % 2 == 0 ? 0 : i / 10);
}

TEST_P(RepeatsTest, AFileIsCheckedEachTime) {
  const TempDir directory;
  const TensorDict dict =
      Dict({}, {{"x", Must(MemmapFrom(Iota({2}), {.path = directory / "x"}))}});
  WarmUp(dict);
  std::filesystem::resize_file(directory / "x", 0);
  Must(here_.Send(dict));
  EXPECT_ERROR(kDataLoss, "cut short", there_.Receive());
}

TEST_P(RepeatsTest, AnotherHolderOfTheEndReadsThemUnlessThatWasRuledOut) {
  const TensorDict slot = Slot(5);
  WarmUp(slot);
  Must(here_.Send(slot));
  const Channel adopted = Must(Channel::Adopt(dup(there_.fd())));
  if (GetParam()) {
    EXPECT_ERROR(kFailedPrecondition, "sole_receiver", adopted.Receive());
  } else {
    EXPECT_EQ(IntsAt(adopted.ReceiveDict(), "a")[0], 5);
  }
}

// Deserialize() reads as version 0.1.0 does: it knows no repeats.
TEST_P(RepeatsTest, APeerThatNeverAnswersGetsWholeMessages) {
  const TensorDict dict = Dict({}, {{"x", Iota({3})}});
  const Channel plain = Must(Channel::Adopt(dup(there_.fd())));
  for (int i = 0; i < 6; ++i) {
    Must(here_.Send(dict));
    const Entry entry = Must(Deserialize(Peek(plain).second));
    EXPECT_TRUE(Must(Identical(*entry.As<TensorDict>(), dict)));
    Must(plain.Receive());
  }
}

}  // namespace

}  // namespace tdict
