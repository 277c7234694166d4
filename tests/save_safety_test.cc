// Whatever happens to a save, its path holds the old data or the new.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/io/io.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/formats.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using ::testing::AnyOf;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

const SaveOptions kReplace = {.if_exists = IfExists::kReplace};

// Every element is `number`, so a mixture of versions shows.
TensorDict Version(int64_t number, int64_t rows = 300) {
  const Tensor leaf = Must(Tensor::Full(DType::kInt64, {rows}, number));
  return Dict(
      {rows},
      {{"a", leaf}, {{"b", "c"}, leaf}, {"d", leaf}, {"tag", Value(number)}});
}

int64_t VersionAt(const fs::path& path) {
  const TensorDict dict = *Must(Open(path)).As<TensorDict>();
  const int64_t number = *Must(dict.GetValue("tag")).As<int64_t>();
  EXPECT_TRUE(Must(Identical(dict, Version(number, dict.batch_size()[0]))));
  return number;
}

std::atomic<int> countdown = 0;
std::atomic<bool> plain_renames_only = false;

// What a network file system says.
int Unsupported(std::string_view operation) {
  if (plain_renames_only && operation == "renameat2") return EINVAL;
  return plain_renames_only && operation == "reserve" ? EOPNOTSUPP : 0;
}

class SaveSafetyTest : public ::testing::TestWithParam<FormatCase> {
 protected:
  ~SaveSafetyTest() override {
    internal::SetFaultHook(nullptr);
    plain_renames_only = false;
  }

  static bool IsZarr() { return GetParam().name == "zarr"; }

  TempDir temp_;
  fs::path path_ = temp_ / GetParam().file;
};

