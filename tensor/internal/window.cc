#include "tdict/tensor/internal/window.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

absl::Status BadPosition(int64_t position, size_t dim, Dims shape) {
  return OutOfRange("index ", position, " is out of range for dimension ", dim,
                    " of ", ShapeToString(shape));
}

absl::Status AddSlice(const Slice& slice, int dim, int64_t size,
                      Window& window) {
  if (slice.step == 0) return Invalid("a slice's step cannot be zero");
  const int64_t lowest = slice.step > 0 ? 0 : -1;
  const auto bound = [&](int64_t at) {
    return std::clamp(at < 0 ? at + size : at, lowest, size + lowest);
  };
  const int64_t start = bound(slice.start);
  const int64_t distance = bound(slice.stop) - start;
  const bool empty = slice.step > 0 ? distance <= 0 : distance >= 0;
  const int64_t count = empty ? 0 : CeilDiv(distance, slice.step);
  window.origin.push_back(empty ? 0 : start);
  window.axes.push_back({dim, count, count > 1 ? slice.step : 1});
  return absl::OkStatus();
}

absl::Status CheckPieces(int64_t count) {
  if (count <= kMaxEntries) return absl::OkStatus();
  return Exhausted("cannot split into ", count, " pieces; the limit is ",
                   kMaxEntries);
}

}  // namespace

Window Window::Whole(Dims shape) {
  Window window;
  for (int d = 0; d < std::ssize(shape); ++d) {
    window.origin.push_back(0);
    window.axes.push_back({d, shape[d], 1});
  }
  return window;
}

Window Window::Select(Dims shape, int dim, int64_t position) {
  Window window = Whole(shape);
  window.origin[dim] = position;
  window.axes.erase(window.axes.begin() + dim);
  return window;
}

Window Window::Narrow(Dims shape, int dim, int64_t start, int64_t size) {
  Window window = Whole(shape);
  window.origin[dim] = size > 0 ? start : 0;
  window.axes[dim].size = size;
  return window;
}

absl::StatusOr<Window> Window::Index(Dims shape, IndexSpan index) {
  size_t consumed = 0;
  size_t ellipses = 0;
  for (const IndexItem& item : index) {
    if (std::holds_alternative<Ellipsis>(item.variant())) {
      ++ellipses;
    } else if (!std::holds_alternative<NewAxis>(item.variant())) {
      ++consumed;
    }
  }
  if (ellipses > 1) return Invalid("an index can have only one ellipsis");
  if (consumed > shape.size())
    return OutOfRange(consumed, " indices are too many for ",
                      ShapeToString(shape));

  Window window;
  const auto keep_whole = [&](size_t count) {
    for (; count > 0; --count) {
      const int dim = static_cast<int>(window.origin.size());
      window.origin.push_back(0);
      window.axes.push_back({dim, shape[dim], 1});
    }
  };
  for (const IndexItem& item : index) {
    const int dim = static_cast<int>(window.origin.size());
    if (const auto* position = std::get_if<int64_t>(&item.variant())) {
      if (*position < -shape[dim] || *position >= shape[dim])
        return BadPosition(*position, dim, shape);
      window.origin.push_back(*position < 0 ? *position + shape[dim]
                                            : *position);
    } else if (const auto* slice = std::get_if<Slice>(&item.variant())) {
      TDICT_RETURN_IF_ERROR(AddSlice(*slice, dim, shape[dim], window));
    } else if (std::holds_alternative<NewAxis>(item.variant())) {
      window.axes.emplace_back();
    } else {
      keep_whole(shape.size() - consumed);
    }
  }
  keep_whole(shape.size() - window.origin.size());
  if (window.axes.size() > kMaxRank)
    return CountElements(window.shape()).status();
  return window;
}

absl::StatusOr<Window> Window::Permute(Dims shape,
                                       absl::Span<const int> order) {
  Window window{.origin = Shape(shape.size(), 0)};
  for (const int given : order) {
    TDICT_ASSIGN_OR_RETURN(const int dim, WrapDim(given, shape.size()));
    if (window.AxisOf(dim) >= 0) break;
    window.axes.push_back({dim, shape[dim], 1});
  }
  if (window.axes.size() != shape.size() || order.size() != shape.size()) {
    return Invalid("[", absl::StrJoin(order, ", "),
                   "] is not a permutation of the dimensions of ",
                   ShapeToString(shape));
  }
  return window;
}

