// A stream maps its memory anew for each subscriber, which hides the accesses
// from ThreadSanitizer. Here all the threads use the same addresses.
#include "tdict/parallel/internal/stream/protocol.h"

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/testing/matchers.h"

namespace tdict::internal {
namespace {

constexpr int kSlots = 5;

class ProtocolTest : public ::testing::Test {
 protected:
  // Publishes a message, if a slot is free.
  bool Write() {
    const int slot = writer_.Borrow({&seats_[0], &seats_[1], &seats_[2]});
    if (slot == kNoSlot) return false;
    data_[slot].fill(latest_ + 1);
    latest_ = writer_.Publish(slot);
    return true;
  }

  // Joins, reads up to `count` messages or until `done`, and leaves.
  void Read(Seat& seat, Role role, int count, const std::atomic<bool>& done) {
    SlotReader reader(board_, seat, kSlots, role);
    for (bool let_go = false; count > 0 && !done; std::this_thread::yield()) {
      if (!reader.HasNext()) continue;
      const Post post = reader.Take(let_go);
      ASSERT_NE(post.slot, kNoSlot);
      const int64_t first = data_[post.slot].front();
      std::this_thread::yield();
      const int64_t last = data_[post.slot].back();
      seat.held[post.slot] = 0;
      ASSERT_EQ(first, post.version);
      ASSERT_EQ(last, post.version);
      --count;
    }
    seat.role = Role::kAbsent;
    EXPECT_TRUE(role != Role::kEvery || reader.missed() == 0);
  }

  Board board_{};
  std::array<Seat, 3> seats_{};
  std::array<std::array<int64_t, 4>, kSlots> data_{};
  SlotWriter writer_{board_, kSlots, /*eager=*/2};
  int64_t latest_ = 0;
};

TEST_F(ProtocolTest, ReadersThatComeAndGoNeverRaceWithTheWriter) {
  std::atomic<bool> done = false;
  std::vector<std::jthread> readers;
  for (const Role role : {Role::kLatest, Role::kDropOldest, Role::kEvery}) {
    readers.emplace_back([&, role, &seat = seats_[readers.size()]] {
      for (std::mt19937 random(TestSeed()); !done;)
        Read(seat, role, static_cast<int>(random() % 50), done);
    });
  }
  while (latest_ < 20'000 && !HasFailure()) {
    if (!Write()) std::this_thread::yield();
  }
  done = true;
}

TEST_F(ProtocolTest, ADamagedBoardGivesNoSlot) {
  SlotReader reader(board_, seats_[0], kSlots, Role::kEvery);
  bool let_go = false;
  ASSERT_TRUE(Write());
  const int held = reader.Take(let_go).slot;
  for (const Post post : {Post{2, kSlots}, Post{2, kMaxSlots - 1},
                          Post{2, held}, Post{10, held + 1}}) {
    board_.posts[2] = post.word();
    ASSERT_TRUE(reader.HasNext());
    EXPECT_EQ(reader.Take(let_go).slot, kNoSlot) << post.word();
  }
  board_.posts[2] = Post{2, held + 1}.word();
  board_.oldest = INT64_MAX;
  EXPECT_EQ(reader.Take(let_go).slot, kNoSlot);
  EXPECT_EQ(seats_[0].held[held], 1);
  EXPECT_EQ(seats_[0].held[held + 1], 0);
}

TEST_F(ProtocolTest, SlotsPastTheEagerOnesAreUsedOnlyWhenNeeded) {
  for (int i = 0; i < 100; ++i) ASSERT_TRUE(Write());
  EXPECT_EQ(data_[2].front(), 0);
  const SlotReader idle(board_, seats_[0], kSlots, Role::kEvery);
  for (int i = 0; i < kSlots; ++i) ASSERT_TRUE(Write());
  EXPECT_FALSE(Write());
}

}  // namespace
}  // namespace tdict::internal
