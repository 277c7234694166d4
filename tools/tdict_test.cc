// Runs the command and the quickstart as a user does.
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "gtest/gtest.h"
#include "tdict/io/io.h"
#include "tdict/parallel/loader.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/samples.h"

namespace tdict {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class ProgramTest : public ::testing::Test {
 protected:
  int Shell(const std::string& command) {
    // NOLINTBEGIN(bugprone-command-processor): users run it from a shell too.
    const int status = std::system(
        absl::StrCat("BUILD_WORKING_DIRECTORY=", temp_.path().native(),
                     " TMPDIR=", temp_.path().native(), " ", command, " >",
                     (streams_ / "out").native(), " 2>",
                     (streams_ / "err").native())
            .c_str());
    // NOLINTEND(bugprone-command-processor)
    out_ = ReadBytes(streams_ / "out");
    err_ = ReadBytes(streams_ / "err");
    return WEXITSTATUS(status);
  }

  int Tdict(std::string_view words) {
    return Shell(absl::StrCat("tools/tdict ", words));
  }

  std::string Output(std::string_view words) {
    EXPECT_EQ(Tdict(words), 0) << words << ": " << err_;
    return out_;
  }

  void Put(const char* name, const Entry& data) {
    Must(Save(data, temp_ / name, {.sync = false}));
  }
  TensorDict Take(const char* name) {
    return *Must(Open(temp_ / name)).As<TensorDict>();
  }

