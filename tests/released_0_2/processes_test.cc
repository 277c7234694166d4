// The loader, the replay buffer and streams, as a user of version 0.2.0 wrote
// them. This file is frozen: if it stops compiling or passing, mend the
// library.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <thread>
#include <utility>

#include "absl/time/time.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/key_window.h"
#include "tdict/parallel/loader.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/parallel/replay_options.h"
#include "tdict/parallel/stream.h"
#include "tdict/tensordict/struct_rows.h"
#include "tdict/tests/released/support.h"

namespace tdict::released {
namespace {

TEST(Loader, WindowsWeightsAndTransforms) {
  TensorDict steps = Steps();
  Must(steps.Set("done", Must(Tensor::FromVector<int>({0, 1, 0, 1}))));
  EXPECT_EQ(Codes(EpisodeMarks::kFlags, EpisodeMarks::kIds), Numbers({0, 1}));
  Must(steps.SetEpisodeStarts(
      Must(EpisodeStarts(steps, "done", EpisodeMarks::kFlags))));
  Loader loader = Must(Loader::Create(
      steps, {.batch_size = 4,
              .shuffle = Shuffle::kNone,
              .windows = {KeyWindow{.key = "t", .before = 0, .after = 1}},
              .mask_key = "real",
              .episode_weights = {0, 1},
              .transform =
                  [](LoaderBatch& batch) { return batch.rows.Delete("done"); },
              .threads = 2,
              .allocate = [](int64_t size) { return MemmapStorage(size); }}));
  const TensorDict rows = Must(loader.Next())->rows;
  EXPECT_EQ(Ints(rows, "t"), Numbers({2, 3, 2, 3, 3, 3, 3, 3}));
  EXPECT_EQ(Ints(rows, {"real", "t"}), Numbers({1, 1, 1, 1, 1, 0, 1, 0}));
  EXPECT_FALSE(rows.Contains("done"));
}

TEST(Replay, PrioritiesWindowsAndSnapshots) {
  const std::filesystem::path at = Scratch();
  const TensorDict rows = Must(TensorDict::Create(
      {3}, {{"t", Counting({3})},
            {"done", Must(Tensor::FromVector<bool>({false, false, true}))}}));
  const TensorDict example = Must(rows.Index({0}));
  const ReplayBuffer live = Must(ReplayBuffer::Create(
      8, example,
      {.path = at / "live", .prioritized = true, .open_if_exists = true}));
  Trajectory episode;
  Numbers ids(3);
  Must(Must(live.RealTimeWriter())
           .Append(rows, AppendOptions{.trajectories = {&episode, 1},
                                       .ids = absl::MakeSpan(ids),
                                       .priorities = {0, 0, 0}}));
  EXPECT_EQ(ids, Numbers({0, 1, 2}));
  Must(live.UpdatePriorities({2}, {1.5F}));
  Must(live.Snapshot(at / "saved", IfExists::kReplace));

  const ReplayBuffer copy = Must(ReplayBuffer::Create(
      8, example, {.prioritized = true, .restore_from = at / "saved"}));
  EXPECT_TRUE(copy.is_prioritized());
  EXPECT_EQ(Ints(copy.Gather({1}), "t"), Numbers({1}));
  const ReplayBatch sample =
      Must(copy.Sample(1, 0,
                       SampleOptions{.windows = {{"t", 1, 1}},
                                     .done_key = "done",
                                     .mask_key = "real",
                                     .beta = 0.5,
                                     .weight_key = "w"}));
  EXPECT_EQ(Ints(sample.rows, "t"), Numbers({1, 2, 2}));
  EXPECT_EQ(Ints(sample.rows, {"real", "t"}), Numbers({1, 1, 0}));
  EXPECT_EQ(Ints(sample.rows, "w"), Numbers({1}));
}

struct Tick {
  int64_t t;
};

TEST(Stream, StructsAndDicts) {
  EXPECT_EQ(Codes(Delivery::kEvery, Delivery::kDropOldest, Delivery::kLatest),
            Numbers({0, 1, 2}));
  const StructRows<Tick> ticks = {{"t", &Tick::t}};
  Publisher publisher = Must(Publisher::Create(
      StreamLayout(ticks),
      PublisherOptions{.path = {}, .slots = 4, .poll_for = {}}));
  const auto ends = Must(Channel::Pair({.sole_receiver = true}));
  Must(publisher.Invite(ends.first, absl::Seconds(60)));
  Subscriber subscriber = Must(Subscriber::Subscribe(
      ends.second, SubscriberOptions{.delivery = Delivery::kEvery,
                                     .layout = ticks,
                                     .poll_for = {},
                                     .timeout = absl::Seconds(60)}));
  Must(publisher.AwaitSubscribers(1, absl::Seconds(60)));
  EXPECT_GE(subscriber.fd(), 0);
  EXPECT_FALSE(Must(subscriber.TryReceive()).has_value());

  StreamSlot slot = Must(publisher.Borrow(absl::Seconds(60)));
  slot.As<Tick>()->t = 7;
  EXPECT_EQ(Ints(slot.dict(), "t"), Numbers({7}));
  EXPECT_EQ(Must(publisher.Publish(std::move(slot))), 1);
  const Tick second = {8};
  EXPECT_EQ(Must(publisher.Publish(Must(ticks.Row(second)))), 2);
  EXPECT_EQ(Must(subscriber.Receive()).As<Tick>()->t, 7);
  const StreamMessage message = Must(subscriber.Receive(absl::Seconds(60)));
  EXPECT_EQ(Ints(message.dict(), "t"), Numbers({8}));
  EXPECT_EQ(Numbers({message.version(), subscriber.missed()}), Numbers({2, 0}));
}

// The word at a byte offset of shared memory.
int64_t& WordAt(const Tensor& bytes, int64_t offset) {
  return *reinterpret_cast<int64_t*>(
      const_cast<std::byte*>(bytes.data() + offset));
}

// A stream is never stored, so this is its fixture: the test plays a publisher
// of version 1, byte by byte.
TEST(Stream, ASubscriberUnderstandsAPublisherOfVersionOne) {
  const Tensor board = Must(MemmapZeros(DType::kUInt8, {33'024}));
  const Tensor seat = Must(MemmapZeros(DType::kUInt8, {4'352}));
  const Tensor slots = Must(MemmapZeros(DType::kUInt8, {2, 64}));
  const Tensor leaf =
      Must(Tensor::FromStorage(slots.storage(), DType::kInt64, {}, 8));
  // Message 5 is the latest and the oldest, and lies in slot 1.
  WordAt(board, 0) = WordAt(board, 256 + 8) = 5 * 4096 + 1;
  WordAt(board, 128) = 5;
  WordAt(slots, 64 + 8) = 42;

  // The path of a socket must be short.
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(Scratch());
  {
    const Listener listener = Must(Listener::Listen("stream"));
    std::optional<Channel> socket;
    std::thread publisher([&] {
      socket = Must(listener.Accept());
      Must(socket->Send(
          Must(TensorDict::Create({}, {{"tdict_stream", Value(1)},
                                       {"board", board},
                                       {"seat", seat},
                                       {"slots", slots},
                                       {{"layout", "t"}, leaf}}))));
    });
    Subscriber subscriber =
        Must(Subscriber::Subscribe("stream", {.delivery = Delivery::kLatest}));
    publisher.join();
    const StreamMessage message = Must(subscriber.Receive(absl::Seconds(60)));
    EXPECT_EQ(message.version(), 5);
    EXPECT_EQ(Ints(message.dict(), "t"), Numbers({42}));
    // Its role is 1 and it has joined. It holds slot 1, and not slot 0.
    EXPECT_EQ(WordAt(seat, 0) & 0xffff, 0x0101);
    EXPECT_EQ(WordAt(seat, 136), 0x0100);
  }
  std::filesystem::current_path(before);
}

}  // namespace
}  // namespace tdict::released
