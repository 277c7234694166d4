#include "tdict/tensordict/schema.h"

#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

TEST(Schema, ZerosPutsTheBatchSizeBeforeEachShape) {
  const TensorDict dict =
      Must(Zeros({2}, {{"obs", DType::kInt16, {3}},
                       {{"next", "done"}, DType::kBool, {}}}));
  EXPECT_EQ(KeysOf(dict), "obs next next/done");
  EXPECT_EQ(Must(dict.GetTensor("obs")).shape(), Shape({2, 3}));
  EXPECT_EQ(Must(dict.GetTensor({"next", "done"})).dtype(), DType::kBool);
  ASSERT_OK(dict.WriteAt("obs", {1, 0}, 5));
  EXPECT_EQ(IntsAt(dict, "obs"), Numbers({0, 0, 0, 5, 0, 0}));
}

TEST(Schema, RefusesAKeyThatAppearsTwice) {
  EXPECT_ERROR(
      kInvalidArgument, "obs",
      Zeros({2}, {{"obs", DType::kBool, {}}, {"obs", DType::kInt8, {}}}));
}

}  // namespace
}  // namespace tdict
