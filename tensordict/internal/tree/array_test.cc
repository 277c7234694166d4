#include "tdict/tensordict/internal/tree/array.h"

#include <algorithm>
#include <cstdint>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "tdict/tensor/tensor.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict::internal {
namespace {

TEST(Array, PiecesAreBoundedBoxesThatCoverTheRowsInOrder) {
  const Shape shape = {4, 3, 5};
  const Tensor array = Iota(shape);
  for (int64_t limit = 0; limit <= 50; ++limit) {
    SCOPED_TRACE(limit);
    int64_t next = 15;
    ASSERT_OK(CutRows(shape, 1, 4, limit, [&](Piece piece) {
      EXPECT_EQ(piece.first, next);
      EXPECT_LE(piece.count, std::max<int64_t>(limit, 1));
      next += piece.count;
      Shape sizes;
      Shape strides;
      const int64_t offset =
          WindowOf(shape, piece).Apply(shape, array.strides(), sizes, strides);
      EXPECT_EQ(Ints(Must(Tensor::FromStorage(array.storage(), array.dtype(),
                                              sizes, offset * 8, strides))),
                Range(piece.first, next));
      return absl::OkStatus();
    }));
    EXPECT_EQ(next, 60);
  }
}

TEST(Array, CuttingStopsAtTheFirstError) {
  int calls = 0;
  EXPECT_ERROR(kCancelled, "stop", CutRows({4, 3}, 0, 4, 2, [&](Piece) {
                 ++calls;
                 return absl::CancelledError("stop");
               }));
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace tdict::internal
