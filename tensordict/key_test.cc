#include "tdict/tensordict/key.h"

#include "gtest/gtest.h"

namespace tdict {
namespace {

TEST(Key, ChildAppendsOneName) {
  EXPECT_EQ(Key().Child("a"), Key("a"));
  EXPECT_EQ(Key({"a", "b"}).Child("c"), Key({"a", "b", "c"}));
}

TEST(Key, EmptyNameIsNotTheEmptyKey) {
  EXPECT_TRUE(Key().empty());
  EXPECT_EQ(Key("").size(), 1U);
  EXPECT_NE(Key("a").Child(""), Key("a"));
}

}  // namespace
}  // namespace tdict
