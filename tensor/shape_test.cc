#include "tdict/tensor/shape.h"

#include <cstdint>

#include "gtest/gtest.h"
#include "tdict/tensor/limits.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

TEST(Shape, CountsElementsAndBytes) {
  EXPECT_EQ(Must(CountElements({})), 1);
  EXPECT_EQ(Must(CountElements({4, 0, 3})), 0);
  EXPECT_EQ(Must(CountBytes(DType::kComplex128, {4, 3})), 192);
}

TEST(Shape, RefusesWhatIsJustPastEachLimit) {
  constexpr int64_t kLimit = int64_t{1} << 58;
  EXPECT_OK(CountElements({kLimit - 1}));
  EXPECT_OK(CountElements(Shape(kMaxRank, 1)));
  for (const Shape& shape : {Shape{kLimit}, Shape{kLimit, kLimit},
                             Shape{-1, -1}, Shape(kMaxRank + 1, 1)}) {
    EXPECT_ERROR(kInvalidArgument, "", CountBytes(DType::kInt8, shape))
        << ShapeToString(shape);
  }
}

TEST(Shape, PrintsAsAPythonList) {
  EXPECT_EQ(ShapeToString({}), "[]");
  EXPECT_EQ(ShapeToString({4, 3}), "[4, 3]");
}

}  // namespace
}  // namespace tdict
