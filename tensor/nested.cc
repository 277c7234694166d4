#include "tdict/tensor/nested.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/tensor/internal/join.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"
#include "tdict/tensor/internal/overlap.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Dims;
using internal::Invalid;
using internal::TypeString;
using internal::ViewOf;
using internal::Window;

const int64_t* Integers(const Tensor& table) {
  return reinterpret_cast<const int64_t*>(table.data());
}
int64_t* MutableIntegers(const Tensor& table) {
  return reinterpret_cast<int64_t*>(internal::WritableData(table));
}

Dims Row(const Tensor& shapes, int64_t i) {
  const int64_t rank = shapes.shape()[1];
  return {Integers(shapes) + i * rank, static_cast<size_t>(rank)};
}

// Tables are copied, so that nobody can change one after it has been checked.
absl::StatusOr<Tensor> PrivateTable(const Tensor& table, int rank,
                                    std::string_view what) {
  if (!IsInteger(table.dtype()) || table.rank() != rank) {
    return Invalid("the ", what, " of a nested tensor must be integers in ",
                   rank, " dimensions, but are ", TypeString(table));
  }
  if (table.numel() == 0 && table.shape()[0] > kMaxEntries)
    return Invalid("a nested tensor cannot have ", table.shape()[0],
                   " components of rank 0");
  if (rank == 2 && table.shape()[1] > kMaxRank)
    return Invalid("components cannot have ", table.shape()[1], " dimensions");
  TDICT_ASSIGN_OR_RETURN(const Tensor copy, table.To(DType::kInt64));
  return copy.AsReadOnly();
}

// Where each component starts when they lie end to end.
absl::StatusOr<Tensor> PackedOffsets(const Tensor& shapes,
                                     std::optional<int> ragged_axis) {
  const int64_t count = shapes.shape()[0];
  TDICT_ASSIGN_OR_RETURN(const Tensor offsets,
                         Tensor::Empty(DType::kInt64, {count + 1}));
  int64_t* const starts = MutableIntegers(offsets);
  starts[0] = 0;
  for (int64_t i = 0; i < count; ++i) {
    TDICT_ASSIGN_OR_RETURN(const int64_t elements,
                           CountElements(Row(shapes, i)));
    if (__builtin_add_overflow(
            starts[i], ragged_axis ? Row(shapes, i)[*ragged_axis] : elements,
            &starts[i + 1])) {
      return Invalid("a nested tensor has too many elements");
    }
  }
  return offsets.AsReadOnly();
}

absl::Status CheckSpan(int64_t component, int64_t start, int64_t length,
                       int64_t limit) {
  if (start >= 0 && length >= 0 && start <= limit && length <= limit - start)
    return absl::OkStatus();
  return internal::OutOfRange(
      "component ", component, " of a nested tensor has offset ", start,
      " and length ", length, ", but its values have length ", limit);
}

}  // namespace

absl::StatusOr<int64_t> NestedTensor::CountValues(const Tensor& shapes) {
  TDICT_ASSIGN_OR_RETURN(const Tensor table, PrivateTable(shapes, 2, "shapes"));
  TDICT_ASSIGN_OR_RETURN(const Tensor offsets,
                         PackedOffsets(table, std::nullopt));
  return Integers(offsets)[offsets.numel() - 1];
}

absl::StatusOr<NestedTensor> NestedTensor::Strided(
    const Tensor& values, const Tensor& shapes,
    const std::optional<Tensor>& offsets) {
  if (values.rank() != 1)
    return Invalid(
        "the values of a strided nested tensor must be 1-D, but are ",
        TypeString(values));
  TDICT_ASSIGN_OR_RETURN(const Tensor table, PrivateTable(shapes, 2, "shapes"));
  TDICT_ASSIGN_OR_RETURN(const Tensor starts,
                         offsets ? PrivateTable(*offsets, 1, "offsets")
                                 : PackedOffsets(table, std::nullopt));
  const int64_t count = table.shape()[0];
  if (starts.numel() != count + 1)
    return Invalid(count, " components need ", count + 1, " offsets, but have ",
                   starts.numel());
  for (int64_t i = 0; i < count; ++i) {
    TDICT_ASSIGN_OR_RETURN(const int64_t length, CountElements(Row(table, i)));
    TDICT_RETURN_IF_ERROR(
        CheckSpan(i, Integers(starts)[i], length, values.numel()));
  }
  return NestedTensor({.values = values, .offsets = starts, .sizes = table});
}

