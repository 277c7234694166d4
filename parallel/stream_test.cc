#include "tdict/parallel/stream.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/allocations.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/system_calls.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr absl::Duration kNow = absl::ZeroDuration();
constexpr absl::Duration kLong = absl::Seconds(60);

const Schema kNumber = {{{"next", "n"}, DType::kInt64}};

int64_t NumberOf(const StreamMessage& message) {
  return Must(message.dict().GetSpan<const int64_t>({"next", "n"}))[0];
}

absl::Status Publish(Publisher& publisher, int64_t number,
                     absl::Duration timeout = kNow) {
  absl::StatusOr<StreamSlot> slot = publisher.Borrow(timeout);
  if (!slot.ok()) return slot.status();
  Must(slot->dict().GetSpan<int64_t>({"next", "n"}))[0] = number;
  return publisher.Publish(*std::move(slot)).status();
}

std::vector<int64_t> Drain(Subscriber& subscriber) {
  std::vector<int64_t> numbers;
  while (const auto message = Must(subscriber.TryReceive()))
    numbers.push_back(NumberOf(*message));
  return numbers;
}

bool IsReadable(int fd) {
  pollfd watched{.fd = fd, .events = POLLIN};
  return poll(&watched, 1, 0) == 1;
}

class StreamTest : public ::testing::Test {
 protected:
  Publisher Create(int slots) {
    return Must(Publisher::Create(kNumber, {.path = "s", .slots = slots}));
  }
  Subscriber Subscribe(Delivery delivery = Delivery::kEvery) {
    return Must(
        Subscriber::Subscribe("s", {.delivery = delivery, .timeout = kLong}));
  }

  WorkingDir directory_;
};

TEST_F(StreamTest, ThePublisherWaitsForASubscriberToEveryMessage) {
  Publisher publisher = Create(4);
  Must(Publish(publisher, -1));
  Subscriber subscriber = Subscribe();
  for (const int64_t number : Range(0, 4)) Must(Publish(publisher, number));
  EXPECT_ERROR(kDeadlineExceeded, "all 4 slots",
               Publish(publisher, 4, absl::Milliseconds(1)));
  EXPECT_EQ(Must(subscriber.Receive()).version(), 2);
  EXPECT_OK(Publish(publisher, 4));
  EXPECT_EQ(Drain(subscriber), Range(1, 5));
  EXPECT_EQ(subscriber.missed(), 0);
  EXPECT_ERROR(kDeadlineExceeded, "1ms",
               subscriber.Receive(absl::Milliseconds(1)));
}

TEST_F(StreamTest, ASubscriberThatDropsCountsItsLoss) {
  Publisher publisher = Create(5);
  Subscriber subscriber = Subscribe(Delivery::kDropOldest);
  Must(Publish(publisher, 0));
  const StreamMessage held = Must(subscriber.Receive());
  for (const int64_t number : Range(1, 100)) Must(Publish(publisher, number));
  EXPECT_EQ(Drain(subscriber), Range(96, 100));
  EXPECT_EQ(subscriber.missed(), 95);
  EXPECT_EQ(NumberOf(held), 0);
}

TEST_F(StreamTest, ALateSubscriberGetsTheLatestVersionOnce) {
  Publisher publisher = Create(3);
  Subscriber early = Subscribe(Delivery::kLatest);
  EXPECT_THAT(Drain(early), IsEmpty());
  for (const int64_t number : Range(10, 20)) Must(Publish(publisher, number));
  const StreamSlot unfinished = Must(publisher.Borrow());
  Subscriber late = Subscribe(Delivery::kLatest);
  EXPECT_EQ(Must(late.Receive()).version(), 10);
  EXPECT_THAT(Drain(late), IsEmpty());
  EXPECT_THAT(Drain(early), ElementsAre(19));
}

TEST_F(StreamTest, AnyPartOfAMessageKeepsItsSlot) {
  Publisher publisher = Create(2);
  std::optional<Subscriber> subscriber = Subscribe(Delivery::kLatest);
  for (const Key& key : {Key(), Key("next"), Key{"next", "n"}}) {
    Must(Publish(publisher, 1));
    std::optional<Entry> part =
        Must(Must(subscriber->Receive()).dict().Get(key));
    if (key.size() == 2) subscriber.reset();
    Must(Publish(publisher, 2));
    EXPECT_ERROR(kDeadlineExceeded, "held", Publish(publisher, 3)) << key;
    std::jthread([&] { part.reset(); }).join();
    EXPECT_OK(Publish(publisher, 3)) << key;
  }
}

