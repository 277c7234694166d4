#include "tdict/io/io.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/formats.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

TensorDict OpenDict(const fs::path& path, const OpenOptions& options = {}) {
  return *Must(Open(path, options)).As<TensorDict>();
}

// A tensor whose bytes can be found in a file.
Tensor Marked() {
  return Must(Must(Tensor::FromValues<char>(std::string_view("MARKMARK")))
                  .ViewAs(DType::kUInt8));
}

class FormatTest : public ::testing::TestWithParam<FormatCase> {
 protected:
  bool is_directory() const { return GetParam().name == "memmap"; }
  TensorDict Sample() const { return SampleDict(GetParam().abilities); }

  // Replaces text in whichever file of the save has it.
  void Damage(std::string_view from, std::string_view to) const {
    for (const fs::directory_entry& file :
         fs::recursive_directory_iterator(temp_.path())) {
      if (!file.is_regular_file()) continue;
      std::string bytes = ReadBytes(file);
      if (const size_t at = bytes.find(from); at != std::string::npos)
        return WriteBytes(file, bytes.replace(at, from.size(), to));
    }
    FAIL() << "no file has " << from;
  }

  TempDir temp_;
  fs::path path_ = temp_ / GetParam().file;
};

INSTANTIATE_TEST_SUITE_P(Formats, FormatTest, ::testing::ValuesIn(kFormatCases),
                         ::testing::PrintToStringParamName());

TEST_P(FormatTest, KeepsValuesOrderNamesAndLayouts) {
  const TensorDict saved = Sample();
  ASSERT_OK(Save(saved, path_));
  EXPECT_EQ(FormatName(Must(DetectFormat(path_))), GetParam().name);
  for (const Loading loading : {Loading::kMap, Loading::kRead}) {
    const TensorDict opened = OpenDict(path_, {.loading = loading});
    EXPECT_TRUE(Must(Identical(opened, saved))) << opened.ToString();
    EXPECT_EQ(opened.ToString(), saved.ToString());
    EXPECT_EQ(Must(opened.GetTensor("reward")).storage().is_shared(),
              loading == Loading::kMap);
    if (!GetParam().abilities.nested) continue;
    EXPECT_EQ(Must(opened.GetNested("strided")).ragged_axis(), std::nullopt);
    EXPECT_EQ(Must(opened.GetNested("jagged")).ragged_axis(), 0);
    EXPECT_EQ(Must(opened.GetNested("sideways")).ragged_axis(), 1);
  }
}

TEST_P(FormatTest, ReadsTheFixtureOfVersionOne) {
  const fs::path fixture = fs::path("tests/fixtures/v1") / GetParam().file;
  EXPECT_TRUE(Must(Identical(OpenDict(fixture), Sample())));
  EXPECT_EQ(Must(Verify(fixture)).integrity(), Integrity::kOk);
}

TEST(IoTest, ReadsTheFixtureWhoseAdditionsHaveAJsonOfTheirOwn) {
  const fs::path fixture = "tests/fixtures/consolidated/data.mmap";
  EXPECT_TRUE(Must(Identical(OpenDict(fixture), SampleDict())));
  EXPECT_EQ(KeysOf(OpenDict(fixture)), KeysOf(SampleDict()));
  EXPECT_EQ(Must(Verify(fixture)).integrity(), Integrity::kOk);
}

TEST_P(FormatTest, RandomDictsComeBackIdentical) {
  const uint64_t first = TestSeed();
  const bool zip = !GetParam().writable;
  for (uint64_t seed = first; seed < first + 30; ++seed) {
    const TensorDict dict = RandomDict(seed, GetParam().abilities);
    ASSERT_OK(Save(dict, path_,
                   {.if_exists = IfExists::kReplace,
                    .sync = false,
                    .compression = zip && seed % 2 == 0 ? Compression::kDeflate
                                                        : Compression::kNone}));
    EXPECT_TRUE(Must(Identical(OpenDict(path_), dict))) << "seed " << seed;
    EXPECT_EQ(Must(Verify(path_)).integrity(), Integrity::kOk)
        << "seed " << seed;
  }
}

