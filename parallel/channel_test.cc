#include "tdict/parallel/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/internal/channel/packet.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr std::string_view kHandlerName = "memfd:tdict";

Tensor SharedIota(const Shape& shape) { return Must(MemmapFrom(Iota(shape))); }

class ChannelTest : public ::testing::Test {
 protected:
  // Starts a process that runs `body` on `there_`, which is closed here.
  Child& Start(absl::FunctionRef<void()> body) {
    child_ = std::make_unique<Child>([&] {
      here_.Close();
      body();
    });
    there_.Close();
    return *child_;
  }

  Tensor Pass(const Tensor& tensor) {
    Must(here_.Send(tensor));
    return Must(there_.ReceiveTensor());
  }
  TensorDict Pass(const TensorDict& dict) {
    Must(here_.Send(dict));
    return Must(there_.ReceiveDict());
  }

  std::pair<Channel, Channel> ends_ = Must(Channel::Pair());
  Channel& here_ = ends_.first;
  Channel& there_ = ends_.second;
  std::unique_ptr<Child> child_;
  TempDir directory_;
};

TEST_F(ChannelTest, ViewOfViewArrivesWithItsOwnElements) {
  for (const Tensor& base :
       {Iota({10}), SharedIota({10}),
        Must(MemmapFrom(Iota({10}), {.path = directory_ / "t"}))}) {
    const Tensor tail = Must(base.Index({Slice(4, kEnd)}));
    EXPECT_THAT(Ints(Pass(Must(tail.Index({Slice(1, 3)})))), ElementsAre(5, 6));
    EXPECT_THAT(Ints(Pass(Must(tail.Unbind())[2])), ElementsAre(6));
    EXPECT_THAT(Ints(Pass(Must(tail.Chunk(3))[2])), ElementsAre(8, 9));
    EXPECT_THAT(Pass(Must(tail.Index({kNewAxis}))).shape(), ElementsAre(1, 6));
    const Tensor transposed =
        Pass(Must(Must(tail.View({2, 3})).Transpose(0, 1)));
    EXPECT_THAT(Ints(transposed), ElementsAre(4, 7, 5, 8, 6, 9));
    Must(transposed.Fill(0));
    EXPECT_EQ(Ints(base)[9], base.storage().is_shared() ? 0 : 9);
  }
}

TEST_F(ChannelTest, MappedTensorsArriveOverTheSameBytesHoweverTheyWereMade) {
  const Tensor shapes = Iota({2, 1}, DType::kInt64, 1);
  for (const std::filesystem::path& path :
       {std::filesystem::path(), directory_ / "t"}) {
    const MemmapOptions options = {.path = path,
                                   .if_exists = IfExists::kReplace};
    const Tensor over_storage = Must(Tensor::FromStorage(
        Must(MemmapStorage(24, options)), DType::kInt64, {2}, 8));
    Must(Pass(over_storage).Fill(7));
    EXPECT_THAT(Ints(over_storage), ElementsAre(7, 7));

    const NestedTensor nested =
        Must(MemmapNested(DType::kInt8, shapes, 0, options));
    const NestedTensor got =
        Must(Pass(Dict({2}, {{"n", nested}})).GetNested("n"));
    Must(Must(got.Component(1)).Fill(7));
    EXPECT_THAT(Ints(nested.values()), ElementsAre(0, 7, 7));

    EXPECT_THAT(Pass(Must(MemmapEmpty(DType::kInt8, {0, 3}, options))).shape(),
                ElementsAre(0, 3));
  }
}