absl::StatusOr<NestedTensor> NestedTensor::Jagged(
    const Tensor& values, const Tensor& offsets, int ragged_axis,
    const std::optional<Tensor>& lengths) {
  TDICT_ASSIGN_OR_RETURN(
      ragged_axis,
      internal::Annotate(internal::WrapDim(ragged_axis, values.rank()),
                         "the ragged axis"));
  Parts parts{.values = values, .ragged_axis = ragged_axis};
  TDICT_ASSIGN_OR_RETURN(parts.offsets, PrivateTable(offsets, 1, "offsets"));
  const int64_t count = parts.offsets.numel() - 1;
  if (count < 0) return Invalid("a jagged tensor needs at least one offset");
  if (lengths) {
    TDICT_ASSIGN_OR_RETURN(parts.sizes, PrivateTable(*lengths, 1, "lengths"));
    if (lengths->numel() != count)
      return Invalid(count + 1, " offsets need ", count, " lengths, but have ",
                     lengths->numel());
  }
  NestedTensor nested(std::move(parts));
  const int64_t limit = values.shape()[ragged_axis];
  // The offsets come first, so that their differences cannot overflow.
  for (int64_t i = 0; i <= count; ++i)
    TDICT_RETURN_IF_ERROR(CheckSpan(i, nested.Start(i), 0, limit));
  for (int64_t i = 0; i < count; ++i)
    TDICT_RETURN_IF_ERROR(
        CheckSpan(i, nested.Start(i), nested.Length(i), limit));
  return nested;
}

absl::StatusOr<NestedTensor> NestedTensor::EmptyWithShapes(
    const Tensor& shapes) const {
  Parts parts{.ragged_axis = ragged_axis()};
  TDICT_ASSIGN_OR_RETURN(parts.offsets, PackedOffsets(shapes, ragged_axis()));
  const int64_t total = Integers(parts.offsets)[shapes.shape()[0]];
  TDICT_ASSIGN_OR_RETURN(
      parts.values,
      Tensor::Empty(dtype(),
                    internal::WithSize(values().shape(),
                                       ragged_axis().value_or(0), total)));
  if (!ragged_axis()) parts.sizes = shapes.AsReadOnly();
  return NestedTensor(std::move(parts));
}

absl::StatusOr<NestedTensor> NestedTensor::FromComponents(
    absl::Span<const Tensor> components, std::optional<int> ragged_axis) {
  if (components.empty())
    return Invalid(
        "without components there is no dtype; use Strided() or Jagged()");
  const Tensor& first = components[0];
  if (ragged_axis) {
    TDICT_ASSIGN_OR_RETURN(
        ragged_axis,
        internal::Annotate(internal::WrapDim(*ragged_axis, first.rank()),
                           "the ragged axis"));
  }
  TDICT_ASSIGN_OR_RETURN(
      const Tensor shapes,
      Tensor::Empty(DType::kInt64, {std::ssize(components), first.rank()}));
  for (size_t i = 0; i < components.size(); ++i) {
    const Shape& shape = components[i].shape();
    if (components[i].dtype() != first.dtype() ||
        components[i].rank() != first.rank() ||
        (ragged_axis && internal::WithSize(first.shape(), *ragged_axis,
                                           shape[*ragged_axis]) != shape)) {
      return Invalid("component ", i, " is ", TypeString(components[i]),
                     ", which cannot be nested with ", TypeString(first));
    }
    std::copy(shape.begin(), shape.end(),
              MutableIntegers(shapes) + i * shape.size());
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor flat, Tensor::Empty(first.dtype(), {0}));
  const NestedTensor model(
      {.values = ragged_axis ? first : flat, .ragged_axis = ragged_axis});
  TDICT_ASSIGN_OR_RETURN(NestedTensor nested, model.EmptyWithShapes(shapes));
  for (int64_t i = 0; i < nested.size(); ++i)
    TDICT_RETURN_IF_ERROR(
        internal::WriteChecked(nested.ComponentAt(i), components[i]));
  return nested;
}

absl::StatusOr<NestedTensor> NestedTensor::FromPadded(
    const Tensor& padded, const Tensor& shapes,
    std::optional<int> ragged_axis) {
  TDICT_ASSIGN_OR_RETURN(const Tensor table, PrivateTable(shapes, 2, "shapes"));
  if (padded.rank() == 0 ||
      table.shape() != Shape{padded.shape()[0], padded.rank() - 1}) {
    return Invalid("a table of shape ", ShapeToString(table.shape()),
                   " cannot describe the rows of ", TypeString(padded));
  }
  std::vector<Tensor> components;
  for (int64_t i = 0; i < padded.shape()[0]; ++i) {
    Window corner = Window::Select(padded.shape(), 0, i);
    for (size_t d = 0; d < corner.axes.size(); ++d) {
      TDICT_RETURN_IF_ERROR(
          CheckSpan(i, 0, Row(table, i)[d], corner.axes[d].size));
      corner.axes[d].size = Row(table, i)[d];
    }
    components.push_back(ViewOf(padded, corner));
  }
  return FromComponents(components, ragged_axis);
}

