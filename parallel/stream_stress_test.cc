// A publisher and subscribers of every kind, which are killed and stopped at
// random, and check every message.
//
// $TDICT_STRESS_MESSAGES makes it longer.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <deque>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/stream.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

constexpr int kSlots = 16;
// Short, so that sleeping and waking are tried often.
constexpr absl::Duration kPollFor = absl::Microseconds(5);
constexpr absl::Duration kTooLong = absl::Seconds(60);
constexpr std::array kKinds = {Delivery::kEvery, Delivery::kDropOldest,
                               Delivery::kLatest};

// Each word depends on the message's version.
struct Message {
  static int64_t Word(int64_t version, size_t position) {
    return version * 64 + static_cast<int64_t>(position);
  }

  std::array<int64_t, 24> words;
};

const StructRows<Message> kFields = {{"words", &Message::words}};

// In memory that all the processes share.
struct Scoreboard {
  std::atomic<bool> stop;
  std::atomic<int64_t> published;
  std::array<std::atomic<int64_t>, kKinds.size()> received;
  std::atomic<int64_t> torn;
  std::atomic<int64_t> lost;
  std::atomic<int64_t> repeated;
};

bool IsWhole(const StreamMessage& message) {
  const auto& words = message.As<Message>()->words;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] != Message::Word(message.version(), i)) return false;
  }
  return true;
}

class StreamStressTest : public ::testing::Test {
 protected:
  void Publish() const {
    Publisher publisher = Must(Publisher::Create(
        kFields, {.path = "s", .slots = kSlots, .poll_for = kPollFor}));
    Must(publisher.AwaitSubscribers(1, kTooLong));
    for (int64_t version = 1; version == 1 || !board_.stop; ++version) {
      StreamSlot slot = Must(publisher.Borrow(kTooLong));
      auto& words = slot.As<Message>()->words;
      for (size_t i = 0; i < words.size(); ++i)
        words[i] = Message::Word(version, i);
      ASSERT_EQ(Must(publisher.Publish(std::move(slot))), version);
      ++board_.published;
    }
    // The subscribers are now killed, and must leave no slot behind. The latest
    // message keeps one.
    std::vector<StreamSlot> all;
    while (all.size() < kSlots - 1)
      all.push_back(Must(publisher.Borrow(kTooLong)));
  }

  // Follows one publisher until it is gone. Keeps the last few messages, and
  // checks each again before letting it go.
  void Follow(size_t kind) const {
    Subscriber subscriber =
        Must(Subscriber::Subscribe("s", {.delivery = kKinds[kind],
                                         .layout = kFields,
                                         .poll_for = kPollFor,
                                         .timeout = kTooLong}));
    std::deque<StreamMessage> held;
    for (int64_t last = 0, missed = 0;;) {
      absl::StatusOr<StreamMessage> message = subscriber.Receive(kTooLong);
      if (absl::IsUnavailable(message.status())) return;
      const int64_t version =
          held.emplace_back(Must(std::move(message))).version();
      const int64_t skipped =
          subscriber.missed() - std::exchange(missed, subscriber.missed());
      if (version <= last) ++board_.repeated;
      if (last > 0 && version != last + 1 + skipped) ++board_.lost;
      if (kKinds[kind] == Delivery::kEvery && skipped != 0) ++board_.lost;
      if (!IsWhole(held.back()) || !IsWhole(held.front())) ++board_.torn;
      while (std::ssize(held) > version % 3) held.pop_front();
      last = version;
      ++board_.received[kind];
    }
  }

  // The last process is the publisher.
  void Start(size_t position) {
    processes_[position].emplace([&] {
      while (position < kKinds.size()) Follow(position);
      Publish();
    });
  }

  void Disturb(std::mt19937_64& random) {
    const size_t position = random() % processes_.size();
    Child& victim = *processes_[position];
    if (random() % 2 == 0) {
      kill(victim.pid(), SIGSTOP);
      absl::SleepFor(absl::Microseconds(random() % 3000));
      kill(victim.pid(), SIGCONT);
      ++stops_;
    } else {
      EXPECT_EQ(victim.Kill(), -SIGKILL);
      Start(position);
      ++kills_;
    }
  }

  WorkingDir directory_;
  Storage shared_ = Must(MemmapStorage(sizeof(Scoreboard)));
  Scoreboard& board_ = *new (Must(shared_.MutableBytes()).data()) Scoreboard();
  std::array<std::optional<Child>, kKinds.size() + 1> processes_;
  int64_t kills_ = 0;
  int64_t stops_ = 0;
};

TEST_F(StreamStressTest, NoMessageIsTornLostOrRepeatedAndNoSlotLeaks) {
  const int64_t messages = TestSetting("TDICT_STRESS_MESSAGES", 300'000);
  for (size_t i = 0; i < processes_.size(); ++i) Start(i);
  const auto enough = [&] {
    return board_.published >= messages && kills_ >= 40 &&
           std::ranges::all_of(board_.received,
                               [](const auto& count) { return count >= 1000; });
  };
  for (std::mt19937_64 random(TestSeed()); !enough() && !HasFailure();) {
    Disturb(random);
    absl::SleepFor(absl::Microseconds(random() % 40'000));
  }
  // A publisher that has just been started needs a subscriber first.
  for (const int64_t before = board_.published;
       board_.published == before && !HasFailure();)
    absl::SleepFor(absl::Milliseconds(1));
  board_.stop = true;
  for (size_t i = 0; i < kKinds.size(); ++i)
    EXPECT_EQ(processes_[i]->Kill(), -SIGKILL);
  EXPECT_EQ(processes_.back()->Wait(), 0);
  EXPECT_EQ(board_.torn, 0);
  EXPECT_EQ(board_.lost, 0);
  EXPECT_EQ(board_.repeated, 0);
  EXPECT_THAT(directory_.List(), ::testing::IsEmpty());
  absl::PrintF("%d published; %d, %d and %d received; %d kills, %d stops\n",
               board_.published.load(), board_.received[0].load(),
               board_.received[1].load(), board_.received[2].load(), kills_,
               stops_);
}

}  // namespace

}  // namespace tdict