// A dict of batch size [4, 3], of the kind that `kind` numbers.
TensorDict MakeDict(int kind, const std::filesystem::path& path) {
  TensorDict dict = Dict(
      {4, 3}, {{"obs", Iota({4, 3, 2}, DType::kFloat32)},
               {"agents", Dict({4, 3, 2},
                               {{"id", Iota({4, 3, 2}, DType::kInt16, 50)}})}});
  const std::vector<int64_t> labels = Range(0, 12);
  Must(dict.Set("label", Must(NonTensor::PerElement(
                             {labels.begin(), labels.end()}, {4, 3}))));
  Must(dict.SetNames({"time", "env"}));
  if (kind == 0) return dict;
  if (kind == 1) return Must(Share(dict));
  if (kind == 2) {
    return Must(Apply(dict, [&](const Key& key, const Tensor& leaf) {
      return MemmapFrom(leaf, {.path = path / key.names().back(),
                               .if_exists = IfExists::kReplace});
    }));
  }
  if (kind == 3) {
    std::vector<TensorDict> members;
    for (const TensorDict& member : Must(dict.Unbind(1)))
      members.push_back(Must(Share(member)));
    return Must(LazyStack(members, 1));
  }
  const std::vector<Tensor> components = {Iota({1}), Iota({3}), Iota({0}),
                                          Iota({2})};
  return Must(Share(Dict(
      {4}, {{"obs", Iota({4, 2})},
            {"jagged", Must(NestedTensor::FromComponents(components, 0))},
            {"strided", Must(NestedTensor::FromComponents(components))}})));
}

// An error if the view that it draws does not suit `dict`.
absl::StatusOr<TensorDict> RandomView(const TensorDict& dict,
                                      std::mt19937_64& random) {
  const auto below = [&](int64_t limit) {
    return static_cast<int>(random() % std::max<int64_t>(limit, 1));
  };
  const int dim = below(dict.rank());
  std::vector<IndexItem> index(dim, Slice());
  switch (below(6)) {
    case 0:
      return dict.Transpose(dim, below(dict.rank()));
    case 1:
      return dict.Unsqueeze(dim);
    case 2:
      index.emplace_back(below(2));
      break;
    case 3:
      index.emplace_back(Slice(kEnd, kBegin, -1 - below(2)));
      break;
    default:
      index.emplace_back(Slice(below(2), 2 + below(3), 1 + below(2)));
  }
  return dict.Index(index);
}

TEST_F(ChannelTest, RandomChainsOfViewsReachAnotherProcessAndWriteThrough) {
  Child& child = Start([&] {
    for (auto view = there_.ReceiveDict(); view.ok();
         view = there_.ReceiveDict()) {
      const TensorDict seen = Must(view->Clone());
      Must(Fill(*view, -1));
      Must(there_.Send(seen));
    }
  });
  std::mt19937_64 random(TestSeed());
  for (int round = 0; round < 400; ++round) {
    const int kind = round % 5;
    const TensorDict base = MakeDict(kind, directory_.path());
    // The same steps on a private copy say what the other process should do.
    const TensorDict model = Must(base.Clone());
    TensorDict view = base;
    TensorDict model_view = model;
    for (int steps = round % 7; steps > 0; --steps) {
      std::mt19937_64 replay = random;
      const absl::StatusOr<TensorDict> next = RandomView(view, random);
      if (!next.ok() || !Fill(Must(next->Clone()), 0).ok()) continue;
      view = *next;
      model_view = Must(RandomView(model_view, replay));
    }
    ASSERT_OK(here_.Send(view));
    const TensorDict seen = Must(here_.ReceiveDict());
    ASSERT_TRUE(Must(Identical(seen, model_view))) << round << seen.ToString();
    ASSERT_EQ(seen.names(), view.names()) << round;
    ASSERT_EQ(StackDim(seen), StackDim(view)) << round;
    if (kind != 0) Must(Fill(model_view, -1));
    ASSERT_TRUE(Must(Identical(base, model))) << round;
  }
  here_.Close();
  EXPECT_EQ(child.Wait(), 0);
}

TEST_F(ChannelTest, KeysAddedOrReplacedAfterSharingArrive) {
  TensorDict dict =
      Must(Share(Dict({2}, {{"kept", Iota({2})}, {"replaced", Iota({2})}})));
  Must(dict.Set("replaced", Iota({2}, DType::kInt8, 10)));
  Must(dict.Set("added", Iota({2, 50000})));
  const TensorDict got = Pass(dict);
  EXPECT_THAT(IntsAt(got, "replaced"), ElementsAre(10, 11));
  EXPECT_EQ(IntsAt(got, "added"), Range(0, 100000));
  EXPECT_TRUE(Must(got.GetTensor("kept")).storage().is_shared());
  EXPECT_FALSE(Must(got.GetTensor("added")).storage().is_shared());
}