int NestedTensor::component_rank() const {
  return ragged_axis() ? values().rank()
                       : static_cast<int>(parts_->sizes->shape()[1]);
}

int64_t NestedTensor::Start(int64_t position) const {
  return Integers(offsets())[position];
}

int64_t NestedTensor::Length(int64_t position) const {
  if (!parts_->sizes) return Start(position + 1) - Start(position);
  return ragged_axis() ? Integers(*parts_->sizes)[position]
                       : internal::Product(Row(*parts_->sizes, position));
}

Tensor NestedTensor::ComponentAt(int64_t position) const {
  Tensor span = ViewOf(
      values(), Window::Narrow(values().shape(), ragged_axis().value_or(0),
                               Start(position), Length(position)));
  if (ragged_axis()) return span;
  const Dims shape = Row(*parts_->sizes, position);
  Shape strides = internal::RowMajorStrides(shape);
  if (span.numel() > 1) {
    for (int64_t& stride : strides) stride *= span.strides()[0];
  }
  return internal::TensorAccess::WithLayout(
      span, Shape(shape.begin(), shape.end()), std::move(strides));
}

absl::StatusOr<Tensor> NestedTensor::Shapes() const {
  if (!ragged_axis()) return *parts_->sizes;
  TDICT_ASSIGN_OR_RETURN(
      Tensor shapes, Tensor::Empty(DType::kInt64, {size(), values().rank()}));
  for (int64_t i = 0; i < size(); ++i) {
    int64_t* const row = MutableIntegers(shapes) + i * values().rank();
    std::copy(values().shape().begin(), values().shape().end(), row);
    row[*ragged_axis()] = Length(i);
  }
  return shapes;
}

int64_t NestedTensor::numel() const {
  int64_t length = 0;
  for (int64_t i = 0; i < size(); ++i) length += Length(i);
  return internal::Product(
      internal::WithSize(values().shape(), ragged_axis().value_or(0), length));
}

bool NestedTensor::is_packed() const {
  if (Start(0) != 0 ||
      Start(size()) != values().shape()[ragged_axis().value_or(0)])
    return false;
  for (int64_t i = 0; i < size() && parts_->sizes; ++i) {
    if (Start(i) + Length(i) != Start(i + 1)) return false;
  }
  return true;
}

absl::StatusOr<Tensor> NestedTensor::Component(int64_t position) const {
  TDICT_ASSIGN_OR_RETURN(const Window window,
                         Window::Index({size()}, {position}));
  return ComponentAt(window.origin[0]);
}

absl::StatusOr<std::vector<Tensor>> NestedTensor::Unbind() const {
  std::vector<Tensor> components;
  components.reserve(size());
  for (int64_t i = 0; i < size(); ++i) components.push_back(ComponentAt(i));
  return components;
}

absl::StatusOr<NestedTensor> NestedTensor::Index(Slice slice) const {
  TDICT_ASSIGN_OR_RETURN(const Window window, Window::Index({size()}, {slice}));
  const int64_t first = window.origin[0];
  const auto [dim, count, step] = window.axes[0];
  Parts parts = *parts_;
  if (step == 1) {
    parts.offsets = ViewOf(
        offsets(), Window::Narrow(offsets().shape(), 0, first, count + 1));
    if (parts.sizes) parts.sizes = ViewOf(*parts.sizes, window);
    return NestedTensor(std::move(parts));
  }
  std::vector<int64_t> starts;
  std::vector<int64_t> lengths;
  for (int64_t i = 0; i < count; ++i) {
    starts.push_back(Start(first + i * step));
    lengths.push_back(Length(first + i * step));
  }
  starts.push_back(starts.back() + lengths.back());
  TDICT_ASSIGN_OR_RETURN(const Tensor new_offsets,
                         Tensor::FromValues<int64_t>(starts));
  if (!ragged_axis())
    return Strided(values(), ViewOf(*parts.sizes, window), new_offsets);
  TDICT_ASSIGN_OR_RETURN(const Tensor new_lengths,
                         Tensor::FromValues<int64_t>(lengths));
  return Jagged(values(), new_offsets, *ragged_axis(), new_lengths);
}

NestedTensor NestedTensor::AsReadOnly() const {
  return *WithValues(values().AsReadOnly());
}