TEST_F(StreamTest, AMessageIsReadOnlyAndLeavesAChannelAsACopy) {
  Publisher publisher = Create(2);
  Subscriber subscriber = Subscribe();
  Must(Publish(publisher, 1));
  const auto [near, far] = Must(Channel::Pair());
  {
    const StreamMessage message = Must(subscriber.Receive());
    EXPECT_ERROR(kFailedPrecondition, "read-only", Fill(message.dict(), 0));
    Must(near.Send(message.dict()));
    TensorDict changed = message.dict();
    changed.Unlock();
    Must(changed.Rename("next", "other"));
    changed.Lock();
  }
  for (const int64_t number : {2, 3}) {
    Must(Publish(publisher, number));
    EXPECT_THAT(Drain(subscriber), ElementsAre(number));
  }
  EXPECT_THAT(IntsAt(far.ReceiveDict(), {"next", "n"}), ElementsAre(1));
}

TEST_F(StreamTest, SlotsArePublishedInAnyOrderOrGivenBack) {
  Publisher publisher = Create(3);
  Subscriber subscriber = Subscribe();
  for (int i = 0; i < 10; ++i) Must(publisher.Borrow(kNow));
  StreamSlot first = Must(publisher.Borrow(kNow));
  Must(first.dict().Write({"next", "n"}, 1));
  Must(Publish(publisher, 2));
  EXPECT_EQ(Must(publisher.Publish(std::move(first))), 2);

  StreamSlot replaced = Must(publisher.Borrow(kNow));
  TensorDict(replaced.dict()).Unlock();
  EXPECT_ERROR(kFailedPrecondition, "in place",
               publisher.Publish(std::move(replaced)));
  EXPECT_ERROR(
      kInvalidArgument, "not borrowed from this",
      publisher.Publish(Must(Must(Publisher::Create(kNumber)).Borrow())));
  EXPECT_OK(Publish(publisher, 3));
  EXPECT_THAT(Drain(subscriber), ElementsAre(2, 1, 3));
}

TEST_F(StreamTest, ADictArrivesWithItsBatchSizesAndNames) {
  TensorDict data = Dict({2}, {{"flag", Iota({2}, DType::kInt8)},
                               {"none", Iota({2, 0})},
                               {"agents", Dict({2, 3}, {{"id", Iota({2, 3})}})},
                               {"empty", Dict({2})}});
  Must(data.SetNames({"env"}));
  Publisher publisher = Must(Publisher::Create(data, {.path = "s"}));
  Subscriber subscriber = Subscribe();
  const TensorDict reversed = Must(data.Index({Slice(kEnd, kBegin, -1)}));
  Must(publisher.Publish(reversed));
  const StreamMessage message = Must(subscriber.Receive());
  EXPECT_TRUE(Must(Identical(message.dict(), reversed)));
  EXPECT_EQ(message.dict().names(), data.names());

  EXPECT_ERROR(kInvalidArgument,
               R"("agents": the stream's key "id" is missing)",
               publisher.Publish(Must(data.Exclude({{"agents", "id"}}))));
  EXPECT_ERROR(kInvalidArgument, "int8[], but the stream needs int8[2]",
               publisher.Publish(Must(data.Index({0}))));
  Must(data.Set("more", Iota({2})));
  EXPECT_ERROR(kInvalidArgument, "no key \"more\"", publisher.Publish(data));
  EXPECT_FALSE(Must(subscriber.TryReceive()).has_value());
}

TEST_F(StreamTest, AWrongLayoutIsRefusedWithItsKey) {
  const LeafSpec a = {"a", DType::kFloat32, {3}};
  const LeafSpec b = {{"next", "b"}, DType::kBool};
  Publisher publisher = Must(Publisher::Create({a, b}, {.path = "s"}));
  const auto expecting = [](const Schema& schema) {
    return Subscriber::Subscribe("s", {.layout = schema});
  };
  EXPECT_OK(expecting({b, a}));
  EXPECT_ERROR(kInvalidArgument, "unexpected key \"a\"", expecting({b}));
  EXPECT_ERROR(kInvalidArgument, "no key \"c\"", expecting({a, b, {"c"}}));
  EXPECT_ERROR(kInvalidArgument,
               "\"a\" is float32[3] in the stream, but should be float32[4]",
               expecting({{"a", DType::kFloat32, {4}}, b}));
  EXPECT_ERROR(kInvalidArgument, R"(("next", "b") is bool[])",
               expecting({a, {b.key, DType::kInt8}}));
  EXPECT_ERROR(kDeadlineExceeded, "0 of 1",
               publisher.AwaitSubscribers(1, kNow));
}

