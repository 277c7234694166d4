#include "tdict/serialization/directory.h"

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/samples.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

class DirectoryTest : public ::testing::Test {
 protected:
  void WriteMeta(std::string_view entries) const {
    fs::create_directories(path_);
    WriteBytes(
        path_ / "meta.json",
        absl::StrCat(
            "{", entries,
            R"(,"shape":[2],"device":"cpu","_type":"<class 'tensordict._td.TensorDict'>"})"));
  }

  static std::string Leaf(std::string_view key,
                          std::string_view shape = "[2]") {
    return absl::StrCat("\"", key, R"(":{"dtype":"torch.uint8","shape":)",
                        shape, "}");
  }

  TempDir temp_;
  fs::path path_ = temp_ / "data";
};

TEST_F(DirectoryTest, LeavesAreRawFilesAndHoldNoDescriptor) {
  ASSERT_OK(SaveDirectory(
      Dict({2}, {{{"next", "obs"}, Iota({2}, DType::kInt16, 'A')}}), path_));
  EXPECT_EQ(ReadBytes(path_ / "next/obs.memmap"), std::string("A\0B\0", 4));
  const int before = CountDescriptors();
  const TensorDict opened = Must(OpenDirectory(path_));
  EXPECT_EQ(CountDescriptors(), before);
}

TEST_F(DirectoryTest, ReadsLikeACleanOneAfterPeopleHaveHandledIt) {
  WriteMeta(Leaf("x"));
  WriteBytes(path_ / "meta.json",
             "\xef\xbb\xbf" +
                 absl::StrReplaceAll(ReadBytes(path_ / "meta.json"),
                                     {{",", " ,\r\n\t"}}) +
                 "\r\n");
  WriteBytes(temp_ / "blob", "\1\2 and an old tail");
  fs::create_symlink("../blob", path_ / "x.memmap");
  WriteBytes(path_ / ".DS_Store", "litter");
  fs::create_directory(path_ / "__MACOSX");
  fs::permissions(path_, fs::perms::owner_read | fs::perms::owner_exec);
  EXPECT_EQ(RunInChild([&] {
              ObeyFileModes();
              EXPECT_THAT(IntsAt(OpenDirectory(path_ / ""), "x"),
                          ElementsAre(1, 2));
            }),
            0);
  fs::permissions(path_, fs::perms::owner_all);
  EXPECT_OK(
      SaveDirectory(TensorDict(), path_, {.if_exists = IfExists::kReplace}));
  EXPECT_TRUE(fs::exists(temp_ / "blob"));
}

TEST_F(DirectoryTest, NamesTheLeafThatIsShortMissingOrAPointer) {
  WriteMeta(Leaf("obs"));
  EXPECT_ERROR(kDataLoss, "obs.memmap is missing",
               OpenDirectory(path_, {.access = Access::kReadWrite}));
  WriteBytes(path_ / "obs.memmap", "1");
  EXPECT_ERROR(kDataLoss, "obs.memmap has 1 bytes, but uint8[2] needs 2",
               OpenDirectory(path_, {.access = Access::kReadWrite}));
  EXPECT_EQ(ReadBytes(path_ / "obs.memmap"), "1");
  WriteBytes(path_ / "obs.memmap",
             "version https://git-lfs.github.com/spec/v1\noid sha256:" +
                 std::string(64, '0') + "\nsize 2\n");
  EXPECT_ERROR(kDataLoss, "Git LFS", OpenDirectory(path_));
}

