// Runs the command and the quickstart as a user does.
#include <sys/wait.h>

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/io/io.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/samples.h"

namespace tdict {
namespace {

using ::testing::HasSubstr;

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

  TempDir temp_;
  TempDir streams_;
  std::string out_;
  std::string err_;
};

TEST_F(ProgramTest, InspectPrintsATableOrAManifest) {
  // 0xcbf43926 is the published check value of CRC-32.
  const Tensor digits =
      Must(Tensor::FromValues<char>(std::string_view("123456789")));
  ASSERT_OK(Save(Dict({9}, {{{"a", "x"}, Must(digits.ViewAs(DType::kUInt8))},
                            {"note", Value("hi")}}),
                 temp_ / "d"));
  EXPECT_EQ(Shell("tools/tdict inspect --checksum d"), 0);
  EXPECT_EQ(out_,
            "memmap  dict[9]          9 B\n"
            "  a     dict[9]          9 B\n"
            "    x   uint8[9]         9 B  crc32 cbf43926\n"
            "  note  value                 \"hi\"\n");
  EXPECT_EQ(Shell("tools/tdict inspect d --json --checksum"), 0);
  EXPECT_EQ(
      out_,
      R"({"format":"memmap","root":{"kind":"dict","batch_size":[9],"entries":{"a":{"kind":"dict","batch_size":[9],"entries":)"
      R"({"x":{"kind":"tensor","dtype":"uint8","shape":[9],"crc32":3421780262}}},"note":{"kind":"non_tensor","value":"hi"}}}})"
      "\n");
}

TEST_F(ProgramTest, KeysAndValuesCannotReachTheTerminalAsControlCodes) {
  ASSERT_OK(
      Save(Dict({}, {{"\x1b[2J", Value("\xc2\x9b\x7f")}}), temp_ / "d.mmap"));
  for (const char* flag : {"", "--json"}) {
    EXPECT_EQ(Shell(absl::StrCat("tools/tdict inspect d.mmap ", flag)), 0);
    EXPECT_THAT(out_, HasSubstr("[2J"));
    EXPECT_EQ(out_.find_first_of("\x1b\x9b\x7f"), std::string::npos);
  }
}

TEST_F(ProgramTest, FailureAndMisuseHaveTheirOwnStatusAndGoToStandardError) {
  EXPECT_EQ(Shell("tools/tdict inspect absent"), 1);
  EXPECT_THAT(err_, HasSubstr("absent"));
  EXPECT_EQ(Shell("tools/tdict inspect --jsno x"), 2);
  EXPECT_THAT(err_, HasSubstr("--jsno"));
  EXPECT_EQ(out_, "");
  EXPECT_EQ(Shell("tools/tdict --help"), 0);
  EXPECT_THAT(out_, HasSubstr("usage"));
}

TEST_F(ProgramTest, QuickstartRunsOnItsOwnDataOrOnYours) {
  EXPECT_EQ(Shell("examples/quickstart"), 0) << err_;
  EXPECT_THAT(out_, HasSubstr("saw it write"));
  EXPECT_TRUE(temp_.List().empty());
  ASSERT_OK(Save(SampleDict(), temp_ / "mine"));
  EXPECT_EQ(Shell("examples/quickstart mine"), 0) << err_;
  EXPECT_THAT(out_, HasSubstr("TensorDict[time=256]"));
  EXPECT_EQ(Must(Verify(temp_ / "mine")).integrity(), Integrity::kOk);
  EXPECT_EQ(Shell("examples/quickstart absent"), 1);
}

}  // namespace

}  // namespace tdict