absl::StatusOr<Window> Window::Transpose(Dims shape, int a, int b) {
  TDICT_ASSIGN_OR_RETURN(a, WrapDim(a, shape.size()));
  TDICT_ASSIGN_OR_RETURN(b, WrapDim(b, shape.size()));
  Window window = Whole(shape);
  std::swap(window.axes[a], window.axes[b]);
  return window;
}

absl::StatusOr<Window> Window::Squeeze(Dims shape, std::optional<int> dim) {
  if (dim) {
    TDICT_ASSIGN_OR_RETURN(dim, WrapDim(*dim, shape.size()));
  }
  Window window{.origin = Shape(shape.size(), 0)};
  for (int d = 0; d < std::ssize(shape); ++d) {
    if (shape[d] != 1 || d != dim.value_or(d))
      window.axes.push_back({d, shape[d], 1});
  }
  return window;
}

absl::StatusOr<Window> Window::Unsqueeze(Dims shape, int dim) {
  TDICT_ASSIGN_OR_RETURN(dim, WrapDim(dim, shape.size() + 1));
  Window window = Whole(shape);
  window.axes.insert(window.axes.begin() + dim, Axis{});
  if (window.axes.size() > kMaxRank)
    return CountElements(window.shape()).status();
  return window;
}

absl::StatusOr<Window> Window::Expand(Dims shape, Dims target) {
  const auto refuse = [&] {
    return Invalid("cannot broadcast ", ShapeToString(shape), " to ",
                   ShapeToString(target));
  };
  if (target.size() < shape.size()) return refuse();
  Window window{.origin = Shape(shape.size(), 0)};
  const int added = static_cast<int>(target.size() - shape.size());
  for (int i = 0; i < std::ssize(target); ++i) {
    const int dim = i - added;
    if (dim < 0) {
      window.axes.push_back({kNew, target[i], 0});
    } else if (target[i] == shape[dim] || target[i] == -1) {
      window.axes.push_back({dim, shape[dim], 1});
    } else if (shape[dim] == 1) {
      window.axes.push_back({dim, target[i], 0});
    } else {
      return refuse();
    }
  }
  TDICT_RETURN_IF_ERROR(CountElements(window.shape()).status());
  return window;
}

Shape Window::shape() const {
  Shape sizes;
  for (const Axis& axis : axes) sizes.push_back(axis.size);
  return sizes;
}

int Window::AxisOf(int base_dim) const {
  for (int i = 0; i < std::ssize(axes); ++i) {
    if (axes[i].base_dim == base_dim) return i;
  }
  return -1;
}

bool Window::IsWhole(Dims base) const {
  if (axes.size() != origin.size()) return false;
  for (int d = 0; d < std::ssize(axes); ++d) {
    if (axes[d].base_dim != d || axes[d].size != base[d] || axes[d].step != 1)
      return false;
  }
  return true;
}

bool Window::Repeats() const {
  return std::any_of(axes.begin(), axes.end(), [](const Axis& axis) {
    return axis.size > 1 && axis.step == 0;
  });
}

Window Window::Extended(Dims base) const {
  Window window = *this;
  for (int d = static_cast<int>(origin.size()); d < std::ssize(base); ++d) {
    window.origin.push_back(0);
    window.axes.push_back({d, base[d], 1});
  }
  return window;
}

Window Window::Without(int base_dim) const {
  Window window{.origin = origin};
  window.origin.erase(window.origin.begin() + base_dim);
  for (Axis axis : axes) {
    if (axis.base_dim == base_dim) continue;
    if (axis.base_dim > base_dim) --axis.base_dim;
    window.axes.push_back(axis);
  }
  return window;
}