  TempDir temp_;
  TempDir streams_;
  std::string out_;
  std::string err_;
};

Tensor Floats(const std::vector<float>& values) {
  return Must(Tensor::FromValues<float>(values));
}

TEST_F(ProgramTest, InspectPrintsATableOrAManifest) {
  // 0xcbf43926 is the published check value of CRC-32.
  const Tensor digits =
      Must(Tensor::FromValues<char>(std::string_view("123456789")));
  Put("d", Dict({9}, {{{"a", "x"}, Must(digits.ViewAs(DType::kUInt8))},
                      {"note", Value("hi")}}));
  EXPECT_EQ(Output("inspect --checksum d"),
            "memmap  dict[9]          9 B\n"
            "  a     dict[9]          9 B\n"
            "    x   uint8[9]         9 B  crc32 cbf43926\n"
            "  note  value                 \"hi\"\n");
  EXPECT_EQ(
      Output("inspect d --json --checksum"),
      R"({"format":"memmap","root":{"kind":"dict","batch_size":[9],"entries":{"a":{"kind":"dict","batch_size":[9],"entries":)"
      R"({"x":{"kind":"tensor","dtype":"uint8","shape":[9],"crc32":3421780262}}},"note":{"kind":"non_tensor","value":"hi"}}}})"
      "\n");
  EXPECT_EQ(Output("inspect --depth=1 d"),
            "memmap  dict[9]         9 B\n"
            "  a     dict[9]         9 B\n"
            "  note  value                \"hi\"\n");
  EXPECT_EQ(Output("inspect d a/x"), "a/x  uint8[9]         9 B\n");
  EXPECT_EQ(Output("inspect d a --json --depth 0"),
            R"({"format":"memmap","root":{"kind":"dict","batch_size":[9]}})"
            "\n");
  EXPECT_EQ(Tdict("inspect d a/y"), 1);
  EXPECT_THAT(err_, HasSubstr("a has x"));
}

TEST_F(ProgramTest, InspectFoldsDictsThatAreAlikeEvenBelowTheListedDepth) {
  TensorDict demos = Dict({});
  for (int i = 1; i <= 5; ++i) {
    const Key leaf{"obs", i == 5 ? "other" : "x"};
    Must(demos.Set(absl::StrCat("demo_", i), Dict({i}, {{leaf, Iota({i})}})));
  }
  Put("d", demos);
  EXPECT_EQ(Output("inspect d"),
            "memmap                        dict[]         120 B\n"
            "  demo_1 to demo_4 (4 alike)  dict[*]         80 B\n"
            "    obs                       dict[*]         80 B\n"
            "      x                       int64[*]        80 B\n"
            "  demo_5                      dict[5]         40 B\n"
            "    obs                       dict[5]         40 B\n"
            "      other                   int64[5]        40 B\n");
  EXPECT_EQ(Output("inspect --depth=1 d"),
            "memmap                        dict[]        120 B\n"
            "  demo_1 to demo_4 (4 alike)  dict[*]        80 B\n"
            "  demo_5                      dict[5]        40 B\n");
  EXPECT_THAT(Output("inspect --depth=1 --all d"),
              AllOf(HasSubstr("demo_2"), Not(HasSubstr("alike"))));
}

TEST_F(ProgramTest, ShowTakesNumPysIndicesInEveryFormat) {
  for (const char* name :
       {"d", "d.mmap", "d.tdz", "d.h5", "d.safetensors", "d.npz"}) {
    Put(name,
        Dict({3}, {{{"a", "x"}, Iota({3, 4})}, {"long", Iota({3, 100'000})}}));
    EXPECT_EQ(Output(absl::StrCat("show ", name, " a/x '[-2:, ::-2]'")),
              "a/x  int64[2, 2]\n[[7, 5],\n [11, 9]]\n");
    EXPECT_EQ(Output(absl::StrCat("show ", name, " a -1")),
              "a/x  int64[4]\n[8, 9, 10, 11]\n");
    EXPECT_EQ(Output(absl::StrCat("show ", name, " long 1,...")),
              "long  int64[100000]\n[100000, 100001, 100002, ..., 199997, "
              "199998, 199999]\n");
  }
  Put("x.npy", Iota({2, 2}));
  EXPECT_EQ(Output("show x.npy 1,0"), "/  int64[]  2\n");
  EXPECT_EQ(Tdict("show d a/x 3"), 1);
  EXPECT_EQ(Tdict("show d a/x 1:x"), 2);
}

TEST_F(ProgramTest, ShowReachesNestedLeavesValuesAndMembersOfStacks) {
  Put("d",
      Dict({2},
           {{"frames",
             Must(NestedTensor::FromComponents({Iota({1}), Iota({3})}, 0))},
            {"tag", Must(NonTensor::PerElement({"a", "b"}))},
            {"stack",
             Must(LazyStack({Dict({}), Dict({}, {{"a/b", Iota({2})}})}))}}));
  EXPECT_EQ(Output("show d frames"),
            "frames  int64[2, *]\n0: [0]\n1: [0, 1, 2]\n");
  EXPECT_EQ(Output("show d frames 1,1:"), "frames  int64[2]\n[1, 2]\n");
  EXPECT_EQ(Output("show d tag 1"), "tag  \"b\"\n");
  EXPECT_EQ(Output("show d 'stack/1/a\\/b'"),
            "stack/1/a\\/b  int64[2]\n[0, 1]\n");
}

TEST_F(ProgramTest, StatisticsCountNansAndKeepLargeIntegers) {
  Put("d",
      Dict({}, {{"x", Floats({0.1F, std::nanf(""), -2.1F})},
                {"none", Floats({})},
                {"big", Iota({2}, DType::kInt64, (int64_t{1} << 60) + 1)}}));
  EXPECT_THAT(
      Output("show --stats d"),
      AllOf(HasSubstr(
                "x  float32[3]  min -2.1  max 0.1  mean -0.99999995  nan 1\n"),
            HasSubstr("min -  max -"),
            HasSubstr("min 1152921504606846977  max 1152921504606846978")));
}

TEST_F(ProgramTest, ConvertGoesFromEveryFormatToEveryOther) {
  const TensorDict dict = SampleDict({.bfloat16 = false,
                                      .complex128 = false,
                                      .nested = false,
                                      .lazy_stacks = false});
  const std::vector<std::string> extensions = {"",    ".mmap",        ".tdz",
                                               ".h5", ".safetensors", ".npz"};
  for (const std::string& from : extensions) {
    Put(("from" + from).c_str(), dict);
    for (const std::string& to : extensions) {
      Output(absl::StrCat("convert --overwrite from", from, " to", to));
      EXPECT_TRUE(Must(Identical(Take(("to" + to).c_str()), dict)))
          << from << " to " << to;
      EXPECT_EQ(Output(absl::StrCat("diff from", from, " to", to)), "");
    }
  }
  EXPECT_EQ(Tdict("convert from to.h5"), 1);
  EXPECT_THAT(err_, HasSubstr("--overwrite"));
  Output("convert from --format hdf5 --compress packed.bin");
  EXPECT_EQ(Must(DetectFormat(temp_ / "packed.bin")), Format::kHdf5);
  EXPECT_EQ(Tdict("convert from packed.dat"), 2);
}

TEST_F(ProgramTest, ConvertCompressesOnlyHdf5WithZstd) {
  Put("from",
      Dict({9999}, {{"x", Must(Tensor::Zeros(DType::kInt64, {9999}))}}));
  Output("convert from --zstd to.h5");
  EXPECT_THAT(ReadBytes(temp_ / "to.h5"), HasSubstr("zstd"));
  EXPECT_LT(std::filesystem::file_size(temp_ / "to.h5"), 9999);
  EXPECT_EQ(Tdict("diff from to.h5"), 0);
  EXPECT_EQ(Tdict("convert from --zstd to.tdz"), 2);
  EXPECT_THAT(err_, HasSubstr("only .h5"));
}

TEST_F(ProgramTest, ConvertChoosesKeysRowsAndDtypes) {
  Put("d.h5", Dict({}, {{{"a", "x"}, Iota({6, 2}, DType::kFloat64)},
                        {{"a", "n"}, Iota({6})},
                        {"m", Iota({6})},
                        {"scale", Iota({})}}));
  EXPECT_EQ(Tdict("convert d.h5 out --rows 1::2"), 1);
  EXPECT_THAT(err_, HasSubstr("scale has no rows"));
  Output(
      "convert d.h5 out --rows 1::2 --exclude scale --cast float16 --cast "
      "a/n=uint8");
  EXPECT_EQ(IntsAt(Take("out"), {"a", "x"}),
            std::vector<int64_t>({2, 3, 6, 7, 10, 11}));
  EXPECT_THAT(Output("inspect out"),
              AllOf(HasSubstr("float16[3, 2]"), HasSubstr("uint8[3]"),
                    HasSubstr("int64[3]")));

  Output("convert d.h5 x.npy --key a/x");
  Output("convert x.npy x.mmap --rows :1");
  EXPECT_EQ(IntsAt(Take("x.mmap"), "data"), Range(0, 2));
  EXPECT_EQ(Output("diff x.npy d.h5 a/x"), "");
  EXPECT_EQ(Tdict("diff x.mmap x.npy"), 1);
  EXPECT_EQ(out_, "/: float64[1, 2] against float64[6, 2]\n");
  EXPECT_EQ(Tdict("convert d.h5 y.npy"), 1);
  EXPECT_EQ(Tdict("convert d.h5 y --exclude sacle"), 1);
}

TEST_F(ProgramTest, ConvertListsAllThatDoesNotFitAndSkipsItOnlyOnRequest) {
  Put("d",
      Dict({2},
           {{"half", Iota({2}, DType::kBFloat16)},
            {"fine", Iota({2})},
            {{"a", "ragged"},
             Must(NestedTensor::FromComponents({Iota({1}), Iota({3})}, 0))}}));
  EXPECT_EQ(Tdict("convert d out.npz"), 1);
  EXPECT_THAT(err_, AllOf(HasSubstr("half"), HasSubstr("ragged"),
                          Not(HasSubstr("fine"))));
  EXPECT_EQ(temp_.List(), std::vector<std::string>({"d"}));
  Output("convert d out.npz --skip-unsupported");
  EXPECT_THAT(err_, HasSubstr("skipped: \"half\""));
  EXPECT_EQ(KeysOf(Take("out.npz")), "fine a");

  Put("s", Must(LazyStack({Dict({}, {{"x", Iota({})}, {"odd", Iota({1})}}),
                           Dict({}, {{"x", Iota({})},
                                     {"odd", Iota({})},
                                     {"rare", Iota({})}})})));
  Output("convert s out.h5 --skip-unsupported --cast x=int8");
  EXPECT_THAT(err_, AllOf(HasSubstr("rare"), HasSubstr("odd")));
  EXPECT_EQ(KeysOf(Take("out.h5")), "x");
}

TEST_F(ProgramTest, ConvertWarnsOfAttributesThatItLeavesBehind) {
  Put("d.h5", Dict({2}, {{"x", Iota({2})}}));
  Output("convert d.h5 d.safetensors");
  EXPECT_EQ(err_, "");
  Output("convert d.safetensors quiet");
  EXPECT_EQ(err_, "");
  ASSERT_OK(SetH5Attribute(
      Must(OpenH5(temp_ / "d.h5", {.access = Access::kReadWrite})), "x", "unit",
      "m"));
  Output("convert d.h5 kept");
  EXPECT_EQ(err_, "");
  EXPECT_EQ(Must(Take("kept").GetAttributes("x")),
            Value::Object({{"unit", "m"}}));
  Output("convert d.h5 warned.npy");
  EXPECT_THAT(err_, HasSubstr("no room for the attribute \"unit\" of x"));
}

TEST_F(ProgramTest, ConvertJoinsSourcesAndRecordsWhereEachBegins) {
  Put("a.h5", Dict({2}, {{"t", Iota({2})}, {"task", Value("push")}}));
  Put("b.npz",
      Dict({}, {{"t", Iota({3}, DType::kInt64, 2)}, {"task", Value("pull")}}));
  Output("convert a.h5 b.npz a.h5 all.mmap");
  const TensorDict all = Take("all.mmap");
  EXPECT_EQ(IntsAt(all, "t"), std::vector<int64_t>({0, 1, 2, 3, 4, 0, 1}));
  EXPECT_EQ(Must(EpisodeStarts(all, "episode")),
            std::vector<int64_t>({0, 2, 5}));
  EXPECT_EQ(Must(Must(all.Index({4})).GetValue("task")), Value("pull"));
  EXPECT_EQ(Tdict("convert a.h5 all.mmap again"), 1);
  EXPECT_THAT(err_, HasSubstr("all.mmap: it has \"episode\""));
}

TEST_F(ProgramTest, DiffNamesEachDifferenceAndHonoursTolerances) {
  Put("a", Dict({}, {{"x", Floats({1, std::nanf(""), 100, 3})},
                     {"note", Value("a")},
                     {"old", Iota({})}}));
  Put("b.h5", Dict({}, {{"x", Floats({1, std::nanf(""), 101, 3.5})},
                        {"note", Value("b")},
                        {"new", Iota({})}}));
  EXPECT_EQ(Tdict("diff a b.h5"), 1);
  EXPECT_EQ(
      out_,
      "x: 2 of 4 elements differ, by up to 1; first 100 against 101 at [2]\n"
      "note: \"a\" against \"b\"\n"
      "old: only in a\n"
      "new: only in b.h5\n");
  EXPECT_EQ(Tdict("diff a b.h5 x --atol 0.5"), 1);
  EXPECT_EQ(Tdict("diff a b.h5 x --atol 0.5 --rtol 0.01"), 0);
  Output("convert a wide --cast float64");
  EXPECT_EQ(Tdict("diff a wide"), 1);
  EXPECT_EQ(Tdict("diff a wide --any-dtype"), 0);

  Put("i.npy", Iota({1}, DType::kInt64, int64_t{1} << 60));
  Put("j.npy", Iota({1}, DType::kInt64, (int64_t{1} << 60) + 1));
  EXPECT_EQ(Tdict("diff i.npy j.npy"), 1);
}

TEST_F(ProgramTest, VerifyTellsOkFromUncheckedFromDamaged) {
  Put("d", Dict({}, {{{"a", "x"}, Iota({1})}}));
  EXPECT_EQ(Output("verify d"), "d: ok\n");
  WriteBytes(temp_ / "d/a/x.memmap", "damaged!");
  EXPECT_EQ(Tdict("verify absent d"), 1);
  EXPECT_EQ(out_, "d: differs: a/x\n");
  ASSERT_OK(Open(temp_ / "d", {.access = Access::kReadWrite}));
  EXPECT_THAT(Output("verify d"), HasSubstr("unchecked"));
  EXPECT_EQ(Tdict("verify --strict d"), 1);
  Output("seal d");
  EXPECT_EQ(Output("verify --strict d"), "d: ok\n");
}

TEST_F(ProgramTest, TerminalShowsProgressAndCtrlCLeavesNothingBehind) {
  // Sparse, and minutes of work to deflate.
  const std::string header =
      "{'descr': '|u1', 'fortran_order': False, 'shape': (68719476736,)}";
  WriteBytes(temp_ / "huge.npy",
             absl::StrFormat("\x93NUMPY\1%c%c%c%-117s\n", 0, 118, 0, header));
  std::filesystem::resize_file(temp_ / "huge.npy", 128 + (int64_t{1} << 36));
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  if (terminal < 0 || unlockpt(terminal) != 0)
    GTEST_SKIP() << "there are no pseudo-terminals";
  Child convert([&] {
    std::signal(SIGINT, SIG_DFL);
    dup2(open(ptsname(terminal), O_WRONLY | O_NOCTTY), STDERR_FILENO);
    execl("tools/tdict", "tdict", "convert", "--compress",
          (temp_ / "huge.npy").c_str(), (temp_ / "out.h5").c_str(), nullptr);
  });
  std::string shown;
  for (char c = 0; !absl::StrContains(shown, "% of 64.0 GiB") &&
                   read(terminal, &c, 1) == 1;)
    shown += c;
  EXPECT_THAT(shown, HasSubstr("% of 64.0 GiB"));
  kill(convert.pid(), SIGINT);
  EXPECT_EQ(convert.Wait(), -SIGINT);
  EXPECT_EQ(temp_.List(), std::vector<std::string>({"huge.npy"}));
  close(terminal);
}

TEST_F(ProgramTest, KeysAndValuesCannotReachTheTerminalAsControlCodes) {
  Put("d.mmap", Dict({}, {{"\x1b[2J", Value("\xc2\x9b\x7f")}}));
  Put("e.mmap", Dict({}, {{"\x1b[2J", Value("\x1b")}}));
  for (const char* words :
       {"inspect d.mmap", "inspect --json d.mmap", "show d.mmap",
        "show d.mmap absent", "diff d.mmap e.mmap"}) {
    Tdict(words);
    EXPECT_THAT(out_ + err_, HasSubstr("[2J"));
    EXPECT_EQ((out_ + err_).find_first_of("\x1b\x9b\x7f"), std::string::npos);
  }
}

TEST_F(ProgramTest, FailureAndMisuseHaveTheirOwnStatusAndGoToStandardError) {
  EXPECT_EQ(Tdict("inspect absent"), 1);
  EXPECT_THAT(err_, HasSubstr("absent"));
  for (const char* words :
       {"", "inspcet x", "inspect", "inspect --jsno x", "inspect x --depth",
        "inspect x --depth -1", "diff a b --atol big"}) {
    EXPECT_EQ(Tdict(words), 2) << words;
    EXPECT_THAT(err_, HasSubstr("usage"));
    EXPECT_EQ(out_, "");
  }
  EXPECT_THAT(Output("--help"), HasSubstr("convert"));
  EXPECT_THAT(Output("convert --help"), HasSubstr("--overwrite"));
  EXPECT_THAT(Output("--version"),
              ::testing::MatchesRegex("tdict [0-9]+\\.[0-9]+\\.[0-9]+\n"));
}

TEST_F(ProgramTest, QuickstartRunsOnItsOwnDataOrOnYours) {
  EXPECT_EQ(Shell("examples/quickstart"), 0) << err_;
  EXPECT_THAT(out_, HasSubstr("saw it write"));
  EXPECT_TRUE(temp_.List().empty());
  Put("mine", SampleDict());
  EXPECT_EQ(Shell("examples/quickstart mine"), 0) << err_;
  EXPECT_THAT(out_, HasSubstr("TensorDict[time=256]"));
  EXPECT_EQ(Must(Verify(temp_ / "mine")).integrity(), Integrity::kOk);
  EXPECT_EQ(Shell("examples/quickstart absent"), 1);
}

}  // namespace

}  // namespace tdict