TEST_F(StreamTest, WhatCannotBeAStreamIsRefused) {
  EXPECT_ERROR(kInvalidArgument, "\"note\" is a non-tensor value",
               Publisher::Create(Dict({}, {{"note", Value("a")}})));
  EXPECT_ERROR(kInvalidArgument, "2 to 4096",
               Publisher::Create(kNumber, {.slots = 1}));
  EXPECT_ERROR(kResourceExhausted, "4 slots",
               Publisher::Create({{"huge", DType::kInt8, {int64_t{1} << 45}}}));
  EXPECT_ERROR(kDeadlineExceeded, "no publisher",
               Subscriber::Subscribe("s", {.timeout = kNow}));
  const Publisher publisher = Create(2);
  EXPECT_ERROR(kAlreadyExists, "s", Publisher::Create(kNumber, {.path = "s"}));
}

struct Step {
  bool done;
  std::array<float, 3> obs;
  int64_t tick;
};

TEST_F(StreamTest, AStructIsWrittenAndReadInPlace) {
  const StructRows<Step> fields = {
      {"done", &Step::done}, {"obs", &Step::obs}, {"tick", &Step::tick}};
  Publisher publisher = Must(Publisher::Create(fields, {.path = "s"}));
  Subscriber typed = Must(Subscriber::Subscribe("s", {.layout = fields}));
  Subscriber untyped = Subscribe();
  StreamSlot slot = Must(publisher.Borrow());
  EXPECT_EQ(slot.As<int>(), nullptr);
  *slot.As<Step>() = {.obs = {1, 2, 3}, .tick = 9};
  Must(publisher.Publish(std::move(slot)));
  EXPECT_EQ(Must(typed.Receive()).As<Step>()->tick, 9);
  const StreamMessage message = Must(untyped.Receive());
  EXPECT_EQ(message.As<Step>(), nullptr);
  EXPECT_THAT(IntsAt(message.dict(), "obs"), ElementsAre(1, 2, 3));

  // A schema is laid out as the struct is, if its order is the same.
  const Schema& schema = fields.schema();
  publisher = Must(Publisher::Create(schema, {.path = "same"}));
  EXPECT_OK(Subscriber::Subscribe("same", {.layout = fields}));
  publisher = Must(
      Publisher::Create({schema[2], schema[1], schema[0]}, {.path = "other"}));
  EXPECT_ERROR(kInvalidArgument, "\"done\" is at byte 20",
               Subscriber::Subscribe("other", {.layout = fields}));
}

TEST_F(StreamTest, AnInvitationLeavesItsChannelUsable) {
  const auto [near, far] = Must(Channel::Pair());
  Publisher publisher = Must(Publisher::Create(kNumber));
  Must(near.Send(Iota({1})));
  Must(publisher.Invite(near));
  Must(near.Send(Iota({2})));
  EXPECT_ERROR(kInvalidArgument, "not an invitation",
               Subscriber::Subscribe(far));
  Subscriber subscriber = Must(Subscriber::Subscribe(far));
  EXPECT_THAT(Ints(Must(far.ReceiveTensor())), ElementsAre(0, 1));
  Must(Publish(publisher, 5));
  EXPECT_THAT(Drain(subscriber), ElementsAre(5));
  EXPECT_ERROR(kDeadlineExceeded, "no invitation",
               Subscriber::Subscribe(far, {.timeout = kNow}));
}

TEST_F(StreamTest, TheDescriptorIsReadableWhileThereIsAMessage) {
  std::optional<Publisher> publisher = Create(4);
  Subscriber subscriber = Subscribe();
  const int fd = subscriber.fd();
  // The publisher's thread may not have sent its first wake yet.
  pollfd watched{.fd = fd, .events = POLLIN};
  ASSERT_EQ(poll(&watched, 1, -1), 1);
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT(Drain(subscriber), IsEmpty());
    EXPECT_FALSE(IsReadable(fd));
    Must(Publish(*publisher, 1));
    Must(Publish(*publisher, 2));
    for (const int64_t number : {1, 2}) {
      EXPECT_TRUE(IsReadable(fd));
      EXPECT_EQ(NumberOf(Must(subscriber.Receive(kNow))), number);
    }
  }
  EXPECT_THAT(Drain(subscriber), IsEmpty());
  publisher.reset();
  EXPECT_TRUE(IsReadable(fd));
  EXPECT_ERROR(kUnavailable, "closed the stream", subscriber.TryReceive());
}

TEST_F(StreamTest, SleepersOnBothSidesAreAlwaysWoken) {
  Publisher publisher = Must(
      Publisher::Create(kNumber, {.path = "s", .slots = 2, .poll_for = kNow}));
  const auto receive = [] {
    Subscriber subscriber =
        Must(Subscriber::Subscribe("s", {.poll_for = kNow}));
    for (const int64_t number : Range(0, 3000))
      ASSERT_EQ(NumberOf(Must(subscriber.Receive())), number);
  };
  const std::jthread first(receive);
  const std::jthread second(receive);
  Must(publisher.AwaitSubscribers(2));
  for (const int64_t number : Range(0, 3000))
    Must(Publish(publisher, number, absl::InfiniteDuration()));
}

