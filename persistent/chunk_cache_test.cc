#include "tdict/persistent/chunk_cache.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

// How a zstd frame starts.
constexpr std::string_view kFrame = "\x28\xb5\x2f\xfd";

class ChunkCache : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(SaveH5(Dict({40'000}, {{"x", Iota({40'000})}}), path_, {},
                     {.chunk_rows = 1000, .zstd_level = 1}));
  }
  void TearDown() override { SetChunkCacheBytes(usual_); }

  const TempDir temp_;
  const std::string path_ = temp_ / "data.h5";
  const int64_t usual_ = ChunkCacheBytes();
};

TEST_F(ChunkCache, ServesAChunkUntilItIsEmptied) {
  EXPECT_EQ(ChunkCacheBytes(), 64 << 20);
  const TensorDict data = Must(OpenH5(path_));
  EXPECT_EQ(IntsAt(data.Gather({5}), "x"), Numbers({5}));
  std::string bytes = ReadBytes(path_);
  bytes[bytes.find(kFrame) + 99] ^= 1;
  WriteBytes(path_, bytes);
  EXPECT_EQ(IntsAt(data.Gather({6}), "x"), Numbers({6}));
  SetChunkCacheBytes(-1);
  EXPECT_EQ(ChunkCacheBytes(), 0);
  EXPECT_ERROR(kDataLoss, "\"x\": the chunk of rows 0 to 999 is damaged",
               data.Gather({6}));
}

TEST_F(ChunkCache, NeverServesWhatAWriteHasReplaced) {
  const TensorDict writer = Must(OpenH5(path_, {.access = Access::kReadWrite}));
  const TensorDict reader = Must(OpenH5(path_));
  for (const int64_t value : {-1, -2}) {
    EXPECT_EQ(IntsAt(reader.Gather({6}), "x"), Numbers({6}));
    ASSERT_OK(writer.WriteAt("x", {5}, value));
    EXPECT_EQ(IntsAt(reader.Gather({6, 5}), "x"), Numbers({6, value}));
    ASSERT_OK(writer.Flush());
    EXPECT_EQ(IntsAt(reader.Gather({6, 5}), "x"), Numbers({6, value}));
  }
  ASSERT_OK(CloseH5(reader));
  EXPECT_ERROR(kFailedPrecondition, "closed", reader.Gather({5}));
}

TEST_F(ChunkCache, RowsOfMoreLeavesThanItHoldsAreNotDecodedAgainAndAgain) {
  const std::string path = temp_ / "three.h5";
  const Tensor leaf = Iota({1000});
  ASSERT_OK(SaveH5(Dict({1000}, {{"a", leaf}, {"b", leaf}, {"c", leaf}}), path,
                   {}, {.zstd_level = 1}));
  SetChunkCacheBytes(20'000);
  const TensorDict data = Must(OpenH5(path));
  for (int64_t row = 0; row < 9; ++row) {
    // From here on, decoding a chunk would fail.
    if (row == 3)
      WriteBytes(path,
                 absl::StrReplaceAll(ReadBytes(path), {{kFrame, "none"}}));
    EXPECT_EQ(IntsAt(data.Gather({row}), "c"), Numbers({row}));
  }
}

TEST_F(ChunkCache, ThreadsShareOneThatIsTooSmall) {
  SetChunkCacheBytes(50'000);
  const TensorDict data = Must(OpenH5(path_));
  std::vector<std::jthread> threads;
  for (const int64_t step : {7919, 1009, 13}) {
    threads.emplace_back([&data, step] {
      for (int64_t i = 0; i < 100; ++i) {
        Numbers rows;
        for (int64_t k = 0; k < 9; ++k) rows.push_back((i + k) * step % 40'000);
        EXPECT_EQ(IntsAt(data.Gather(rows), "x"), rows);
      }
    });
  }
}

}  // namespace
}  // namespace tdict
