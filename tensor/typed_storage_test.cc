#include "tdict/tensor/typed_storage.h"

#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/tensor/tensor.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

TEST(TypedStorage, RefusesAValueThatDoesNotFitAndKeepsTheOldOne) {
  const TypedStorage storage = Must(TypedStorage::Zeros(DType::kUInt8, 4));
  ASSERT_OK(storage.Set(Slice(1, kEnd, 2), 7));
  EXPECT_ERROR(kOutOfRange, "300", storage.Set(1, 300));
  EXPECT_EQ(Ints(storage.AsTensor()), Numbers({0, 7, 0, 7}));
}

TEST(TypedStorage, ResizesOnlyWhileNothingElseUsesIt) {
  TypedStorage storage = Must(TypedStorage::FromValues(DType::kInt32, {1, 2}));
  ASSERT_OK(storage.Resize(3));
  const Tensor view = storage.AsTensor();
  EXPECT_ERROR(kFailedPrecondition, "", storage.Resize(1));
  EXPECT_EQ(Ints(view), Numbers({1, 2, 0}));
}

}  // namespace
}  // namespace tdict
