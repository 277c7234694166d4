#include "tdict/persistent/internal/chunks/grid.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/persistent/internal/chunks/codecs.h"
#include "tdict/testing/matchers.h"

namespace tdict::internal {
namespace {

using std::string_view_literals::operator""sv;
using Numbers = std::vector<int64_t>;

// A shuffled 2 by 3 chunk of an int16 array that holds 256 * row + column.
std::optional<StoredChunk> ShuffledChunk(Dims corner,
                                         absl::Span<std::byte> room) {
  for (int i = 0; i < 6; ++i) {
    room[i] = static_cast<std::byte>(corner[1] + i % 3);
    room[6 + i] = static_cast<std::byte>(corner[0] + i / 3);
  }
  return StoredChunk{.size = 12};
}

TEST(ChunkGrid, ReadsListedRowsAndSteppedColumnsFromEachChunkOnce) {
  std::mt19937_64 random(TestSeed());
  const Chunking chunking = {{2, 3}, 2, {Codec::kShuffle}};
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
    size_t reads = 0;
    std::vector<int16_t> packed(expected.size());
    ASSERT_TRUE(ChunkGrid(chunking, box)
                    .Read(
                        [&](Dims corner, absl::Span<std::byte> room) {
                          ++reads;
                          return ShuffledChunk(corner, room);
                        },
                        false, reinterpret_cast<std::byte*>(packed.data())));
    ASSERT_EQ(packed, expected) << trial;
    ASSERT_EQ(reads, touched.size()) << trial;
  }
}

// The text of an array that is one chunk of six bytes.
std::string Decoded(Codec codec, std::string_view stored,
                    uint32_t skipped = 0) {
  const Chunking chunking = {{6}, 1, {codec}};
  std::string text(6, ' ');
  const auto source = [&](Dims, absl::Span<std::byte> room) {
    std::ranges::copy(BytesOf(stored), room.begin());
    return std::optional(StoredChunk{stored.size(), skipped});
  };
  return ChunkGrid(chunking, Box::Whole({6}))
                 .Read(source, false, reinterpret_cast<std::byte*>(text.data()))
             ? text
             : "failed";
}

TEST(ChunkGrid, DecodesZlibAndLzfUnlessTheWriterSkippedThem) {
  // Python's zlib.compress(b"ababab").
  EXPECT_EQ(Decoded(Codec::kZlib,
                    "\x78\x9c\x4b\x4c\x4a\x04\x42\x00\x08\x04\x02\x4a"sv),
            "ababab");
  // Two literals, and then four bytes from two back.
  EXPECT_EQ(Decoded(Codec::kLzf, "\1ab\x40\1"), "ababab");
  EXPECT_EQ(Decoded(Codec::kLzf, "abcdef", 1), "abcdef");
}

TEST(ChunkGrid, FailsOnAChunkThatIsDamagedOrShort) {
  EXPECT_EQ(Decoded(Codec::kZlib, "abcdef"), "failed");
  EXPECT_EQ(Decoded(Codec::kLzf, "\1ab\x40\7"), "failed");
  EXPECT_EQ(Decoded(Codec::kLzf, "\1ab"), "failed");
}

}  // namespace
}  // namespace tdict::internal
