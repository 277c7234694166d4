#include "tdict/serialization/internal/common/json.h"

#include <limits>
#include <string>

#include "gtest/gtest.h"
#include "tdict/testing/matchers.h"

namespace tdict::internal {
namespace {

TEST(Json, ReadsAndWritesPythonsExtensions) {
  const Value value = Value::List{std::numeric_limits<double>::quiet_NaN(),
                                  -std::numeric_limits<double>::infinity(),
                                  Value::BigInteger{"18446744073709551616"},
                                  1.0,
                                  1,
                                  "NaN"};
  const std::string text =
      R"([NaN,-Infinity,18446744073709551616,1.0,1,"NaN"])";
  EXPECT_EQ(Must(ParseJson(text)), value);
  EXPECT_EQ(Must(ToJson(value)), text);
}

TEST(Json, DecodesEscapesAndSurrogatePairs) {
  EXPECT_EQ(Must(ParseJson(R"("\n\u00e9\ud83d\ude00")")),
            Value("\n\xc3\xa9\xf0\x9f\x98\x80"));
}

TEST(Json, MalformedTextIsDataLoss) {
  for (const char* text :
       {"", "[1,]", "{\"a\"}", "[1] 2", "\"open", "01", "nul", "[1"}) {
    EXPECT_ERROR(kDataLoss, "", ParseJson(text)) << text;
  }
  EXPECT_ERROR(kDataLoss, "",
               ParseJson(std::string(9999, '[') + std::string(9999, ']')));
}

TEST(Json, CheckRefusesWhatWouldNotReadBack) {
  EXPECT_OK(CheckJson("caf\xc3\xa9"));
  EXPECT_FALSE(CheckJson("\xff").ok());
  EXPECT_FALSE(CheckJson(Value::BigInteger{"12x"}).ok());
}

}  // namespace
}  // namespace tdict::internal
