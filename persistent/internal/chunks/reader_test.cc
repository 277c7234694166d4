#include "tdict/persistent/internal/chunks/reader.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/persistent/internal/chunks/cache.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/testing/matchers.h"

namespace tdict::internal {
namespace {

using Numbers = std::vector<int64_t>;

// A 9 by 20 array of int16 that holds 256 * row + column, in shuffled chunks of
// 2 by 3.
class ReadChunksTest : public ::testing::Test {
 protected:
  void SetUp() override { SetChunkCacheLimit(1 << 20); }

  absl::StatusOr<std::vector<int16_t>> Read(
      const Box& box, std::optional<int64_t> content = std::nullopt) {
    const Chunking chunking = {{2, 3}, 2, {Codec::kShuffle}, 2};
    const auto read = [&](const ChunkPart& part, ChunkDecoder& decoder)
        -> absl::StatusOr<std::optional<StoredChunk>> {
      ++reads_;
      const absl::Span<std::byte> room = Must(decoder.Room(12));
      for (int i = 0; i < 6; ++i) {
        room[i] = static_cast<std::byte>(part.corner[1] + i % 3);
        room[6 + i] = static_cast<std::byte>(part.corner[0] + i / 3);
      }
      return StoredChunk{room.first(part.number == damaged_ ? 11 : 12)};
    };
    std::vector<int16_t> packed(Product(box.count));
    const ChunkGrid grid(
        {9, 20}, chunking.shape, box,
        Target::Packed(reinterpret_cast<std::byte*>(packed.data()), box));
    TDICT_RETURN_IF_ERROR(
        ReadChunks(chunking, grid, {.read = read, .content = content}));
    return packed;
  }

  size_t reads_ = 0;
  int64_t damaged_ = -1;
};

TEST_F(ReadChunksTest, ReadsListedRowsAndSteppedColumnsFromEachChunkOnce) {
  std::mt19937_64 random(TestSeed());
  const int64_t content = NewContentId();
  for (int trial = 0; trial < 100; ++trial) {
    Numbers rows(1 + random() % 6);
    for (int64_t& row : rows) row = static_cast<int64_t>(random() % 9);
    Box box = Box::Listed({9, 20}, rows);
    box.start[1] = trial % 4;
    box.step[1] = 1 + trial % 5;
    box.count[1] = 4;
    std::vector<int16_t> expected;
    std::set<std::pair<int64_t, int64_t>> touched;
    for (const int64_t row : rows) {
      for (int i = 0; i < 4; ++i) {
        const int64_t column = box.start[1] + i * box.step[1];
        expected.push_back(static_cast<int16_t>(256 * row + column));
        touched.emplace(row / 2, column / 3);
      }
    }
    reads_ = 0;
    ASSERT_EQ(Must(Read(box)), expected) << trial;
    ASSERT_EQ(reads_, touched.size()) << trial;
    ASSERT_EQ(Must(Read(box, content)), expected) << trial;
  }
}

TEST_F(ReadChunksTest, TheCacheServesTheNextRowOfTheSameContent) {
  const int64_t content = NewContentId();
  ASSERT_OK(Read(Box::Range({9, 20}, 2, 1), content));
  EXPECT_EQ(reads_, 7);
  EXPECT_EQ(Must(Read(Box::Range({9, 20}, 3, 1), content))[19], 3 * 256 + 19);
  EXPECT_EQ(reads_, 7);
  ASSERT_OK(Read(Box::Range({9, 20}, 3, 1), NewContentId()));
  EXPECT_EQ(reads_, 14);
}

TEST_F(ReadChunksTest, TheCacheKeepsNoMoreThanItsLimit) {
  const int64_t content = NewContentId();
  ASSERT_OK(Read(Box::Range({9, 20}, 2, 1), content));
  // Room for two chunks, with their bookkeeping.
  SetChunkCacheLimit(600);
  reads_ = 0;
  ASSERT_OK(Read(Box::Range({9, 20}, 3, 1), content));
  EXPECT_EQ(reads_, 5);
}

TEST_F(ReadChunksTest, AnErrorNamesTheRowsOfItsChunk) {
  damaged_ = 4 * 7 + 1;
  EXPECT_ERROR(kDataLoss, "rows 8 to 8 is damaged", Read(Box::Whole({9, 20})));
  EXPECT_OK(Read(Box::Range({9, 20}, 0, 8)));
}

}  // namespace
}  // namespace tdict::internal
