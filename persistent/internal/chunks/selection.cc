#include "tdict/persistent/internal/chunks/selection.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"

namespace tdict::internal {
namespace {

// Where a box lies in a row-major array, in elements.
struct Placement {
  Placement(const Box& box, Dims shape) : strides(RowMajorStrides(shape)) {
    for (size_t d = 0; d < shape.size(); ++d) {
      offset += box.start[d] * strides[d];
      strides[d] *= box.step[d];
    }
  }

  Shape strides;
  int64_t offset = 0;
};

}  // namespace

Target Target::Packed(std::byte* data, const Box& box) {
  return {.data = data, .strides = RowMajorStrides(box.count)};
}

Box Box::Whole(Dims shape) {
  return {.start = Shape(shape.size(), 0),
          .step = Shape(shape.size(), 1),
          .count = Shape(shape.begin(), shape.end())};
}

Box Box::Range(Dims shape, int64_t first, int64_t size) {
  Box box = Whole(shape);
  box.start[0] = first;
  box.count[0] = size;
  return box;
}

Box Box::Listed(Dims shape, absl::Span<const int64_t> positions) {
  Box box = Range(shape, 0, std::ssize(positions));
  box.list_dim = 0;
  box.list.assign(positions.begin(), positions.end());
  return box;
}

bool Box::IsWithin(Dims shape) const {
  for (int d = 0; d < std::ssize(shape); ++d) {
    const auto inside = [size = shape[d]](int64_t at) {
      return at >= 0 && at < size;
    };
    if (d == list_dim ? !std::ranges::all_of(list, inside)
                      : !inside(start[d]) ||
                            count[d] - 1 > (shape[d] - 1 - start[d]) / step[d])
      return false;
  }
  return true;
}

void Box::Gather(const Target& target, const std::byte* array, Dims shape,
                 int64_t item_size) const {
  const Placement place(*this, shape);
  const CopyPlan plan(count, target.strides, place.strides, item_size,
                      list_dim);
  std::byte* to = target.data + target.offset * item_size;
  array += place.offset * item_size;
  list_dim < 0 ? plan.Run(to, array)
               : plan.Gather(to, array, list, target.places);
}

void Box::ListPages(const std::byte* array, Dims shape, int64_t item_size,
                    PageList& pages) const {
  const Placement place(*this, shape);
  pages.Add(count, {array + place.offset * item_size, place.strides, item_size},
            list_dim, list);
}

void Box::Scatter(std::byte* array, const std::byte* packed, Dims shape,
                  int64_t item_size) const {
  const Placement place(*this, shape);
  const CopyPlan plan(count, place.strides, RowMajorStrides(count), item_size,
                      list_dim);
  array += place.offset * item_size;
  list_dim < 0 ? plan.Run(array, packed) : plan.Scatter(array, packed, list);
}

absl::StatusOr<Selection> Selection::Of(Dims shape, const Window& window,
                                        const Rows* rows) {
  if (window.origin.size() > shape.size())
    return Precondition("a leaf of shape ", ShapeToString(shape),
                        " does not fit this view");
  Selection selection{Box::Whole(shape), window};
  auto& [box, arrangement] = selection;
  for (size_t d = 0; d < window.origin.size(); ++d) {
    box.start[d] = std::exchange(arrangement.origin[d], 0);
    box.count[d] = 1;
  }
  for (int a = 0; a < std::ssize(window.axes); ++a) {
    Window::Axis& axis = arrangement.axes[a];
    const int d = axis.base_dim;
    const bool listed = rows != nullptr && rows->dim() == a;
    if (listed) axis.size = rows->size();
    if (d == Window::kNew || axis.step == 0) continue;
    box.count[d] = axis.size;
    if (listed) {
      const int64_t first = std::exchange(box.start[d], 0);
      box.list_dim = d;
      box.list.reserve(rows->size());
      for (const int64_t row : rows->positions())
        box.list.push_back(first + row * axis.step);
      axis.step = 1;
      continue;
    }
    box.step[d] = axis.size > 1 ? std::abs(axis.step) : 1;
    if (axis.step < 0 && axis.size > 0) {
      box.start[d] += (axis.size - 1) * axis.step;
      arrangement.origin[d] = axis.size - 1;
    }
    axis.step = axis.step < 0 ? -1 : 1;
  }
  return selection;
}

std::optional<Target> Selection::Into(std::byte* data, Dims strides,
                                      absl::Span<const int64_t> places) const {
  if (arrangement.Repeats() || (box.list_dim < 0 && !places.empty()))
    return std::nullopt;
  const Window whole = arrangement.Extended(box.count);
  Target target{data, 0, Shape(box.count.size(), 0), places};
  for (size_t a = 0; a < whole.axes.size(); ++a) {
    const auto [dim, size, step] = whole.axes[a];
    if (dim == Window::kNew) continue;
    target.strides[dim] = step * strides[a];
    if (step < 0) target.offset += (size - 1) * strides[a];
  }
  return target;
}

}  // namespace tdict::internal
