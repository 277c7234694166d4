#include "tdict/serialization/archive.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/formats.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/samples.h"

namespace tdict {
namespace {

using std::string_view_literals::operator""sv;
using Numbers = std::vector<int64_t>;

TEST(Archive, SampleAndRandomDictsComeBackIdentical) {
  constexpr FormatCase kFormat = kFormatCases[2];
  static_assert(kFormat.name == "tdz");
  const uint64_t seed = TestSeed();
  for (int i = 0; i < 8; ++i) {
    SCOPED_TRACE(i);
    const TempDir directory;
    const auto path = directory / kFormat.file;
    const TensorDict dict = i == 0 ? SampleDict(kFormat.abilities)
                                   : RandomDict(seed + i, kFormat.abilities);
    ASSERT_OK(SaveArchive(dict, path, {.sync = false}));
    EXPECT_TRUE(Must(Identical(Must(OpenArchive(path)), dict)));
    EXPECT_EQ(Must(VerifyArchive(path)).integrity(), Integrity::kOk);
  }
}

TEST(Archive, VerifyNamesOnlyTheDamagedLeaf) {
  const TempDir directory;
  const auto path = directory / "data.tdz";
  ASSERT_OK(SaveArchive(
      Dict({4}, {{"good", Iota({4})}, {"bad", Iota({4}, DType::kUInt8, 'W')}}),
      path, {.sync = false}));
  std::string bytes = ReadBytes(path);
  bytes.at(bytes.find("WXYZ")) ^= 1;
  WriteBytes(path, bytes);
  EXPECT_EQ(Must(VerifyArchive(path)).differing, std::vector<Key>{Key("bad")});
}

TEST(Archive, OpensAMemmapDirectoryThatPythonZipped) {
  // From Python's zipfile. Each "PK" starts a record.
  constexpr std::string_view kFile =
      "PK\3\4\24\0\0\0\0\0\0\0!\0+#\233\215\223\0\0\0\223\0\0\0\11\0\0\0meta."
      "json{\"x\":{\"device\":\"cpu\",\"shape\":[2],\"dtype\":\"torch.uint8\","
      "\"is_nested\":false},\"shape\":[2],\"device\":\"cpu\",\"_type\":\"<"
      "class 'tensordict._td.TensorDict'>\"}"
      "PK\3\4\24\0\0\0\0\0\0\0!\0\222B\314\266\2\0\0\0\2\0\0\0\10\0\0\0x."
      "memmap\1\2"
      "PK\1\2\24\3\24\0\0\0\0\0\0\0!\0+#"
      "\233\215\223\0\0\0\223\0\0\0\11\0\0\0\0\0\0\0\0\0\0\0\200\1\0\0\0\0meta."
      "json"
      "PK\1\2\24\3\24\0\0\0\0\0\0\0!"
      "\0\222B\314\266\2\0\0\0\2\0\0\0\10\0\0\0\0\0\0\0\0\0\0\0\200\1\272\0\0\0"
      "x.memmap"
      "PK\5\6\0\0\0\0\2\0\2\0m\0\0\0\342\0\0\0\0\0"sv;
  const TempDir directory;
  const auto path = directory / "data.tdz";
  WriteBytes(path, kFile);
  EXPECT_EQ(IntsAt(OpenArchive(path), "x"), Numbers({1, 2}));
  EXPECT_EQ(Must(VerifyArchive(path)).integrity(), Integrity::kOk);
  EXPECT_FALSE(OpenArchive(path, {.access = Access::kReadWrite}).ok());
}

}  // namespace
}  // namespace tdict
