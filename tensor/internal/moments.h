// The count, mean, standard deviation and extremes of a stream of elements.

#ifndef TDICT_TENSOR_INTERNAL_MOMENTS_H_
#define TDICT_TENSOR_INTERNAL_MOMENTS_H_

#include <cstdint>
#include <limits>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/dtype.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal {

// One figure for each trailing element. NaNs are not counted, and complex
// numbers count as their magnitudes.
struct Summary {
  Tensor count;  // int64.
  Tensor mean;   // float64.
  Tensor std;    // float64, with the count as divisor.
  // In the dtype of the elements, or float64 if they are complex. Where the
  // count is 0 they are NaN, or 0 if the dtype has no NaN.
  Tensor min;
  Tensor max;
};

// Element i of the stream belongs to lane i modulo the number of lanes, which
// is a multiple of the number of trailing elements. Threads take different
// lanes, so the result does not depend on how many there are.
//
// The elements that one piece gives a lane are summed, and then their squared
// deviations from their own mean. That group is merged into the lane by the
// formula of Chan, Golub and LeVeque. No large sums of squares are subtracted,
// so a large mean costs no precision.
class Moments {
 public:
  // For about `expected` elements of `dtype`, in rows of shape `trailing`.
  // Returns ResourceExhausted if a row has too many elements.
  static absl::StatusOr<Moments> Create(DType dtype, Shape trailing,
                                        int64_t expected);

  // Adds the next elements, in row-major order.
  absl::Status Add(const Tensor& piece);

  absl::StatusOr<Summary> Finish() const;

 private:
  struct Lane {
    void Merge(const Lane& other);

    int64_t count = 0;
    double mean = 0;
    double squares = 0;  // Of the deviations from the mean.
    // The extremes, as integers that are ordered as the elements are. A double
    // does not hold every 64-bit integer.
    int64_t least = std::numeric_limits<int64_t>::max();
    int64_t most = std::numeric_limits<int64_t>::min();
  };

  Moments() = default;

  template <typename T>
  void AddTile(absl::Span<const T> elements, int64_t first_lane);

  template <typename T>
  absl::Status AddAs(const Tensor& piece);

  template <typename T>
  absl::StatusOr<Summary> FinishAs() const;

  DType dtype_ = DType::kFloat64;
  Shape trailing_;
  int64_t lane_count_ = 1;
  int64_t position_ = 0;
  std::vector<Lane> lanes_;  // Empty until there is an element.
};

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_MOMENTS_H_