TEST_F(ChannelTest, AWriteThatWouldBeLostFails) {
  const TensorDict got = Pass(Dict(
      {}, {{"frozen", SharedIota({2}).AsReadOnly()}, {"note", Value("a")}}));
  EXPECT_ERROR(kFailedPrecondition, "read-only", Fill(got, 1));
  EXPECT_ERROR(kFailedPrecondition, "another process",
               got.Write("note", Value("b")));
}

TEST_F(ChannelTest, AStorageArrivesOverTheSameBytes) {
  const Storage sent = Must(MemmapStorage(100));
  Must(here_.Send(sent));
  Must(Must(there_.ReceiveStorage()).Fill(std::byte{7}));
  EXPECT_EQ(sent.bytes()[99], std::byte{7});
}

TensorDict ManyHandlers() {
  TensorDict dict;
  for (int i = 0; i < 300; ++i)
    Must(dict.Set(std::to_string(i), Must(MemmapFull(DType::kInt32, {1}, i))));
  return dict;
}

TEST_F(ChannelTest, MoreDescriptorsThanOnePacketHoldsArriveInOrder) {
  const TensorDict sent = ManyHandlers();
  const TensorDict got = Pass(sent);
  EXPECT_TRUE(Must(Identical(got, sent)));
  Must(Fill(got, -1));
  EXPECT_THAT(IntsAt(sent, "299"), ElementsAre(-1));
}

TEST_F(ChannelTest, AReceiverOutOfDescriptorsGetsAnErrorAndCanGoOn) {
  Child& child = Start([&] {
    LimitDescriptors(64);
    const int before = CountDescriptors();
    EXPECT_ERROR(kResourceExhausted, "ulimit", there_.Receive());
    EXPECT_EQ(CountDescriptors(), before);
    EXPECT_THAT(Ints(Must(there_.ReceiveTensor())), ElementsAre(0, 1));
  });
  Must(here_.Send(ManyHandlers()));
  Must(here_.Send(SharedIota({2})));
  EXPECT_EQ(child.Wait(), 0);
}

TEST_F(ChannelTest, RefusedAndUnreadMessagesHoldNoDescriptor) {
  // A pipe's reader sees the end only when no copy of its writer is left.
  std::array<int, 2> pipe_ends{};
  ASSERT_EQ(pipe(pipe_ends.data()), 0);
  for (int i = 0; i < 2; ++i)
    Must(internal::SendPacket(here_.fd(), {}, {pipe_ends[1]},
                              internal::Deadline(absl::ZeroDuration())));
  close(pipe_ends[1]);
  EXPECT_ERROR(kInvalidArgument, "not a regular file", there_.Receive());
  pollfd reader{.fd = pipe_ends[0]};
  EXPECT_EQ(poll(&reader, 1, 0), 0);
  there_.Close();
  EXPECT_EQ(poll(&reader, 1, 10000), 1);
  close(pipe_ends[0]);
}

TEST_F(ChannelTest, ARegionThatTheReceiverHasIsNotMappedAgain) {
  const Tensor slot = SharedIota({4});
  WeakStorage first(Pass(slot).storage());
  EXPECT_TRUE(first.expired());
  const WeakStorage second(Pass(slot).storage());
  const Tensor third = Pass(Must(slot.Index({1})));
  EXPECT_TRUE(third.storage().Is(second.Lock().value_or(Storage())));

  Must(there_.Send(third));
  EXPECT_TRUE(Must(here_.ReceiveTensor()).storage().Is(slot.storage()));
}

TEST_F(ChannelTest, RetainedRegionsStayWithinTheirBound) {
  ends_ = Must(Channel::Pair({.retained_bytes = 2000}));
  for (int i = 0; i < 10; ++i) {
    const Tensor slot = SharedIota({100});
    Pass(slot);
    Pass(slot);
  }
  EXPECT_EQ(CountMappings(kHandlerName), 2);
  there_.Close();
  EXPECT_EQ(CountMappings(kHandlerName), 0);
}