absl::StatusOr<NestedTensor> NestedTensor::WithValues(
    const Tensor& values) const {
  if (values.shape() != parts_->values.shape()) {
    return Invalid("the values of this nested tensor must have shape ",
                   ShapeToString(parts_->values.shape()), ", but are ",
                   TypeString(values));
  }
  Parts parts = *parts_;
  parts.values = values;
  return NestedTensor(std::move(parts));
}

absl::StatusOr<NestedTensor> NestedTensor::Gather(
    absl::Span<const int64_t> rows) const {
  TDICT_ASSIGN_OR_RETURN(const auto resolved,
                         internal::Rows::Resolve({size()}, 0, rows));
  const absl::Span<const int64_t> positions = resolved.positions();
  const int rank = component_rank();
  TDICT_ASSIGN_OR_RETURN(const Tensor shapes,
                         Tensor::Empty(DType::kInt64, {resolved.size(), rank}));
  const auto* starts = reinterpret_cast<const int64_t*>(offsets().data());
  for (const int64_t position : positions)
    __builtin_prefetch(starts + position * offsets().strides()[0]);
  for (int64_t i = 0; i < resolved.size(); ++i) {
    const Dims shape = ragged_axis() ? Dims(values().shape())
                                     : Row(*parts_->sizes, positions[i]);
    std::copy(shape.begin(), shape.end(), MutableIntegers(shapes) + i * rank);
    if (ragged_axis())
      MutableIntegers(shapes)[i * rank + *ragged_axis()] = Length(positions[i]);
  }
  TDICT_ASSIGN_OR_RETURN(NestedTensor out, EmptyWithShapes(shapes));
  if (out.values().numel() == 0) return out;
  if (internal::IsOnDisk(values().storage())) {
    values().storage().backing()->prefetcher.RequestIfCold(
        positions,
        [&](absl::Span<const int64_t> some, internal::PageList& pages) {
          for (const int64_t position : some)
            internal::ListPages(ComponentAt(position), nullptr, pages);
        });
  }
  const bool runs = ragged_axis().value_or(0) == 0 && values().is_contiguous();
  const int64_t step = out.values().strides()[0] * ElementSize(dtype());
  internal::ParallelRanges(
      out.size(), out.values().nbytes(), [&](int64_t begin, int64_t end) {
        // Random components miss the cache, so one ahead is requested while
        // another is copied.
        const auto prefetch = [&](int64_t i) {
          const std::byte* first = values().data() + Start(positions[i]) * step;
          const int64_t bytes = std::min<int64_t>(out.Length(i) * step, 2048);
          for (int64_t at = 0; at < bytes; at += 64)
            __builtin_prefetch(first + at);
        };
        for (int64_t i = begin; i < end; ++i) {
          if (runs) {
            if (constexpr int64_t kAhead = 4; i + kAhead < end)
              prefetch(i + kAhead);
            internal::CopyBytes(
                internal::WritableData(out.values()) + out.Start(i) * step,
                values().data() + Start(positions[i]) * step,
                out.Length(i) * step);
          } else {
            // New memory cannot overlap, so this cannot fail.
            internal::WriteChecked(out.ComponentAt(i),
                                   ComponentAt(positions[i]))
                .IgnoreError();
          }
        }
      });
  return out;
}

absl::StatusOr<NestedTensor> NestedTensor::Clone() const {
  std::vector<int64_t> rows(size());
  std::iota(rows.begin(), rows.end(), 0);
  return Gather(rows);
}

absl::StatusOr<NestedTensor> NestedTensor::To(DType dtype) const {
  TDICT_ASSIGN_OR_RETURN(const NestedTensor packed, Packed());
  TDICT_ASSIGN_OR_RETURN(const Tensor converted, packed.values().To(dtype));
  return packed.WithValues(converted);
}

absl::StatusOr<NestedTensor> NestedTensor::Packed() const {
  for (int64_t i = 0; i + 1 < size(); ++i) {
    if (Start(i) + Length(i) != Start(i + 1)) {
      TDICT_ASSIGN_OR_RETURN(const NestedTensor copy, Clone());
      return copy.AsReadOnly();
    }
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor shapes, Shapes());
  Parts parts{.ragged_axis = ragged_axis()};
  TDICT_ASSIGN_OR_RETURN(parts.offsets, PackedOffsets(shapes, ragged_axis()));
  parts.values = ViewOf(
      values(), Window::Narrow(values().shape(), ragged_axis().value_or(0),
                               Start(0), Integers(parts.offsets)[size()]));
  if (!ragged_axis()) parts.sizes = shapes;
  return NestedTensor(std::move(parts));
}

