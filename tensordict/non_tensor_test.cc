#include "tdict/tensordict/non_tensor.h"

#include "gtest/gtest.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

TEST(NonTensor, HoldsItsValuesInRowMajorOrder) {
  const Value lists = Value::List{Value::List{"a", "b"}, Value::List{"c", "d"}};
  const NonTensor leaf =
      Must(NonTensor::PerElement({"a", "b", "c", "d"}, {-1, 2}));
  EXPECT_EQ(leaf.shape(), Shape({2, 2}));
  EXPECT_FALSE(leaf.is_uniform());
  EXPECT_EQ(leaf.ToValue(), lists);
  EXPECT_EQ(Must(NonTensor::FromLists(lists, 2)).at(2), Value("c"));
}

TEST(NonTensor, ListsMayBeRaggedOnlyBelowItsRank) {
  const Value lists = Value::List{Value::List{1, 2}, Value::List{3, 4, 5}};
  EXPECT_EQ(Must(NonTensor::FromLists(lists, 1)).shape(), Shape({2}));
  EXPECT_FALSE(NonTensor::FromLists(lists, 2).ok());
}

TEST(NonTensor, ReadOnlyHandleLeavesTheOriginalWritable) {
  const NonTensor leaf(Value("reach"));
  EXPECT_TRUE(leaf.AsReadOnly().is_read_only());
  EXPECT_EQ(leaf.AsReadOnly().at(0), Value("reach"));
  EXPECT_FALSE(leaf.is_read_only());
}

}  // namespace
}  // namespace tdict
