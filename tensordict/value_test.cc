#include "tdict/tensordict/value.h"

#include <cstdint>

#include "gtest/gtest.h"

namespace tdict {
namespace {

TEST(Value, IntegerPastInt64KeepsItsDigits) {
  EXPECT_EQ(Value(uint64_t{1} << 63),
            Value(Value::BigInteger{"9223372036854775808"}));
  EXPECT_EQ(Value(uint64_t{7}), Value(7));
}

TEST(Value, FindsMembersOnlyInAnObject) {
  const Value object = Value::Object{{"a", 1}, {"b", nullptr}};
  ASSERT_NE(object.Find("b"), nullptr);
  EXPECT_TRUE(object.Find("b")->is_null());
  EXPECT_EQ(object.Find("c"), nullptr);
  EXPECT_EQ(Value("a").Find("a"), nullptr);
}

}  // namespace
}  // namespace tdict
