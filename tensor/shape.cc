#include "tdict/tensor/shape.h"

#include <cstdint>
#include <limits>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {

std::string ShapeToString(absl::Span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

absl::StatusOr<int64_t> CountElements(absl::Span<const int64_t> shape) {
  if (shape.size() > kMaxRank) {
    return internal::Invalid("a shape has ", shape.size(),
                             " dimensions; the limit is ", kMaxRank);
  }
  // Leaves room to multiply by any element size. Zeros are skipped, because the
  // strides of an empty tensor must fit too.
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max() / 32;
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0)
      return internal::Invalid("shape ", ShapeToString(shape),
                               " has a negative size");
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(product, size, &product) ||
               product > kLargest) {
      return internal::Invalid("shape ", ShapeToString(shape),
                               " has too many elements");
    }
  }
  return empty ? 0 : product;
}

absl::StatusOr<int64_t> CountBytes(DType dtype,
                                   absl::Span<const int64_t> shape) {
  TDICT_ASSIGN_OR_RETURN(const int64_t count, CountElements(shape));
  return count * ElementSize(dtype);
}

}  // namespace tdict
