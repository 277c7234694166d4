#include "tdict/tensor/index.h"

#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/tensor/tensor.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

TEST(Index, SlicesAsPythonDoes) {
  const Tensor x = Iota({5});
  EXPECT_EQ(Ints(Must(x.Index({Slice()}))), Numbers({0, 1, 2, 3, 4}));
  EXPECT_EQ(Ints(Must(x.Index({Slice(kEnd, kBegin, -1)}))),
            Numbers({4, 3, 2, 1, 0}));
  EXPECT_EQ(Ints(Must(x.Index({Slice(-2, 99)}))), Numbers({3, 4}));
  EXPECT_EQ(Ints(Must(x.Index({Slice(3, -99, -2)}))), Numbers({3, 1}));
  EXPECT_EQ(Ints(Must(x.Index({Slice(3, 1)}))), Numbers());
}

TEST(Index, EllipsisCoversWhatTheOtherItemsLeave) {
  const Tensor view =
      Must(Iota({2, 3, 4}).Index({-1, kEllipsis, kNewAxis, uint8_t{2}}));
  EXPECT_EQ(view.shape(), Shape({3, 1}));
  EXPECT_EQ(Ints(view), Numbers({14, 18, 22}));
  EXPECT_FALSE(view.Index({kEllipsis, kEllipsis}).ok());
}

}  // namespace
}  // namespace tdict