Window Window::Then(const Window& next) const {
  const Window full = next.Extended(shape());
  Window window{.origin = origin};
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].base_dim != kNew)
      window.origin[axes[i].base_dim] += full.origin[i] * axes[i].step;
  }
  for (const Axis& axis : full.axes) {
    const Axis inner = axis.base_dim == kNew ? Axis{} : axes[axis.base_dim];
    window.axes.push_back({inner.base_dim, axis.size, axis.step * inner.step});
  }
  return window;
}

int64_t Window::Apply(Dims base, Dims base_strides, Shape& sizes,
                      Shape& strides) const {
  int64_t offset = 0;
  for (size_t d = 0; d < origin.size(); ++d)
    offset += origin[d] * base_strides[d];
  bool empty = false;
  for (const Axis& axis : axes) {
    sizes.push_back(axis.size);
    strides.push_back(
        axis.base_dim == kNew ? 0 : axis.step * base_strides[axis.base_dim]);
    empty |= axis.size == 0;
  }
  for (size_t d = origin.size(); d < base.size(); ++d) {
    sizes.push_back(base[d]);
    strides.push_back(base_strides[d]);
    empty |= base[d] == 0;
  }
  // An empty view has no first element, and must not point outside its storage.
  return empty ? 0 : offset;
}

absl::StatusOr<std::vector<Window>> UnbindWindows(Dims shape, int dim) {
  TDICT_ASSIGN_OR_RETURN(dim, WrapDim(dim, shape.size()));
  TDICT_RETURN_IF_ERROR(CheckPieces(shape[dim]));
  std::vector<Window> windows;
  windows.reserve(shape[dim]);
  for (int64_t i = 0; i < shape[dim]; ++i)
    windows.push_back(Window::Select(shape, dim, i));
  return windows;
}

absl::StatusOr<std::vector<Window>> SplitWindows(Dims shape, int64_t size,
                                                 int dim) {
  TDICT_ASSIGN_OR_RETURN(dim, WrapDim(dim, shape.size()));
  if (size <= 0) return Invalid("cannot split into pieces of size ", size);
  const int64_t count = std::max<int64_t>(CeilDiv(shape[dim], size), 1);
  TDICT_RETURN_IF_ERROR(CheckPieces(count));
  std::vector<int64_t> sizes(count, size);
  sizes.back() = shape[dim] - (count - 1) * size;
  return SplitWindows(shape, sizes, dim);
}

absl::StatusOr<std::vector<Window>> SplitWindows(Dims shape, Dims sizes,
                                                 int dim) {
  TDICT_ASSIGN_OR_RETURN(dim, WrapDim(dim, shape.size()));
  std::vector<Window> windows;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > shape[dim] - start) break;
    windows.push_back(Window::Narrow(shape, dim, start, size));
    start += size;
  }
  if (windows.size() != sizes.size() || start != shape[dim]) {
    return Invalid("sizes ", ShapeToString(sizes),
                   " do not add up to dimension ", dim, " of ",
                   ShapeToString(shape));
  }
  return windows;
}

absl::StatusOr<std::vector<Window>> ChunkWindows(Dims shape, int64_t count,
                                                 int dim) {
  TDICT_ASSIGN_OR_RETURN(dim, WrapDim(dim, shape.size()));
  if (count <= 0) return Invalid("cannot split into ", count, " chunks");
  if (shape[dim] > 0)
    return SplitWindows(shape, CeilDiv(shape[dim], count), dim);
  TDICT_RETURN_IF_ERROR(CheckPieces(count));
  return std::vector<Window>(count, Window::Whole(shape));
}

absl::StatusOr<Rows> Rows::Resolve(Dims shape, int dim,
                                   absl::Span<const int64_t> positions) {
  TDICT_ASSIGN_OR_RETURN(dim, WrapDim(dim, shape.size()));
  const int64_t size = shape[dim];
  bool plain = true;
  for (const int64_t position : positions)
    plain &= static_cast<uint64_t>(position) < static_cast<uint64_t>(size);
  Rows rows(dim, positions);
  if (plain) return rows;
  rows.wrapped_.reserve(positions.size());
  for (const int64_t position : positions) {
    if (position < -size || position >= size)
      return BadPosition(position, dim, shape);
    rows.wrapped_.push_back(position < 0 ? position + size : position);
  }
  return rows;
}

}  // namespace tdict::internal
