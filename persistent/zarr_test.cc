// python/tests/zarr_test.py has the stores of zarr-python and TensorStore.

#include "tdict/persistent/zarr.h"

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/conformance.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/samples.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using namespace std::string_literals;

const SaveOptions kQuick = {.if_exists = IfExists::kReplace, .sync = false};
constexpr Abilities kAbilities = {
    .bfloat16 = false, .nested = false, .lazy_stacks = false};

absl::StatusOr<TensorDict> SavedAndOpened(const TensorDict& dict,
                                          const fs::path& path) {
  TDICT_RETURN_IF_ERROR(SaveZarr(dict, path, kQuick));
  return OpenZarr(path);
}

INSTANTIATE_TEST_SUITE_P(Zarr, Conformance,
                         ::testing::Values(DictKind{.name = "Zarr",
                                                    .make = SavedAndOpened,
                                                    .structure_is_fixed = true,
                                                    .read_only = true}),
                         ::testing::PrintToStringParamName());

class ZarrTest : public ::testing::Test {
 protected:
  // Makes a group of version 2, with the int16 array "x" of 5 elements in
  // chunks of 2, after `changes` to its metadata.
  absl::StatusOr<TensorDict> OpenArray(
      std::initializer_list<std::pair<std::string_view, std::string_view>>
          changes) {
    fs::create_directories(path_ / "x");
    WriteBytes(path_ / ".zgroup", R"({"zarr_format": 2})");
    WriteBytes(
        path_ / "x/.zarray",
        absl::StrReplaceAll(
            R"({"zarr_format": 2, "shape": [5], "chunks": [2], "dtype": "<i2", "order": "C", "fill_value": -3, "compressor": null})",
            changes));
    return OpenZarr(path_);
  }

  std::vector<Key> Differing() const {
    return Must(VerifyZarr(path_)).differing;
  }

  TempDir temp_;
  fs::path path_ = temp_ / "data.zarr";
};

TEST_F(ZarrTest, RandomDictsComeBackWhole) {
  const uint64_t seed = TestSeed();
  for (uint64_t i = 0; i < 40; ++i) {
    const TensorDict dict = RandomDict(seed + i, kAbilities);
    const absl::StatusOr<TensorDict> found = SavedAndOpened(dict, path_);
    if (absl::StrContains(found.status().message(), "name of a folder"))
      continue;
    ASSERT_TRUE(Must(Identical(Must(found), dict))) << dict;
    EXPECT_EQ(Must(VerifyZarr(path_)).integrity(), Integrity::kOk);
  }
}

TEST_F(ZarrTest, VersionOneStillOpensWithItsAttributesAndBoundaries) {
  const TensorDict found = Must(OpenZarr("tests/fixtures/annotated/data.zarr"));
  EXPECT_TRUE(Must(Identical(found, AnnotatedDict())));
  for (const Key& key : Must(found.Keys({.nested = true})))
    EXPECT_EQ(Must(found.GetAttributes(key)),
              Must(AnnotatedDict().GetAttributes(key)));
  EXPECT_EQ(Must(found.GetAttributes()), Must(AnnotatedDict().GetAttributes()));
  EXPECT_EQ(Must(found.GetEpisodeStarts()),
            Must(AnnotatedDict().GetEpisodeStarts()));
  EXPECT_EQ(Must(VerifyZarr("tests/fixtures/annotated/data.zarr")).integrity(),
            Integrity::kOk);
}

TEST_F(ZarrTest, ManyShardsAndRowsLargerThanAChunkComeBack) {
  // Expanded, so that only the save has all the bytes.
  const Tensor tall =
      Must(Must(Iota({4200}).Unsqueeze(1)).Expand({4200, 2048}));
  const TensorDict dict = Dict(
      {}, {{"tall", tall}, {"wide", Iota({2, 2, 1'100'001}, DType::kInt32)}});
  EXPECT_TRUE(Must(Identical(Must(SavedAndOpened(dict, path_)), dict)));
  EXPECT_TRUE(exists(path_ / "tall/c/1/0"));
  EXPECT_TRUE(exists(path_ / "wide/c/1/1/0"));
}

TEST_F(ZarrTest, MissingChunkIsTheFillValueAndAShortOneAnError) {
  const TensorDict dict = Must(OpenArray({{"<i2", ">i2"}}));
  WriteBytes(path_ / "x/1", "\1\0\0\2"s);
  EXPECT_THAT(IntsAt(dict, "x"), ElementsAre(-3, -3, 256, 2, -3));
  EXPECT_THAT(IntsAt(dict.Gather({4, 3, 0, 1}), "x"),
              ElementsAre(-3, 2, -3, -3));
  EXPECT_EQ(Must(VerifyZarr(path_)).integrity(), Integrity::kUnchecked);
  WriteBytes(path_ / "x/2", "\1");
  EXPECT_ERROR(kDataLoss, "data.zarr/x", dict.Gather({4}));
  EXPECT_THAT(Differing(), ElementsAre(Key("x")));
}