TEST_P(FormatTest, StreamsALargeTransposedLeafAndReportsProgress) {
  const TensorDict dict =
      Dict({}, {{"big", Must(Iota({3, 500'001}).Transpose(0, 1))},
                {"wide", Iota({2, 600'000})}});
  std::vector<int64_t> left;
  ASSERT_OK(Save(dict, path_,
                 {.sync = false, .progress = [&](int64_t done, int64_t total) {
                    left.push_back(total - done);
                    return absl::OkStatus();
                  }}));
  EXPECT_GT(left.size(), 3U);
  EXPECT_TRUE(std::is_sorted(left.rbegin(), left.rend()));
  EXPECT_EQ(left.back(), 0);
  EXPECT_TRUE(Must(Identical(OpenDict(path_), dict)));
  EXPECT_EQ(Must(Verify(path_)).integrity(), Integrity::kOk);
}

TEST_P(FormatTest, OpensOneSubtree) {
  ASSERT_OK(Save(Sample(), path_));
  EXPECT_THAT(IntsAt(OpenDict(path_, {.subtree = "next"}), "obs"),
              ElementsAre(10, 11, 12, 13, 14, 15));
  EXPECT_ERROR(kNotFound, "nope", Open(path_, {.subtree = "nope"}));
}

TEST_P(FormatTest, WritesGoWhereTheAccessSays) {
  ASSERT_OK(Save(Sample(), path_));
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               Fill(OpenDict(path_), "reward", 7));
  EXPECT_ERROR(kFailedPrecondition, "came from a file",
               OpenDict(path_).Write("config", Value(1)));
  const TensorDict own = OpenDict(path_, {.access = Access::kCopyOnWrite});
  EXPECT_OK(Fill(own, "reward", 7));
  EXPECT_THAT(IntsAt(own, "reward"), ElementsAre(7, 7, 7));
  EXPECT_THAT(IntsAt(OpenDict(path_), "reward"), ElementsAre(0, 1, 2));
  EXPECT_EQ(Must(Verify(path_)).integrity(), Integrity::kOk);
  if (!GetParam().writable) {
    EXPECT_ERROR(kInvalidArgument, "read-write",
                 Open(path_, {.access = Access::kReadWrite}));
    return;
  }
  EXPECT_OK(Fill(OpenDict(path_, {.access = Access::kReadWrite}), "reward", 8));
  EXPECT_THAT(IntsAt(OpenDict(path_), "reward"), ElementsAre(8, 8, 8));
  EXPECT_EQ(Must(Verify(path_)).integrity(), Integrity::kUnchecked);
  EXPECT_OK(Seal(path_));
  EXPECT_EQ(Must(Verify(path_)).integrity(), Integrity::kOk);
}

TEST_P(FormatTest, VerifyNamesTheLeafWithOneChangedByte) {
  ASSERT_OK(
      Save(Dict({}, {{"fine", Iota({4})}, {{"in", "ner"}, Marked()}}), path_));
  Damage("MARKMARK", "MARKMARC");
  const Verification result = Must(Verify(path_));
  EXPECT_THAT(result.differing, ElementsAre(Key{"in", "ner"}));
  EXPECT_THAT(result.unchecked, IsEmpty());
}

TEST_P(FormatTest, VerifyNoticesAChangedNonTensorValue) {
  ASSERT_OK(Save(Dict({}, {{"x", Iota({4})}, {"note", Value("MARK")}}), path_));
  Damage("MARK", "MARC");
  EXPECT_EQ(Must(Verify(path_)).integrity(), Integrity::kDiffers);
}

TEST_P(FormatTest, RefusesByNameWhatItCannotHoldAndWritesNothing) {
  EXPECT_ERROR(
      kInvalidArgument, "(\"a\", \"link\")",
      Save(Dict({}, {{{"a", "link"}, Opaque{"external link"}}}), path_));
  EXPECT_ERROR(kInvalidArgument, "UTF-8",
               Save(Dict({}, {{"caf\xe9", Iota({1})}}), path_));
  EXPECT_ERROR(kInvalidArgument, "qint8",
               Save(Dict({}, {{"q", Iota({1}, DType::kQInt8)}}), path_));
  EXPECT_THAT(temp_.List(), IsEmpty());
}

TEST_P(FormatTest, TruncationAtEveryLengthIsAnErrorThatChangesNothing) {
  ASSERT_OK(
      Save(Dict({2}, {{"x", Iota({2}, DType::kInt16, 1)}, {"s", Value("t")}}),
           path_));
  for (const fs::path& file :
       is_directory() ? std::vector{path_ / "meta.json", path_ / "x.memmap",
                                    path_ / "s/meta.json"}
                      : std::vector{path_}) {
    const std::string whole = ReadBytes(file);
    for (size_t length = 0; length < whole.size(); ++length) {
      WriteBytes(file, whole.substr(0, length));
      EXPECT_ERROR(kDataLoss, file.filename().native(), Open(path_)) << length;
      EXPECT_EQ(ReadBytes(file), whole.substr(0, length));
    }
    WriteBytes(file, whole);
  }
}

TEST_P(FormatTest, OpensUnderAnyName) {
  const fs::path odd = temp_ / "my données.NPY";
  ASSERT_OK(Save(Sample(), temp_ / absl::AsciiStrToUpper(GetParam().file)));
  fs::rename(temp_ / absl::AsciiStrToUpper(GetParam().file), odd);
  EXPECT_TRUE(
      Must(Identical(OpenDict(is_directory() ? odd / "" : odd), Sample())));
}

TEST_P(FormatTest, ReadsWhereTheFileSystemRefusesToMap) {
  ASSERT_OK(Save(Sample(), path_));
  internal::SetFaultHook([](std::string_view operation) {
    return operation == "map" ? ENODEV : 0;
  });
  EXPECT_TRUE(Must(Identical(OpenDict(path_), Sample())));
  EXPECT_FALSE(Open(path_, {.access = Access::kReadWrite}).ok());
  internal::SetFaultHook([](std::string_view operation) {
    return operation == "map" ? ENOMEM : 0;
  });
  EXPECT_ERROR(kResourceExhausted, "vm.max_map_count", Open(path_));
  internal::SetFaultHook(nullptr);
}

TEST_P(FormatTest, NestingAtTheLimitComesBack) {
  const TensorDict dict = Dict(
      {}, {{Key(std::vector<std::string>(kMaxDepth + 1, "d")), Iota({2})}});
  ASSERT_OK(Save(dict, path_, {.sync = false}));
  EXPECT_TRUE(Must(Identical(OpenDict(path_), dict)));
}

TEST(IoTest, ValuesAndAttributesAtTheNestingLimitComeBackFromEveryFormat) {
  const TempDir temp;
  Value value = 1;
  for (int level = 0; level < kMaxDepth; ++level) value = Value::List{value};
  const Key deepest(std::vector<std::string>(kMaxDepth, "d"));
  TensorDict dict =
      Dict({2}, {{deepest.Child("tensor"), Iota({2})},
                 {deepest.Child("value"), NonTensor(value)},
                 {deepest.Child("values"),
                  Must(NonTensor::PerElement({value, Value("other")}, {2}))}});
  ASSERT_OK(dict.SetAttribute(deepest.Child("tensor"), "unit", "m"));
  for (const char* name : {"directory", "x.mmap", "x.tdz", "x.safetensors",
                           "x.npz", "x.h5", "x.pt", "x.zarr"}) {
    SCOPED_TRACE(name);
    ASSERT_OK(Save(dict, temp / name, {.sync = false}));
    const TensorDict opened = OpenDict(temp / name);
    EXPECT_TRUE(Must(Identical(opened, dict)));
    EXPECT_EQ(opened.GetAttributes(deepest.Child("tensor")),
              dict.GetAttributes(deepest.Child("tensor")));
    EXPECT_ERROR(kInvalidArgument, "deeper",
                 Save(Dict({}, {{"x", NonTensor(Value::List{value, 2})}}),
                      temp / "deeper" / name));
  }
}

TEST(IoTest, AnHdf5FileTakesNoDictThatWouldNestPastTheLimit) {
  const TempDir temp;
  ASSERT_OK(Save(Dict({}, {{{"a", "x"}, Iota({2})}}), temp / "x.h5"));
  TensorDict file = OpenDict(temp / "x.h5", {.access = Access::kReadWrite});
  const auto levels = [](int count) {
    return Dict({}, {{Key(std::vector<std::string>(count, "d")), Iota({2})}});
  };
  EXPECT_OK(file.Set("fits", levels(kMaxDepth)));
  EXPECT_ERROR(kInvalidArgument, "deeper",
               file.Set("more", levels(kMaxDepth + 1)));
  EXPECT_ERROR(kInvalidArgument, "deeper",
               file.Set({"a", "more"}, levels(kMaxDepth)));
  EXPECT_OK(file.Keys({.nested = true}));
}

TEST(IoTest, ALeafThatHoldsAnotherFileDoesNotConfuseDetection) {
  const TempDir temp;
  for (const FormatCase& inner : absl::MakeConstSpan(kFormatCases).subspan(1)) {
    ASSERT_OK(Save(SampleDict(inner.abilities), temp / inner.file));
    const Tensor bytes =
        Must(Tensor::FromValues<char>(ReadBytes(temp / inner.file)));
    for (const FormatCase& outer : kFormatCases) {
      ASSERT_OK(Save(Dict({}, {{"file", bytes}}), temp / "outer" / outer.file,
                     {.if_exists = IfExists::kReplace, .sync = false}));
      EXPECT_EQ(KeysOf(OpenDict(temp / "outer" / outer.file)), "file")
          << inner << " in " << outer;
    }
  }
}

TEST(IoTest, SavesAndOpensABareTensorAndHdf5) {
  const TempDir temp;
  ASSERT_OK(Save(Iota({2, 2}), temp / "x.npy"));
  EXPECT_THAT(Ints(*Must(Open(temp / "x.npy")).As<Tensor>()),
              ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(Ints(*Must(Open("tests/fixtures/v1/data.npy")).As<Tensor>()),
              ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_ERROR(kInvalidArgument, "holds a dict",
               Save(Iota({2}), temp / "x.npz"));
  EXPECT_ERROR(kInvalidArgument, "names no format",
               Save(TensorDict(), temp / "x.csv"));

  const TensorDict dict = Dict({700'000}, {{{"a", "b"}, Iota({700'000, 2})}});
  ASSERT_OK(Save(dict, temp / "x.h5"));
  ASSERT_OK(Save(OpenDict(temp / "x.h5"), temp / "converted"));
  EXPECT_TRUE(Must(Identical(OpenDict(temp / "converted"), dict)));
  EXPECT_EQ(Must(Verify(temp / "x.h5")).integrity(), Integrity::kOk);
}

TEST(IoTest, SaysWhatAFileIsWhenItIsNotData) {
  const TempDir temp;
  WriteBytes(
      temp / "lfs.safetensors",
      "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n");
  EXPECT_ERROR(kDataLoss, "Git LFS", Open(temp / "lfs.safetensors"));
  WriteBytes(temp / "old.pt",
             "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.");
  EXPECT_ERROR(kInvalidArgument, "torch.save", Open(temp / "old.pt"));
  EXPECT_ERROR(kNotFound, "absent", Open(temp / "absent"));
  EXPECT_ERROR(kDataLoss, "no meta.json", Open(temp.path()));
}

}  // namespace

}  // namespace tdict