TEST_F(StreamTest, TheSteadyStateMakesNoAllocationAndNoSystemCall) {
#ifdef NDEBUG_SANITIZER
  GTEST_SKIP() << "a sanitizer makes system calls of its own";
#endif
  const auto count_calls = [&](bool with_sleeper) {
    return RunInChild([&] {
      Publisher publisher = Create(4);
      Subscriber every = Subscribe();
      Subscriber latest = Subscribe(Delivery::kLatest);
      const TensorDict data = Must(Zeros({}, kNumber));
      const auto go_round = [&] {
        for (int i = 0; i < 100; ++i) {
          Must(i % 2 == 0 ? Publish(publisher, i)
                          : publisher.Publish(data).status());
          NumberOf(Must(every.Receive()));
          NumberOf(Must(latest.Receive()));
        }
      };
      go_round();
      const int64_t before = AllocationCount();
      go_round();
      EXPECT_EQ(AllocationCount(), before);
      if (with_sleeper && latest.fd() >= 0) Must(latest.TryReceive());
      ExitWithSystemCallCount(go_round);
    });
  };
  EXPECT_EQ(count_calls(/*with_sleeper=*/false), 0);
  EXPECT_EQ(count_calls(/*with_sleeper=*/true), 1);
}

TEST_F(StreamTest, AKilledSubscribersSlotsComeBackThoughItsChildLives) {
  Publisher publisher = Create(2);
  const auto [near, far] = Must(Channel::Pair());
  Child child([&] {
    Subscriber subscriber = Subscribe();
    const StreamMessage held = Must(subscriber.Receive());
    const Child grandchild([&] {
      EXPECT_ERROR(kFailedPrecondition, "fork", subscriber.Receive());
      Must(far.Send(Value(HasFailure())));
      far.Receive().IgnoreError();
    });
    pause();
  });
  Must(publisher.AwaitSubscribers(1));
  Must(Publish(publisher, 1));
  Must(Publish(publisher, 2));
  EXPECT_EQ(Must(near.Receive()).As<NonTensor>()->ToValue(), Value(false));
  EXPECT_ERROR(kDeadlineExceeded, "held", Publish(publisher, 3));
  child.Kill();
  EXPECT_OK(Publish(publisher, 3, kLong));
  near.Shutdown();
}

TEST_F(StreamTest, AKilledPublisherIsReportedAndLeavesNothingBehind) {
  const int descriptors = CountDescriptors();
  for (const absl::Duration poll_for : {kNow, absl::InfiniteDuration()}) {
    Child child([&] {
      Publisher publisher = Create(4);
      Must(publisher.AwaitSubscribers(1));
      for (const int64_t number : {1, 2}) Must(Publish(publisher, number));
      raise(SIGKILL);
    });
    Subscriber subscriber = Must(
        Subscriber::Subscribe("s", {.poll_for = poll_for, .timeout = kLong}));
    EXPECT_EQ(child.Wait(), -SIGKILL);
    const StreamMessage held = Must(subscriber.Receive());
    EXPECT_EQ(NumberOf(Must(subscriber.Receive())), 2);
    EXPECT_ERROR(kUnavailable, "/s has died", subscriber.Receive());
    if (poll_for != kNow) continue;

    Publisher restarted = Create(2);
    subscriber = Subscribe();
    Must(Publish(restarted, 7));
    EXPECT_THAT(Drain(subscriber), ElementsAre(7));
    EXPECT_EQ(NumberOf(held), 1);
  }
  EXPECT_THAT(directory_.List(), IsEmpty());
  EXPECT_EQ(CountDescriptors(), descriptors);
  EXPECT_EQ(CountMappings("memfd:tdict"), 0);
}

TEST_F(StreamTest, AForkedChildDoesNotDisturbItsParentsStream) {
  std::optional<Publisher> publisher = Create(2);
  std::optional<Subscriber> subscriber = Subscribe();
  Must(Publish(*publisher, 1));
  std::optional<StreamMessage> held = Must(subscriber->Receive());
  EXPECT_EQ(RunInChild([&] {
              EXPECT_ERROR(kFailedPrecondition, "fork", Publish(*publisher, 2));
              held.reset();
              subscriber.reset();
              publisher.reset();
            }),
            0);
  Must(Publish(*publisher, 2));
  EXPECT_ERROR(kDeadlineExceeded, "held", Publish(*publisher, 3));
  EXPECT_THAT(Drain(*subscriber), ElementsAre(2));
  EXPECT_THAT(directory_.List(), ElementsAre("s"));
}

}  // namespace

}  // namespace tdict
