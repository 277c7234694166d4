// tests/python/training_test.py exchanges checkpoints with TorchRL itself.
#include "tdict/serialization/torchrl.h"

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/serialization/directory.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

TEST(TorchRlTest, SavedStorageHasItsCapacityAndOpensWithItsRows) {
  const TempDir temp;
  const TensorDict rows =
      Dict({3}, {{{"next", "t"}, Iota({3}, DType::kInt64, 1)}});
  ASSERT_OK(SaveTorchRlStorage(rows, 4, temp / "s"));
  ASSERT_OK(SaveTorchRlStorage(rows, 5, temp / "s",
                               {.if_exists = IfExists::kReplace}));
  EXPECT_EQ(IntsAt(OpenDirectory(temp / "s"), {"next", "t"}),
            std::vector<int64_t>({1, 2, 3, 0, 0}));
  EXPECT_EQ(IntsAt(OpenTorchRlStorage(temp / "s", {.subtree = "next"}), "t"),
            Range(1, 4));
  EXPECT_ERROR(kInvalidArgument, "from 1 to 2 rows",
               SaveTorchRlStorage(rows, 2, temp / "small"));
}

TEST(TorchRlTest, BufferOfTwoDimensionsOpensWithItsRowsAlone) {
  const TempDir temp;
  const TensorDict rows = Dict({15, 4}, {{"t", Iota({15, 4})}});
  ASSERT_OK(SaveTorchRlBuffer(rows, 20, temp / "b", {}, 2));
  for (const bool oldest_first : {false, true}) {
    const TensorDict opened =
        Must(OpenTorchRlStorage(temp / "b", {.oldest_first = oldest_first}));
    EXPECT_EQ(opened.batch_size(), Shape({15, 4}));
    EXPECT_EQ(IntsAt(opened, "t"), Range(0, 60));
  }
  EXPECT_FALSE(SaveTorchRlBuffer(rows, 20, temp / "c", {}, 3).ok());
}

TEST(TorchRlTest, LengthIsNeverGuessed) {
  const TempDir temp;
  ASSERT_OK(SaveDirectory(Dict({4, 2}, {{"t", Iota({4, 2})}}), temp / "s"));
  EXPECT_FALSE(IsTorchRlStorage(temp / "s"));
  const auto open = [&](std::string_view metadata,
                        std::optional<int> ndim = std::nullopt) {
    WriteBytes(temp / "s/storage_metadata.json", metadata);
    return OpenTorchRlStorage(temp / "s", {}, ndim);
  };
  EXPECT_EQ(IntsAt(open(R"({"len": 3})"), "t"), Range(0, 6));
  EXPECT_EQ(IntsAt(open(R"({"len": 6})"), "t"), Range(0, 6));
  EXPECT_ERROR(kFailedPrecondition, "ndim", open(R"({"len": 2})"));
  EXPECT_EQ(IntsAt(open(R"({"len": 2})", 2), "t"), Range(0, 2));
  EXPECT_ERROR(kDataLoss, "does not fit", open(R"({"len": 10})"));
  EXPECT_ERROR(kDataLoss, "len", open("{}"));
  EXPECT_ERROR(kUnimplemented, "pytree",
               open(R"({"len": 1, "is_pytree": true})"));
}

}  // namespace

}  // namespace tdict