TEST_F(DirectoryTest, TrustsNothingInTheMetadata) {
  WriteBytes(temp_ / "secret.memmap", "12");
  WriteMeta(Leaf("../secret"));
  EXPECT_ERROR(kDataLoss, "outside the directory", OpenDirectory(path_));
  WriteBytes(path_ / "x.memmap", "123");
  WriteMeta(Leaf("x", "[3]"));
  EXPECT_ERROR(kDataLoss, "batch size [2]", OpenDirectory(path_));
  WriteMeta(Leaf("x", "[2,4611686018427387904]"));
  EXPECT_ERROR(kDataLoss, "too many elements", OpenDirectory(path_));
  WriteMeta(Leaf("x") + "," + Leaf("x"));
  EXPECT_ERROR(kDataLoss, "repeats", OpenDirectory(path_));
  WriteMeta(R"("__tdict__":{"version":2})");
  EXPECT_ERROR(kUnimplemented, "version 2", OpenDirectory(path_));
  WriteMeta("\"deep\":" + std::string(100'000, '[') +
            std::string(100'000, ']'));
  EXPECT_ERROR(kDataLoss, "limit", OpenDirectory(path_));
  fs::create_directory_symlink(".", path_ / "loop");
  WriteMeta(R"("loop":{})");
  EXPECT_ERROR(kDataLoss, "no type", OpenDirectory(path_));
  WriteMeta(R"("loop":{"type":"TensorDict"})");
  EXPECT_ERROR(kDataLoss, "limit", OpenDirectory(path_));
  fs::resize_file(path_ / "meta.json", int64_t{1} << 30);
  EXPECT_ERROR(kResourceExhausted, "limit", OpenDirectory(path_));
}

TEST_F(DirectoryTest, TellsLookAlikeKeysApartInEitherSpelling) {
  WriteMeta(Leaf("a b") + "," + Leaf("a%20b"));
  WriteBytes(path_ / "a b.memmap", "\1\1");
  WriteBytes(path_ / "a%20b.memmap", "\2\2");
  EXPECT_THAT(IntsAt(OpenDirectory(path_), "a b"), ElementsAre(1, 1));
  fs::rename(path_ / "a b.memmap", path_ / "a%2520b.memmap");
  EXPECT_THAT(IntsAt(OpenDirectory(path_), "a b"), ElementsAre(2, 2));
}

TEST_F(DirectoryTest, KeysWithSlashesGetBothSpellings) {
  const TensorDict dict = Dict({}, {{"a/b", Iota({1})},
                                    {{"c:d", "e"}, Iota({2})},
                                    {{"f/g", "h"}, Iota({3})}});
  for (int i = 0; i < 2; ++i)
    ASSERT_OK(SaveDirectory(dict, path_, {.if_exists = IfExists::kReplace}));
  EXPECT_TRUE(fs::equivalent(path_ / "a/b.memmap", path_ / "a%2Fb.memmap"));
  EXPECT_TRUE(Must(Identical(Must(OpenDirectory(path_)), dict)));
}

TEST_F(DirectoryTest, RefusesKeysThatWouldBeLostOrEscape) {
  for (const Key& key :
       {Key("shape"), Key("_type"), Key("../x"), Key("/x"), Key{"..", "x"},
        Key{"", "x"}, Key{"meta.json", "x"}, Key(std::string(300, 'k'))}) {
    EXPECT_ERROR(kInvalidArgument, "cannot be saved",
                 SaveDirectory(Dict({}, {{key, Iota({1})}}), path_))
        << key.ToString();
  }
  EXPECT_ERROR(
      kInvalidArgument, "clash",
      SaveDirectory(Dict({}, {{"a b", Iota({1})}, {"a%20b", Iota({1})}}),
                    path_));
  EXPECT_ERROR(
      kInvalidArgument, "clash",
      SaveDirectory(
          Dict({}, {{"a", Must(NestedTensor::FromComponents({Iota({1})}))},
                    {"a.shape", Iota({1})}}),
          path_));
  EXPECT_TRUE(temp_.List().empty());
}

TEST_F(DirectoryTest, NeverReplacesADirectoryWithOtherFiles) {
  ASSERT_OK(SaveDirectory(SampleDict(), path_));
  WriteBytes(path_ / "next/notes.txt", "mine");
  EXPECT_ERROR(
      kFailedPrecondition, "notes.txt",
      SaveDirectory(TensorDict(), path_, {.if_exists = IfExists::kReplace}));
  EXPECT_ERROR(kFailedPrecondition, "will not replace",
               SaveDirectory(TensorDict(), temp_.path(),
                             {.if_exists = IfExists::kReplace}));
  EXPECT_EQ(ReadBytes(path_ / "next/notes.txt"), "mine");
}

TEST_F(DirectoryTest, NoticesAMissingLastMemberOfAStack) {
  ASSERT_OK(
      SaveDirectory(Must(LazyStack({TensorDict(), TensorDict()})), path_));
  fs::remove_all(path_ / "1");
  EXPECT_ERROR(kDataLoss, "1 is missing", OpenDirectory(path_));
}

TEST_F(DirectoryTest, APickleIsKeptButNeverDecoded) {
  ASSERT_OK(SaveDirectory(
      Dict({}, {{"p", Opaque{"pickle", Iota({3}, DType::kUInt8, 'a')}}}),
      path_));
  EXPECT_EQ(ReadBytes(path_ / "p/other.pickle"), "abc");
  EXPECT_EQ(Must(Must(OpenDirectory(path_)).Describe("p")).kind,
            EntryKind::kOpaque);
}

TEST_F(DirectoryTest, PreallocatesZerosEvenWhereDataWasBefore) {
  ASSERT_OK(
      SaveDirectory(Dict({2}, {{"x", Iota({2}, DType::kInt64, 5)}}), path_));
  EXPECT_ERROR(kAlreadyExists, "exists",
               CreateDirectory(path_, {2}, {{"x", DType::kInt64}}));
  EXPECT_THAT(IntsAt(CreateDirectory(path_, {2}, {{"x", DType::kInt64}},
                                     {.if_exists = IfExists::kReplace}),
                     "x"),
              ElementsAre(0, 0));

  const TensorDict row = Dict(
      {}, {{{"a", "b"}, Iota({2}, DType::kInt8, 1)}, {"task", Value("reach")}});
  const TensorDict rows = Must(CreateDirectory(temp_ / "rows", {3}, row));
  EXPECT_OK(rows.WriteAt({1}, row));
  EXPECT_OK(rows.Flush());
  EXPECT_EQ(ReadBytes(temp_ / "rows/a/b.memmap"),
            std::string("\0\0\1\2\0\0", 6));
}

TEST_F(DirectoryTest, ALeafBeyondFourGibibytesIsRightAtBothEnds) {
  constexpr int64_t kSize = (int64_t{1} << 32) + 5;
  const TensorDict dict = Must(CreateDirectory(
      path_, {kSize}, {{"x", DType::kUInt8}}, {.sparse = true}));
  EXPECT_OK(
      dict.Scatter({0, -1}, Dict({2}, {{"x", Iota({2}, DType::kUInt8, 7)}})));
  EXPECT_EQ(fs::file_size(path_ / "x.memmap"), kSize);
  EXPECT_THAT(IntsAt(Must(OpenDirectory(path_)).Gather({0, 4, kSize - 1}), "x"),
              ElementsAre(7, 0, 8));
}

TEST_F(DirectoryTest, MemmapFromCopiesMappedDataOnlyOnRequest) {
  const TensorDict mapped =
      Must(MemmapFrom(Dict({2}, {{"x", Iota({2})}}), path_));
  EXPECT_ERROR(kFailedPrecondition, "copy_existing",
               MemmapFrom(mapped, temp_ / "copy"));
  EXPECT_THAT(
      IntsAt(MemmapFrom(mapped, temp_ / "copy", {.copy_existing = true}), "x"),
      ElementsAre(0, 1));
}

TEST_F(DirectoryTest, AnAddedLeafAppearsOnRefresh) {
  ASSERT_OK(SaveDirectory(Dict({2}, {{{"a", "x y"}, Iota({2})}}), path_));
  TensorDict dict = Must(OpenDirectory(path_));
  const TensorDict child = Must(dict.GetDict("a"));
  EXPECT_OK(
      AddToDirectory(path_, {"a", "new one"}, Iota({2}, DType::kInt8, 3)));
  EXPECT_OK(AddToDirectory(path_, {"b", "c"}, Value("text")));
  EXPECT_ERROR(kAlreadyExists, "taken", AddToDirectory(path_, "a", Iota({2})));
  EXPECT_ERROR(kInvalidArgument, "clash",
               AddToDirectory(path_, {"a", "x%20y"}, Iota({2})));
  EXPECT_ERROR(kInvalidArgument, "batch size",
               AddToDirectory(path_, "long", Iota({3})));
  EXPECT_OK(RefreshDirectory(dict, path_));
  EXPECT_EQ(KeysOf(dict), "a a/x y a/new one b b/c");
  EXPECT_THAT(IntsAt(child, "new one"), ElementsAre(3, 4));
  EXPECT_EQ(Must(VerifyDirectory(path_)).integrity(), Integrity::kOk);
}

TEST_F(DirectoryTest, ASubtreeOpensAloneAndOnlyItsChecksumsGoStale) {
  ASSERT_OK(SaveDirectory(Dict({}, {{"x", Iota({2})}, {{"a", "y"}, Iota({2})}}),
                          path_));
  EXPECT_OK(
      OpenDirectory(path_, {.access = Access::kReadWrite, .subtree = "a"}));
  EXPECT_THAT(Must(VerifyDirectory(path_)).unchecked,
              ElementsAre(Key{"a", "y"}));
  fs::remove(path_ / "x.memmap");
  EXPECT_EQ(KeysOf(OpenDirectory(path_, {.subtree = "a"})), "y");
}

}  // namespace

}  // namespace tdict