TEST_F(ChannelTest, PathsCanBeTurnedOff) {
  ends_ = Must(Channel::Pair({.allow_paths = false}));
  Must(here_.Send(Must(MemmapFrom(Iota({2}), {.path = directory_ / "t"}))));
  EXPECT_ERROR(kPermissionDenied, "allow_paths", there_.Receive());
  EXPECT_THAT(Ints(Pass(Iota({2}))), ElementsAre(0, 1));
}

TEST_F(ChannelTest, AFullChannelTimesOutAndLosesNothing) {
  EXPECT_ERROR(kDeadlineExceeded, "1ms", there_.Receive(absl::Milliseconds(1)));
  int sent = 0;
  absl::Status status;
  while ((status = here_.Send(Value(sent), absl::Milliseconds(1))).ok()) ++sent;
  EXPECT_ERROR(kDeadlineExceeded, "unread", status);
  pollfd watched{.fd = there_.fd(), .events = POLLIN};
  for (int i = 0; i < sent; ++i) {
    ASSERT_EQ(poll(&watched, 1, 0), 1);
    ASSERT_EQ(
        Must(there_.TryReceive()).value_or(Value()).As<NonTensor>()->ToValue(),
        Value(i));
  }
  EXPECT_EQ(poll(&watched, 1, 0), 0);
  EXPECT_FALSE(Must(there_.TryReceive()).has_value());
}

TEST_F(ChannelTest, WhatWasSentBeforeClosingStillArrives) {
  Must(there_.Send(Iota({1})));
  Must(here_.Send(SharedIota({2})));
  here_.Close();
  EXPECT_THAT(Ints(Must(there_.ReceiveTensor())), ElementsAre(0, 1));
  EXPECT_ERROR(kUnavailable, "closed", there_.Receive());
  EXPECT_ERROR(kUnavailable, "closed", there_.Send(Iota({1})));
  EXPECT_ERROR(kFailedPrecondition, "closed", here_.Send(Iota({1})));
}

TEST_F(ChannelTest, BytesThatAreNoMessageAreRefusedAndSkipped) {
  for (const std::string& bytes :
       {std::string("hi"), std::string(40, '\0'), std::string(40, 'x'),
        std::string(50000, '\0')}) {
    ASSERT_GT(send(here_.fd(), bytes.data(), bytes.size(), 0), 0);
    EXPECT_ERROR(kDataLoss, "message", there_.Receive());
  }
  Must(here_.Send(Iota({1})));
  EXPECT_ERROR(kInvalidArgument, "received a tensor", there_.ReceiveDict());
  EXPECT_ERROR(kInvalidArgument, "not the end of a channel",
               Channel::Adopt(socket(AF_UNIX, SOCK_STREAM, 0)));
}

TEST_F(ChannelTest, APeerKilledAtAnyMomentNeverHangsTheSurvivor) {
  std::mt19937_64 random(TestSeed());
  const TensorDict dict =
      Dict({}, {{"shared", SharedIota({4})}, {"copied", Iota({5000})}});
  for (int round = 0; round < 40; ++round) {
    ends_ = Must(Channel::Pair());
    const bool peer_sends = round % 2 == 0;
    const auto step = [&](const Channel& end, bool sends) {
      if (sends) return end.Send(dict);
      const absl::StatusOr<TensorDict> got = end.ReceiveDict();
      EXPECT_TRUE(!got.ok() || Must(Identical(*got, dict)));
      return got.status();
    };
    Child& child = Start([&] {
      while (true) Must(step(there_, peer_sends));
    });
    const std::jthread killer([&, delay = random() % 3000] {
      usleep(delay);
      child.Kill();
    });
    absl::Status status;
    while (status.ok()) status = step(here_, !peer_sends);
    EXPECT_ERROR(kUnavailable, "closed", status);
  }
}