absl::StatusOr<Tensor> NestedTensor::ToPadded(Scalar padding) const {
  TDICT_ASSIGN_OR_RETURN(const Tensor shapes, Shapes());
  Shape largest = ragged_axis()
                      ? internal::WithSize(values().shape(), *ragged_axis(), 0)
                      : Shape(component_rank(), 0);
  for (int64_t i = 0; i < size(); ++i) {
    for (size_t d = 0; d < largest.size(); ++d)
      largest[d] = std::max(largest[d], Row(shapes, i)[d]);
  }
  TDICT_ASSIGN_OR_RETURN(
      Tensor padded,
      Tensor::Full(dtype(), internal::Concat({size()}, largest), padding));
  for (int64_t i = 0; i < size(); ++i) {
    Window corner = Window::Select(padded.shape(), 0, i);
    for (size_t d = 0; d < largest.size(); ++d)
      corner.axes[d].size = Row(shapes, i)[d];
    TDICT_RETURN_IF_ERROR(
        internal::WriteChecked(ViewOf(padded, corner), ComponentAt(i)));
  }
  return padded;
}

absl::Status NestedTensor::Write(const NestedTensor& source) const {
  TDICT_RETURN_IF_ERROR(internal::CheckWritable(values()));
  if (source.size() != size() || source.dtype() != dtype())
    return Invalid("cannot write ", source.ToString(), " to ", ToString());
  for (int64_t i = 0; i < size(); ++i) {
    if (source.ComponentAt(i).shape() != ComponentAt(i).shape()) {
      return Invalid("cannot write ", TypeString(source.ComponentAt(i)),
                     " to component ", i, ", which is ",
                     TypeString(ComponentAt(i)));
    }
  }
  TDICT_ASSIGN_OR_RETURN(const NestedTensor from,
                         internal::MayOverlap(values(), source.values())
                             ? source.Clone()
                             : source);
  for (int64_t i = 0; i < size(); ++i)
    TDICT_RETURN_IF_ERROR(
        internal::WriteChecked(ComponentAt(i), from.ComponentAt(i)));
  return absl::OkStatus();
}

absl::Status NestedTensor::Fill(Scalar value) const {
  if (is_packed()) return values().Fill(value);
  for (int64_t i = 0; i < size(); ++i)
    TDICT_RETURN_IF_ERROR(ComponentAt(i).Fill(value));
  return absl::OkStatus();
}

std::string NestedTensor::ToString() const {
  std::string text =
      absl::StrCat(ragged_axis() ? "jagged " : "nested ", dtype(), "[", size());
  for (int d = 0; d < component_rank(); ++d) {
    absl::StrAppend(&text, ", ",
                    ragged_axis().value_or(d) == d
                        ? "*"
                        : absl::StrCat(values().shape()[d]));
  }
  return text + "]";
}

absl::StatusOr<NestedTensor> Cat(absl::Span<const NestedTensor> tensors) {
  if (tensors.empty()) return Invalid("there are no nested tensors to join");
  const NestedTensor& first = tensors[0];
  std::vector<Tensor> parts;
  for (const NestedTensor& tensor : tensors) {
    if (tensor.ragged_axis() != first.ragged_axis() ||
        tensor.component_rank() != first.component_rank()) {
      return Invalid("cannot join ", tensor.ToString(), " with ",
                     first.ToString());
    }
    TDICT_ASSIGN_OR_RETURN(const NestedTensor packed, tensor.Packed());
    parts.push_back(packed.values());
    TDICT_ASSIGN_OR_RETURN(parts.emplace_back(), packed.Shapes());
  }
  std::vector<const Tensor*> values;
  std::vector<const Tensor*> tables;
  for (size_t i = 0; i < parts.size(); ++i)
    (i % 2 == 0 ? values : tables).push_back(&parts[i]);
  NestedTensor::Parts joined{.ragged_axis = first.ragged_axis()};
  TDICT_ASSIGN_OR_RETURN(
      joined.values, internal::JoinTensors(values, internal::Join::kCat,
                                           first.ragged_axis().value_or(0)));
  TDICT_ASSIGN_OR_RETURN(
      const Tensor shapes,
      internal::JoinTensors(tables, internal::Join::kCat, 0));
  TDICT_ASSIGN_OR_RETURN(joined.offsets,
                         PackedOffsets(shapes, first.ragged_axis()));
  if (!first.ragged_axis()) joined.sizes = shapes.AsReadOnly();
  return NestedTensor(std::move(joined));
}

}  // namespace tdict