TEST_F(ZarrTest, UnknownCodecOrTypeIsOpaqueAndDamageAnError) {
  const auto description = [&](std::string_view from, std::string_view to) {
    return Must(Must(OpenArray({{from, to}})).Get("x"))
        .As<Opaque>()
        ->description;
  };
  EXPECT_EQ(description("null", R"({"id": "jpegxl"})"),
            "Zarr array with the codec \"jpegxl\"");
  EXPECT_EQ(description("<i2", "|O"), "Zarr array with the type \"|O\"");
  EXPECT_ERROR(kDataLoss, "chunks of [0]", OpenArray({{"[2]", "[0]"}}));
  EXPECT_ERROR(kDataLoss, "fill value", OpenArray({{"-3", "70000"}}));
  EXPECT_ERROR(kDataLoss, ".zarray", OpenArray({{"}", ""}}));
  EXPECT_ERROR(kDataLoss, "not a Zarr store", OpenZarr(temp_.path()));
  WriteBytes(temp_.path() / "zarr.json",
             R"({"zarr_format": 3, "node_type": "Group"})");
  EXPECT_ERROR(kDataLoss, "node_type is \"Group\"", OpenZarr(temp_.path()));
}

TEST_F(ZarrTest, LinkToAnAncestorIsOpaque) {
  Must(OpenArray({}));
  fs::create_directory_symlink(".", path_ / "loop");
  EXPECT_EQ(Must(Must(OpenZarr(path_)).Describe("loop")).kind,
            EntryKind::kOpaque);
}

TEST_F(ZarrTest, VerifyNoticesEachKindOfDamageToOurSave) {
  const auto after = [&](auto damage) {
    Must(SaveZarr(
        Dict({9000}, {{"zeros", Must(Tensor::Zeros(DType::kInt8, {9000}))},
                      {"x", Iota({9000})}}),
        path_, kQuick));
    damage();
    return Differing();
  };
  const auto replace = [&](const char* file, std::string_view from,
                           std::string_view to) {
    return [=, this] {
      WriteBytes(path_ / file,
                 absl::StrReplaceAll(ReadBytes(path_ / file), {{from, to}}));
    };
  };
  EXPECT_THAT(after([&] { fs::remove(path_ / "zeros/c/0"); }),
              ElementsAre(Key("zeros")));
  EXPECT_THAT(after([&] { fs::remove_all(path_ / "x"); }),
              ElementsAre(Key("x")));
  EXPECT_THAT(after([&] { resize_file(path_ / "x/c/0", 999); }),
              ElementsAre(Key("x")));
  EXPECT_THAT(after(replace("x/c/0", "\xb5\x2f\xfd", "\xb5\x2f\xfe")),
              ElementsAre(Key("x")));
  EXPECT_THAT(after(replace("x/zarr.json", "int64", "uint64")),
              ElementsAre(Key("x")));
  EXPECT_THAT(after(replace("zarr.json", "[9000]", "[]")), ElementsAre(Key()));
  replace("zarr.json", R"({"version":1,)", R"({"version":2,)")();
  EXPECT_ERROR(kUnimplemented, "version 2", OpenZarr(path_));
}

TEST_F(ZarrTest, ReplacedStoreIsAnErrorAndNeverTheFillValue) {
  const TensorDict old =
      Must(SavedAndOpened(Dict({3}, {{"x", Iota({3})}}), path_));
  ASSERT_OK(SaveZarr(Must(Must(OpenZarr(path_)).Index({Slice(1, kEnd)})), path_,
                     kQuick));
  EXPECT_EQ(IntsAt(OpenZarr(path_), "x"), Range(1, 3));
  EXPECT_ERROR(kFailedPrecondition, "was replaced", old.Get("x"));
}

TEST_F(ZarrTest, SaveReplacesNothingButAStore) {
  const TensorDict dict = Dict({3}, {{"x", Iota({3})}});
  for (const char* name : {"notes.txt", "7", "x/notes.txt"}) {
    ASSERT_OK(SaveZarr(dict, path_, kQuick));
    WriteBytes(path_ / name, "mine");
    EXPECT_ERROR(kFailedPrecondition, name, SaveZarr(dict, path_, kQuick));
    fs::remove(path_ / name);
  }
  EXPECT_ERROR(kFailedPrecondition, "not a Zarr store",
               SaveZarr(dict, temp_.path(), kQuick));
  for (const char* key : {"", "..", "a/b", "zarr.json"})
    EXPECT_ERROR(kInvalidArgument, "name of a folder",
                 SaveZarr(Dict({}, {{key, Iota({1})}}), path_, kQuick));
  EXPECT_ERROR(
      kInvalidArgument, "no bfloat16",
      SaveZarr(Dict({}, {{"x", Iota({1}, DType::kBFloat16)}}), path_, kQuick));
}

}  // namespace

}  // namespace tdict