INSTANTIATE_TEST_SUITE_P(Formats, SaveSafetyTest,
                         ::testing::ValuesIn(kFormatCases),
                         ::testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(ReadOnlyFormats, SaveSafetyTest,
                         ::testing::Values(FormatCase{"torch", "data.pt"},
                                           FormatCase{"zarr", "data.zarr"}),
                         ::testing::PrintToStringParamName());

TEST_P(SaveSafetyTest, OverwritesOnlyOnRequest) {
  ASSERT_OK(Save(Version(1), path_));
  EXPECT_ERROR(kAlreadyExists, "kReplace", Save(Version(2), path_));
  EXPECT_EQ(VersionAt(path_), 1);
  EXPECT_OK(Save(Version(2, 5), path_, kReplace));
  EXPECT_EQ(VersionAt(path_), 2);
}

TEST_P(SaveSafetyTest, SavesOverTheFilesThatItIsMappedFrom) {
  if (IsZarr()) GTEST_SKIP() << "a store that was replaced cannot be read";
  ASSERT_OK(Save(Dict({4}, {{"x", Iota({4})}}), path_));
  const TensorDict old = *Must(Open(path_)).As<TensorDict>();
  ASSERT_OK(Save(Must(old.Index({Slice(kEnd, kBegin, -1)})), path_, kReplace));
  EXPECT_THAT(IntsAt(old, "x"), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(IntsAt(*Must(Open(path_)).As<TensorDict>(), "x"),
              ElementsAre(3, 2, 1, 0));
}

TEST_P(SaveSafetyTest, ACancelledSaveLeavesTheOldData) {
  ASSERT_OK(Save(Version(1), path_));
  EXPECT_ERROR(
      kCancelled, "enough",
      Save(Version(2), path_,
           {.if_exists = IfExists::kReplace, .progress = [](int64_t, int64_t) {
              return absl::CancelledError("enough");
            }}));
  EXPECT_EQ(VersionAt(path_), 1);
  EXPECT_THAT(temp_.List(), ElementsAre(GetParam().file));
}

TEST_P(SaveSafetyTest, AFailureAtAnyFileOperationLeavesOneVersionAndNoLitter) {
  for (const bool limited : {false, true}) {
    plain_renames_only = limited;
    int failures = 0;
    for (int step = 1; step == 1 || countdown <= 0; ++step) {
      ASSERT_OK(Save(Version(1), path_,
                     {.if_exists = IfExists::kReplace, .sync = false}));
      countdown = step;
      internal::SetFaultHook([](std::string_view operation) {
        return --countdown == 0 ? EIO : Unsupported(operation);
      });
      const absl::Status status = Save(Version(2), path_, kReplace);
      internal::SetFaultHook(nullptr);
      failures += int{!status.ok()};
      EXPECT_THAT(VersionAt(path_), AnyOf(2, status.ok() ? 2 : 1))
          << "step " << step;
      // Only clearing away the old version may fail without failing the save.
      if (status.ok()) continue;
      EXPECT_THAT(temp_.List(), ElementsAre(GetParam().file)) << status;
    }
    EXPECT_GT(failures, 8);
  }
}

TEST_P(SaveSafetyTest,
       DeathAtAnyFileOperationLeavesOneVersionAndALaterSaveTidiesUp) {
  for (const bool limited : {false, true}) {
    plain_renames_only = limited;
    for (int step = 1, exit_code = 9; exit_code == 9; ++step) {
      ASSERT_OK(Save(Version(1), path_,
                     {.if_exists = IfExists::kReplace, .sync = false}));
      ASSERT_THAT(temp_.List(), ElementsAre(GetParam().file));
      exit_code = RunInChild([&] {
        countdown = step;
        internal::SetFaultHook([](std::string_view operation) {
          if (--countdown == 0) _exit(9);
          return Unsupported(operation);
        });
        EXPECT_OK(Save(Version(2), path_,
                       {.if_exists = IfExists::kReplace, .sync = false}));
      });
      ASSERT_THAT(exit_code, AnyOf(0, 9));
      EXPECT_THAT(VersionAt(path_), AnyOf(2, exit_code == 0 ? 2 : 1))
          << "step " << step;
    }
  }
}

// 40 for each format.
TEST_P(SaveSafetyTest,
       SavesKilledAtRandomMomentsAndReadersMeanwhileSeeWholeVersions) {
  if (IsZarr()) GTEST_SKIP() << "a store that was replaced cannot be read";
  std::mt19937_64 random(TestSeed());
  ASSERT_OK(Save(Version(0), path_));
  for (int kill = 0; kill < 40; ++kill) {
    const int64_t before = VersionAt(path_);
    Child saver([&] {
      for (int64_t number = before + 1;; ++number)
        Must(Save(Version(number), path_,
                  {.if_exists = IfExists::kReplace, .sync = false}));
    });
    while (VersionAt(path_) == before) sched_yield();
    usleep(random() % 3000);
    EXPECT_EQ(saver.Kill(), -SIGKILL);
    EXPECT_GT(VersionAt(path_), before);
    EXPECT_EQ(Must(Verify(path_)).integrity(), Integrity::kOk);
  }
}

TEST_P(SaveSafetyTest, TwoSavesToOnePathTakeTurns) {
  const auto keep_saving = [&](int64_t number) {
    for (int i = 0; i < 20; ++i)
      EXPECT_OK(Save(Version(number), path_,
                     {.if_exists = IfExists::kReplace, .sync = false}));
  };
  Child other([&] { keep_saving(1); });
  keep_saving(2);
  EXPECT_EQ(other.Wait(), 0);
  EXPECT_THAT(VersionAt(path_), AnyOf(1, 2));
  EXPECT_THAT(temp_.List(), ElementsAre(GetParam().file));
}

TEST_P(SaveSafetyTest, AFullDiskIsAnErrorThatLeavesNothingBehind) {
  WithTmpfs(temp_.path(), "1m", [&] {
    // It must not compress.
    const Tensor noise = Iota({1 << 19});
    std::ranges::generate(Must(noise.AsSpan<int64_t>()),
                          std::mt19937_64(TestSeed()));
    const TensorDict big = Dict({}, {{"x", noise}});
    EXPECT_ERROR(kResourceExhausted, absl::StrCat(" ", path_.native()),
                 Save(big, path_));
    EXPECT_ERROR(kResourceExhausted, " bytes ", Save(big, path_));
    EXPECT_THAT(temp_.List(), IsEmpty());
    ASSERT_OK(Save(Version(1), path_));
    EXPECT_FALSE(Save(big, path_, kReplace).ok());
    EXPECT_EQ(VersionAt(path_), 1);
  });
}

TEST(SaveTest, ADirectoryIsReplacedWhereASandboxForbidsRenameat2) {
  const TempDir temp;
  ASSERT_OK(Save(Version(1), temp / "data"));
  internal::SetFaultHook([](std::string_view operation) {
    return operation == "renameat2" ? EPERM : 0;
  });
  EXPECT_OK(Save(Version(2), temp / "data", kReplace));
  internal::SetFaultHook(nullptr);
  EXPECT_EQ(VersionAt(temp / "data"), 2);
  EXPECT_THAT(temp.List(), ElementsAre("data"));
}

TEST(SaveTest, ALargeLeafIsDeflatedThroughAFileEvenWithoutUnnamedFiles) {
  const TempDir temp;
  const Tensor large = Must(Tensor::Zeros(DType::kUInt8, {65 << 20}));
  int mappings = 0;
  internal::SetFaultHook([](std::string_view operation) {
    return operation == "open" ? EOPNOTSUPP : 0;
  });
  EXPECT_OK(Save(Dict({}, {{"x", large}}), temp / "data.tdz",
                 {.sync = false,
                  .compression = Compression::kDeflate,
                  .progress = [&](int64_t, int64_t) {
                    mappings += CountMappings(temp.path().native());
                    return absl::OkStatus();
                  }}));
  internal::SetFaultHook(nullptr);
  EXPECT_GT(mappings, 0);
  EXPECT_THAT(temp.List(), ElementsAre("data.tdz"));
  EXPECT_EQ(Must(Verify(temp / "data.tdz")).integrity(), Integrity::kOk);
}

TEST(SaveSafety, AZipSaveCanBeCancelledAfterItHasReadTheLastByte) {
  const TempDir temp;
  const Tensor noise = Must(Tensor::Zeros(DType::kUInt64, {5 << 20}));
  std::ranges::generate(Must(noise.AsSpan<uint64_t>()),
                        std::mt19937_64(TestSeed()));
  for (const Compression compression :
       {Compression::kNone, Compression::kDeflate}) {
    int at_the_end = 0;
    const auto cancel_late = [&](int64_t done, int64_t total) {
      return done == total && ++at_the_end > 1 ? absl::CancelledError()
                                               : absl::OkStatus();
    };
    EXPECT_EQ(Save(Dict({}, {{"x", noise}}), temp / "data.npz",
                   {.compression = compression, .progress = cancel_late}),
              absl::CancelledError());
    EXPECT_THAT(temp.List(), IsEmpty());
  }
}

}  // namespace

}  // namespace tdict
