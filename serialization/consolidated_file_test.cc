#include "tdict/serialization/consolidated_file.h"

#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/serialization/consolidated.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;

class ConsolidatedFileTest : public ::testing::Test {
 protected:
  static std::string Trailer(std::string_view leaves,
                             std::string_view rest = "") {
    const std::string json = absl::StrCat(
        R"({"cls":"TensorDict","non_tensors":{},"leaves":{)", leaves,
        R"(},"cls_metadata":{"batch_size":[]})", rest, "}");
    const auto length = std::bit_cast<std::array<char, 8>>(std::ssize(json));
    return json + std::string(length.begin(), length.end());
  }

  absl::StatusOr<TensorDict> OpenWith(std::string_view data,
                                      std::string_view leaves,
                                      std::string_view rest = "",
                                      const OpenOptions& options = {}) const {
    WriteBytes(path_, absl::StrCat(data, Trailer(leaves, rest)));
    return OpenConsolidated(path_, options);
  }

  TempDir temp_;
  std::filesystem::path path_ = temp_ / "data.mmap";
};

TEST_F(ConsolidatedFileTest, ChecksEveryRecordAgainstTheData) {
  EXPECT_THAT(
      IntsAt(OpenWith("\1\2padding", R"("x":["torch.int8",[2],0,8,6])"), "x"),
      ElementsAre(1, 2));
  EXPECT_ERROR(kDataLoss, "has 8 bytes of data",
               OpenWith("12345678", R"("x":["torch.int8",[9],0,9,0])"));
  EXPECT_ERROR(kDataLoss, "needs 8",
               OpenWith("12345678", R"("x":["torch.int64",[1],0,4,0])"));
  EXPECT_ERROR(
      kDataLoss, "overlap",
      OpenWith("12345678",
               R"("x":["torch.int8",[4],0,4,0],"y":["torch.int8",[4],3,7,0])"));
  EXPECT_EQ(Must(Must(OpenWith("12345678", R"("x":["torch.int7",[1],0,1,0])"))
                     .Describe("x"))
                .kind,
            EntryKind::kOpaque);
  EXPECT_ERROR(
      kDataLoss, "offset 9",
      OpenWith(
          "ab\1\11",
          R"("<NJT_VALUES>k":["torch.int8",[2],0,2,0],"<NJT_OFFSETS>k":["torch.int8",[2],2,4,0])"));
  EXPECT_ERROR(kDataLoss, "lacks its offsets",
               OpenWith("ab", R"("<NJT_VALUES>k":["torch.int8",[2],0,2,0])"));
}

TEST_F(ConsolidatedFileTest, AnUnalignedLeafIsCopiedUnlessWritesMustReachIt) {
  constexpr std::string_view kLeaf = R"("x":["torch.int16",[1],1,3,0])";
  EXPECT_THAT(IntsAt(OpenWith("-\1\1", kLeaf), "x"), ElementsAre(257));
  EXPECT_ERROR(kFailedPrecondition, "not aligned",
               OpenWith("-\1\1", kLeaf, "", {.access = Access::kReadWrite}));
  EXPECT_EQ(Must(VerifyConsolidated(path_)).integrity(), Integrity::kUnchecked);
  ASSERT_OK(OpenWith("\1\1", R"("x":["torch.int16",[1],0,2,0])"));
  EXPECT_ERROR(kFailedPrecondition, "save it again", SealConsolidated(path_));
}

TEST_F(ConsolidatedFileTest, ASmallFileCannotDemandEndlessValues) {
  EXPECT_ERROR(
      kResourceExhausted, "limit",
      OpenWith(
          "", "",
          R"(,"s":{"cls":"NonTensorStack","leaves":{},"non_tensors":{"0":["v",[1000000000000]]},"cls_metadata":{"stack_dim":0}})"));
}

TEST_F(ConsolidatedFileTest, ReadsALeafBeyondFourGibibytes) {
  std::ofstream file(path_);
  file.put(7).seekp(int64_t{1} << 32);
  file
      << "\10\11"
      << Trailer(
             R"("x":["torch.int8",[4294967297],0,4294967297,0],"y":["torch.int8",[],4294967297,4294967298,0])")
      << std::flush;
  const TensorDict dict = Must(OpenConsolidated(path_));
  EXPECT_THAT(Ints(Must(Must(dict.GetTensor("x")).Gather({0, -1}))),
              ElementsAre(7, 8));
  EXPECT_THAT(IntsAt(dict, "y"), ElementsAre(9));
}

TEST_F(ConsolidatedFileTest, RefusesWhatPythonWouldLoseOrMisread) {
  for (const Key& key :
       {Key{"size", "x"}, Key{"leaves", "x"}, Key("<NJT_VALUES>x")}) {
    EXPECT_ERROR(kInvalidArgument, key.names()[0],
                 SaveConsolidated(Dict({}, {{key, Iota({1})}}), path_));
  }
  EXPECT_ERROR(
      kInvalidArgument, "\"n\" cannot be saved",
      SaveConsolidated(Dict({}, {{"n", Must(NestedTensor::FromComponents(
                                           {Iota({1, 2}), Iota({2, 1})}))}}),
                       path_));
  EXPECT_OK(SaveConsolidated(Dict({}, {{"size", Iota({1})}, {"cls", Value(1)}}),
                             path_));
}

TEST_F(ConsolidatedFileTest, OurAdditionsDoNotApplyToWhatPythonWritesOverThem) {
  TensorDict dict = Dict({}, {{"x", Iota({2}, DType::kInt8)}});
  ASSERT_OK(dict.SetAttribute({}, "unit", "m"));
  ASSERT_OK(SaveConsolidated(dict, path_));
  std::string bytes = ReadBytes(path_);
  bytes.resize(bytes.rfind("{\t"));
  const TensorDict other =
      Must(OpenWith(bytes, R"("y":["torch.int8",[2],0,2,0])"));
  EXPECT_EQ(KeysOf(other), "y");
  EXPECT_TRUE(Must(other.GetAttributes()).empty());
}

TEST_F(ConsolidatedFileTest, AKeyAddedAfterConsolidatingIsSaved) {
  TensorDict dict = Must(Consolidate(Dict({}, {{"x", Iota({2})}})));
  ASSERT_OK(dict.Set("y", Iota({3})));
  dict.Lock();
  ASSERT_OK(SaveConsolidated(dict, path_));
  EXPECT_TRUE(Must(Identical(Must(OpenConsolidated(path_)), dict)));
  EXPECT_TRUE(Must(OpenConsolidated(path_)).is_locked());
}

}  // namespace

}  // namespace tdict
