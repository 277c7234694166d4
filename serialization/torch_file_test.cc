// The pickles here are written by hand. python/tests/torch_file_test.py has
// those of real PyTorch.

#include "tdict/serialization/torch_file.h"

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/samples.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using namespace std::string_literals;

std::string Text(std::string_view text) {
  return absl::StrCat("U", std::string(1, static_cast<char>(text.size())),
                      text);
}

std::string Integer(int32_t number) {
  return "J" + std::string(reinterpret_cast<const char*>(&number), 4);
}

// A 1-D view of the storage "0", which has the int64 elements 0 to 3.
std::string View(int32_t offset, int32_t size, int32_t stride,
                 int32_t elements = 4) {
  return absl::StrCat("ctorch._utils\n_rebuild_tensor_v2\n((", Text("storage"),
                      "ctorch\nLongStorage\n", Text("0"), Text("cuda:1"),
                      Integer(elements), "tQ", Integer(offset), Integer(size),
                      "\x85", Integer(stride), "\x85\x89NtR");
}

class TorchFileTest : public ::testing::Test {
 protected:
  // Opens a file of the older form, whose object is `pickle`.
  absl::StatusOr<Entry> OpenPickle(const std::string& pickle,
                                   const OpenOptions& options = {}) {
    std::string file = absl::StrCat(
        "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.",
        Integer(1001), ".}", Text("little_endian"), "\x88s.", pickle, ".]");
    const bool has_storage = absl::StrContains(pickle, "storage");
    file += has_storage ? Text("0") + "a." : ".";
    for (const int64_t word : {4, 0, 1, 2, 3})
      file.append(reinterpret_cast<const char*>(&word), has_storage ? 8 : 0);
    std::filesystem::remove(path_);
    WriteBytes(path_, file);
    return OpenTorchFile(path_, options);
  }

  static TensorDict AsDict(const absl::StatusOr<Entry>& entry) {
    return *Must(entry).As<TensorDict>();
  }

  TempDir temp_;
  std::filesystem::path path_ = temp_ / "model.pt";
};

TEST_F(TorchFileTest, RandomDictsComeBackWhole) {
  const uint64_t seed = TestSeed();
  for (uint64_t i = 0; i < 40; ++i) {
    const TensorDict dict = RandomDict(seed + i, {.nested = false});
    ASSERT_OK(SaveTorchFile(dict, path_,
                            {.if_exists = IfExists::kReplace, .sync = false}));
    ASSERT_TRUE(Must(Identical(AsDict(OpenTorchFile(path_)), dict))) << dict;
    EXPECT_EQ(Must(VerifyTorchFile(path_)).integrity(), Integrity::kOk);
  }
}

TEST_F(TorchFileTest, VersionOneStillOpensWithItsAttributesAndBoundaries) {
  EXPECT_TRUE(
      Must(Identical(AsDict(OpenTorchFile("tests/fixtures/torch/data.pt")),
                     SampleDict({.nested = false}))));
  const TensorDict found =
      AsDict(OpenTorchFile("tests/fixtures/annotated/data.pt"));
  EXPECT_EQ(Must(found.GetAttributes()), Must(AnnotatedDict().GetAttributes()));
  EXPECT_EQ(Must(found.GetEpisodeStarts()),
            Must(AnnotatedDict().GetEpisodeStarts()));
}

TEST_F(TorchFileTest, TensorsAreMappedInPlaceAndWritesStayPrivate) {
  ASSERT_OK(SaveTorchFile(Iota({5}), path_));
  const Tensor mapped =
      *Must(OpenTorchFile(path_, {.access = Access::kCopyOnWrite}))
           .As<Tensor>();
  EXPECT_EQ(mapped.storage().size(), file_size(path_));
  ASSERT_OK(mapped.Write(Iota({5}, DType::kInt64, 9)));
  EXPECT_EQ(Ints(*Must(OpenTorchFile(path_)).As<Tensor>()), Range(0, 5));
  EXPECT_ERROR(kInvalidArgument, "read-write",
               OpenTorchFile(path_, {.access = Access::kReadWrite}));
}

TEST_F(TorchFileTest, ViewsOfOneStorageAliasWhereverItLies) {
  for (std::string pad; pad.size() < 8; pad += 'x') {
    const TensorDict dict =
        AsDict(OpenPickle("(" + View(0, 4, 1) + View(1, 2, 2) + Text(pad) + "t",
                          {.access = Access::kCopyOnWrite}));
    ASSERT_OK(dict.Write("1", 7));
    EXPECT_THAT(IntsAt(dict, "0"), ElementsAre(0, 7, 2, 7));
  }
}

