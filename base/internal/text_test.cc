#include "tdict/base/internal/text.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"

namespace tdict::internal {
namespace {

TEST(Text, EncodesTheBoundariesOfEachLengthAsRfc3629Does) {
  const std::vector<std::pair<uint32_t, std::string>> cases = {
      {0x7f, "\x7f"},
      {0x80, "\xc2\x80"},
      {0x7ff, "\xdf\xbf"},
      {0x800, "\xe0\xa0\x80"},
      {0xffff, "\xef\xbf\xbf"},
      {0x10000, "\xf0\x90\x80\x80"},
      {0x10ffff, "\xf4\x8f\xbf\xbf"}};
  for (const auto& [code, bytes] : cases) {
    std::string text;
    AppendUtf8(code, text);
    EXPECT_EQ(text, bytes);
    EXPECT_EQ(CodePoint(bytes), code);
    EXPECT_EQ(Utf8Length(bytes + "x"), bytes.size());
  }
}

TEST(Text, OverlongSurrogateAndTruncatedSequencesAreNotUtf8) {
  EXPECT_TRUE(IsUtf8("caf\xc3\xa9"));
  for (const char* text :
       {"\x80", "\xc1\xbf", "\xe0\x9f\xbf", "\xf0\x8f\xbf\xbf", "\xed\xa0\x80",
        "\xf4\x90\x80\x80", "a\xe2\x82", "\xc3("}) {
    EXPECT_FALSE(IsUtf8(text)) << Printable(text);
  }
}

TEST(Text, PrintableEscapesOnlyControlCodesAndInvalidBytes) {
  EXPECT_EQ(Printable("caf\xc3\xa9"), "caf\xc3\xa9");
  EXPECT_EQ(Printable("\x1b[m\x7f\xc2\x9b\xff"), R"(\x1b[m\x7f\xc2\x9b\xff)");
  std::string right_to_left;
  AppendUtf8(0x202e, right_to_left);
  EXPECT_EQ(Printable(right_to_left), R"(\xe2\x80\xae)");
}

}  // namespace
}  // namespace tdict::internal
