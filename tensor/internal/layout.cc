#include "tdict/tensor/internal/layout.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

Shape Concat(Dims front, Dims back) {
  Shape joined(front.begin(), front.end());
  for (const int64_t size : back) joined.push_back(size);
  return joined;
}

Shape WithSize(Dims shape, int dim, int64_t size) {
  Shape result(shape.begin(), shape.end());
  result[dim] = size;
  return result;
}

Shape RowMajorStrides(Dims shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    strides[i] = stride;
    stride *= std::max<int64_t>(shape[i], 1);
  }
  return strides;
}

bool IsRowMajor(Dims shape, Dims strides) {
  int64_t expected = 1;
  bool dense = true;
  for (size_t i = shape.size(); i-- > 0;) {
    dense &= shape[i] == 1 || strides[i] == expected;
    expected *= shape[i];
  }
  return dense || expected == 0;
}

bool IsBroadcast(Dims shape, Dims strides) {
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1 && strides[i] == 0) return Product(shape) > 0;
  }
  return false;
}

std::string TypeString(DType dtype, Dims shape) {
  return absl::StrCat(dtype, ShapeToString(shape));
}

absl::StatusOr<int> WrapDim(int64_t dim, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (dim < -count || dim >= count)
    return OutOfRange("dimension ", dim, " is out of range for ", rank,
                      " dimensions");
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

absl::StatusOr<Shape> BroadcastShapes(Dims a, Dims b) {
  const Dims shorter = a.size() < b.size() ? a : b;
  const Dims longer = a.size() < b.size() ? b : a;
  Shape result(longer.begin(), longer.end());
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[longer.size() - shorter.size() + i];
    if (size == 1) size = shorter[i];
    if (shorter[i] != 1 && shorter[i] != size) {
      return Invalid("shapes ", ShapeToString(a), " and ", ShapeToString(b),
                     " do not broadcast");
    }
  }
  return result;
}

absl::StatusOr<Shape> InferShape(Dims shape, Dims original) {
  Shape result(shape.begin(), shape.end());
  auto* const unknown = std::find(result.begin(), result.end(), -1);
  if (unknown != result.end()) *unknown = 1;
  if (std::any_of(result.begin(), result.end(),
                  [](int64_t size) { return size < 0; })) {
    return Invalid("cannot reshape ", ShapeToString(original), " as ",
                   ShapeToString(shape),
                   "; one size may be -1, and none other negative");
  }
  TDICT_ASSIGN_OR_RETURN(const int64_t known, CountElements(result));
  const int64_t count = Product(original);
  if (unknown != result.end() && known > 0) *unknown = count / known;
  if (Product(result) != count || (unknown != result.end() && known == 0)) {
    return Invalid("cannot reshape ", ShapeToString(original), " as ",
                   ShapeToString(shape));
  }
  return result;
}

std::optional<Shape> ViewStrides(Dims shape, Dims strides, Dims new_shape) {
  if (IsRowMajor(shape, strides)) return RowMajorStrides(new_shape);
  // From the inside out, each new dimension takes its elements from a run of
  // evenly spaced ones. A run grows while the next old dimension continues it.
  Shape result(new_shape.size());
  size_t old_dims = shape.size();
  int64_t run_size = 1;
  int64_t run_stride = 1;
  for (size_t i = new_shape.size(); i-- > 0;) {
    while (run_size % new_shape[i] != 0) {
      --old_dims;
      if (shape[old_dims] == 1) continue;
      if (run_size == 1) run_stride = strides[old_dims];
      if (strides[old_dims] != run_stride * run_size) return std::nullopt;
      run_size *= shape[old_dims];
    }
    result[i] = run_stride;
    run_stride *= new_shape[i];
    run_size /= new_shape[i];
  }
  return result;
}

Extent ExtentOf(DType dtype, Dims shape, Dims strides) {
  Extent extent{.begin = 0, .end = 1};
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 0) return {};
    (strides[i] < 0 ? extent.begin : extent.end) += (shape[i] - 1) * strides[i];
  }
  return {.begin = extent.begin * ElementSize(dtype),
          .end = extent.end * ElementSize(dtype)};
}

absl::StatusOr<Extent> CheckedExtentOf(DType dtype, Dims shape, Dims strides) {
  TDICT_RETURN_IF_ERROR(CountElements(shape).status());
  if (strides.size() != shape.size()) {
    return Invalid("shape ", ShapeToString(shape), " has strides ",
                   ShapeToString(strides));
  }
  // Bounded as element counts are, so that no view of this layout can overflow.
  int64_t room = std::numeric_limits<int64_t>::max() / 32;
  for (size_t i = 0; i < shape.size(); ++i) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(std::max<int64_t>(shape[i] - 1, 1), strides[i],
                               &reach) ||
        reach < -room || reach > room) {
      return Invalid("strides ", ShapeToString(strides), " are too large");
    }
    if (shape[i] > 1) room -= std::abs(reach);
  }
  return ExtentOf(dtype, shape, strides);
}

absl::Status CheckLayout(DType dtype, Dims shape, Dims strides,
                         int64_t byte_offset,
                         absl::Span<const std::byte> buffer) {
  TDICT_ASSIGN_OR_RETURN(const Extent extent,
                         CheckedExtentOf(dtype, shape, strides));
  const auto size = static_cast<int64_t>(buffer.size());
  if (byte_offset < 0 || byte_offset > size || extent.begin < -byte_offset ||
      extent.end > size - byte_offset) {
    return OutOfRange(TypeString(dtype, shape), " with strides ",
                      ShapeToString(strides), " at byte ", byte_offset,
                      " does not fit in ", size, " bytes");
  }
  const uintptr_t address =
      reinterpret_cast<uintptr_t>(buffer.data()) + byte_offset;
  if (extent.end > 0 && address % ElementAlignment(dtype) != 0) {
    return Invalid(TypeString(dtype, shape), " at byte ", byte_offset,
                   " is not aligned to ", ElementAlignment(dtype), " bytes");
  }
  return absl::OkStatus();
}

void ForEachOffset(Dims shape, Dims strides,
                   absl::FunctionRef<void(int64_t)> visit) {
  Shape position(shape.size(), 0);
  int64_t offset = 0;
  for (int64_t left = Product(shape); left > 0; --left) {
    visit(offset);
    for (size_t d = shape.size(); d-- > 0;) {
      offset += strides[d];
      if (++position[d] < shape[d]) break;
      offset -= strides[d] * shape[d];
      position[d] = 0;
    }
  }
}

}  // namespace tdict::internal