TEST_F(TorchFileTest, ViewThatLeavesItsStorageIsRefused) {
  for (const std::string& view :
       {View(0, 5, 1), View(3, 2, 1), View(0, 3, 2), View(0, 2, -1),
        View(-1, 1, 1), View(0, -1, 1), View(0, 1, 1, 5)})
    EXPECT_ERROR(kDataLoss, "\"w\"", OpenPickle("}" + Text("w") + view + "s"));
}

TEST_F(TorchFileTest, UnknownCallIsOpaqueAndTheRestStillReads) {
  const TensorDict dict =
      AsDict(OpenPickle("}(" + Text("x") + "cos\nmkdir\n" + Text("made") +
                        "\x85R" + Integer(-7) + View(0, 2, 1) + "u"));
  EXPECT_EQ(Must(dict.Get("x")).As<Opaque>()->description, "os.mkdir");
  EXPECT_EQ(IntsAt(dict, "-7"), Range(0, 2));
}

TEST_F(TorchFileTest, CyclesDepthAndRepetitionEndQuickly) {
  EXPECT_EQ(
      Must(AsDict(OpenPickle("]q\1h\1a")).Get("0")).As<Opaque>()->description,
      "circular reference");
  EXPECT_ERROR(kResourceExhausted, "nests deeper",
               OpenPickle("N" + std::string(100'000, '\x85')));
  EXPECT_ERROR(kDataLoss, "deeper than the limit of 128",
               OpenPickle(View(0, 1, 1) + std::string(200, '\x85')));
  // Each level holds the one below it twice.
  for (std::string pickle : {"N"s, View(0, 1, 1)}) {
    for (int level = 0; level < 60; ++level) pickle += "q\1h\1\x86";
    EXPECT_ERROR(kResourceExhausted, "repeats its objects", OpenPickle(pickle));
  }
}

TEST_F(TorchFileTest, DamagedPickleSaysWhereAndWhy) {
  EXPECT_ERROR(kDataLoss, "at byte 1 of the pickle: 0x3f is not",
               OpenPickle("N?"));
  EXPECT_ERROR(kDataLoss, "lacks its operands", OpenPickle("NR"));
  EXPECT_ERROR(kDataLoss, "lacks its mark", OpenPickle("Nt"));
  EXPECT_ERROR(kDataLoss, "has not made", OpenPickle("h\5"));
  EXPECT_ERROR(kDataLoss, "cut short", OpenPickle("X\xff\xff\xff\x7f"));
  EXPECT_ERROR(kDataLoss, "\"1\" repeats",
               OpenPickle("}(" + Text("1") + "N" + Integer(1) + "Nu"));
  ASSERT_OK(OpenPickle(View(0, 4, 1)));
  resize_file(path_, file_size(path_) - 1);
  EXPECT_ERROR(kDataLoss, "cut short", OpenTorchFile(path_));
}

TEST_F(TorchFileTest, VerifyNamesTheDamagedLeaf) {
  ASSERT_OK(SaveTorchFile(
      Dict({}, {{"a", Iota({9})}, {{"b", "c"}, Iota({9}, DType::kUInt8, 'A')}}),
      path_));
  std::string bytes = ReadBytes(path_);
  bytes[bytes.find("ABCD")] = 'x';
  WriteBytes(path_, bytes);
  EXPECT_THAT(Must(VerifyTorchFile(path_)).differing,
              ElementsAre(Key({"b", "c"})));
  Must(OpenPickle("(" + View(0, 4, 1) + "t"));
  EXPECT_THAT(Must(VerifyTorchFile(path_)).unchecked, ElementsAre(Key("0")));
}

TEST_F(TorchFileTest, WhatItCannotHoldIsRefusedByKey) {
  EXPECT_ERROR(kInvalidArgument, "\"x\" cannot be saved",
               SaveTorchFile(Dict({}, {{"x", Opaque{"pickle"}}}), path_));
  EXPECT_ERROR(
      kInvalidArgument, "255 bytes",
      SaveTorchFile(
          Dict({}, {{"x", Value(Value::BigInteger{std::string(700, '9')})}}),
          path_));
  EXPECT_THAT(temp_.List(), IsEmpty());
}

}  // namespace

}  // namespace tdict