TEST_F(ChannelTest, ThreadsShareBothEndsUntilShutdownWakesThem) {
  const Tensor ones = Must(MemmapOnes(DType::kInt64, {1}));
  std::atomic<int64_t> total = 0;
  std::vector<std::jthread> receivers;
  std::vector<std::jthread> senders;
  for (int i = 0; i < 3; ++i) {
    receivers.emplace_back([&] {
      for (auto got = there_.ReceiveTensor(); got.ok();
           got = there_.ReceiveTensor())
        total += Ints(*got)[0];
    });
    senders.emplace_back([&] {
      for (int j = 0; j < 500; ++j) Must(here_.Send(ones));
    });
  }
  senders.clear();
  there_.Shutdown();
  receivers.clear();
  EXPECT_EQ(total, 1500);
}

// Relative to the test's directory, since the path of a socket must be short.
class ListenerTest : public ::testing::Test {
 protected:
  void SetUp() override { std::filesystem::current_path(directory_.path()); }
  void TearDown() override { std::filesystem::current_path(previous_); }

  const std::filesystem::path previous_ = std::filesystem::current_path();
  TempDir directory_;
};

TEST_F(ListenerTest, AnotherProcessConnectsByPath) {
  {
    const Listener listener = Must(Listener::Listen("socket"));
    EXPECT_EQ(std::filesystem::status("socket").permissions(),
              std::filesystem::perms{0600});
    EXPECT_ERROR(kAlreadyExists, "socket", Listener::Listen("socket"));
    EXPECT_ERROR(kDeadlineExceeded, "nobody",
                 listener.Accept(absl::Milliseconds(1)));
    EXPECT_EQ(
        RunInChild([] {
          EXPECT_OK(Must(Channel::Connect("socket")).Send(SharedIota({2})));
        }),
        0);
    EXPECT_THAT(Ints(Must(Must(listener.Accept()).ReceiveTensor())),
                ElementsAre(0, 1));
  }
  EXPECT_THAT(directory_.List(), IsEmpty());
  EXPECT_ERROR(kNotFound, "socket", Channel::Connect("socket"));
}

TEST_F(ListenerTest, AnotherUserNeedsTheConsentOfBothSidesAndMayNameNoFile) {
  constexpr uid_t kNobody = 65534;
  if (RunInChild([] { std::_Exit(setuid(kNobody) != 0); }) != 0) {
    GTEST_SKIP() << "this process cannot become another user";
  }
  std::filesystem::permissions(".", std::filesystem::perms{0711});
  const Listener closed = Must(Listener::Listen("closed"));
  const Listener open =
      Must(Listener::Listen("open", {.allow_other_users = true}));
  const Tensor mapped = Must(MemmapFrom(Iota({2}), {.path = "t"}));
  EXPECT_EQ(
      RunInChild([&] {
        ASSERT_EQ(setuid(kNobody), 0);
        EXPECT_OK(Must(Channel::Connect("open", {.allow_other_users = true}))
                      .Send(mapped));
        EXPECT_ERROR(kPermissionDenied, "allow_other_users",
                     Channel::Connect("open"));
        EXPECT_ERROR(kPermissionDenied, "closed",
                     Channel::Connect("closed", {.allow_other_users = true}));
      }),
      0);
  EXPECT_ERROR(kPermissionDenied, "allow_paths",
               Must(open.Accept(absl::ZeroDuration())).Receive());
}

TEST_F(ListenerTest, ReplacesAnAbandonedSocketButNoFile) {
  RunInChild([] {
    const Listener abandoned = Must(Listener::Listen("socket"));
    std::_Exit(0);
  });
  ASSERT_THAT(directory_.List(), ElementsAre("socket"));
  EXPECT_OK(Listener::Listen("socket"));
  WriteBytes("file", "mine");
  EXPECT_ERROR(kAlreadyExists, "file", Listener::Listen("file"));
  EXPECT_EQ(ReadBytes("file"), "mine");
  EXPECT_ERROR(kInvalidArgument, "107",
               Listener::Listen(std::string(200, 'x')));
}

}  // namespace

}  // namespace tdict
