// The methods of Tensor that move elements.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/kernels/cast.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"
#include "tdict/tensor/internal/overlap.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/tensor.h"

namespace tdict {
namespace internal {
namespace {

// The strides of `source` when it is broadcast to `shape`, which it can be.
Shape BroadcastStrides(const Tensor& source, Dims shape) {
  Shape strides(shape.size(), 0);
  for (size_t back = 1; back <= std::min(shape.size(), source.shape().size());
       ++back) {
    const size_t dim = source.shape().size() - back;
    if (source.shape()[dim] != 1)
      strides[shape.size() - back] = source.strides()[dim];
  }
  return strides;
}

void CopyOrCast(const Tensor& to, const Tensor& source) {
  if (to.dtype() == source.dtype() && to.shape() == source.shape() &&
      to.is_contiguous() && source.is_contiguous()) {
    return CopyBytes(WritableData(to), source.data(), to.nbytes());
  }
  const Shape strides = BroadcastStrides(source, to.shape());
  if (to.dtype() == source.dtype()) {
    return CopyPlan(to.shape(), to.strides(), strides, ElementSize(to.dtype()))
        .Run(WritableData(to), source.data());
  }
  ForEachRun(
      to.shape(),
      {OperandOf(to), {source.data(), strides, ElementSize(source.dtype())}},
      Order::kAnyThread, [&](const Run* runs, int64_t count) {
        CastRun(to.dtype(), runs[0].data, runs[0].step, source.dtype(),
                runs[1].data, runs[1].step, count);
      });
}

// Rows that a copy overwrites as it goes would no longer be the checked ones.
absl::Span<const int64_t> StableRows(const Rows& rows, const Tensor& written,
                                     std::vector<int64_t>& copy) {
  const absl::Span<const int64_t> positions = rows.positions();
  const auto first = reinterpret_cast<uintptr_t>(positions.data());
  const auto begin = reinterpret_cast<uintptr_t>(written.storage().data());
  if (first >= begin + written.storage().size() ||
      first + positions.size() * sizeof(int64_t) <= begin)
    return positions;
  copy.assign(positions.begin(), positions.end());
  return copy;
}

absl::Status CheckOutput(const Tensor& out, DType dtype, Dims shape) {
  TDICT_RETURN_IF_ERROR(CheckWritable(out));
  if (out.dtype() == dtype && Dims(out.shape()) == shape)
    return absl::OkStatus();
  return Invalid("the output is ", TypeString(out), ", but the result is ",
                 TypeString(dtype, shape));
}

// `tensor` with the dimensions of `mask` merged into one, and the rows to take.
absl::StatusOr<std::pair<Tensor, std::vector<int64_t>>> Masked(
    const Tensor& tensor, const Tensor& mask) {
  TDICT_ASSIGN_OR_RETURN(std::vector<int64_t> rows,
                         MaskPositions(mask, tensor.shape()));
  TDICT_ASSIGN_OR_RETURN(
      Tensor flat,
      tensor.Reshape(
          Concat({mask.numel()}, Dims(tensor.shape()).subspan(mask.rank()))));
  return std::pair(std::move(flat), std::move(rows));
}

}  // namespace

absl::Status CheckWritable(const Tensor& tensor) {
  if (tensor.access() == Access::kReadOnly) {
    return Precondition("cannot write to read-only ", TypeString(tensor),
                        "; open it with Access::kReadWrite, or Clone() it");
  }
  if (IsBroadcast(tensor.shape(), tensor.strides())) {
    return Precondition("cannot write to ", TypeString(tensor),
                        ", which is expanded and repeats its elements");
  }
  return absl::OkStatus();
}

absl::Status CheckSource(DType dtype, Dims shape, const Tensor& source) {
  const Shape& given = source.shape();
  bool fits = source.dtype() == dtype;
  for (size_t back = 1; back <= given.size(); ++back) {
    const int64_t size = given[given.size() - back];
    fits &= size == 1 ||
            (back <= shape.size() && size == shape[shape.size() - back]);
  }
  if (fits) return absl::OkStatus();
  return Invalid("cannot write ", TypeString(source), " to ",
                 TypeString(dtype, shape),
                 source.dtype() == dtype ? "" : "; convert it with To()");
}

absl::Status WriteChecked(const Tensor& to, const Tensor& source) {
  if (!MayOverlap(to, source)) {
    CopyOrCast(to, source);
  } else if (to.data() != source.data() || to.dtype() != source.dtype() ||
             to.shape() != source.shape() || to.strides() != source.strides()) {
    TDICT_ASSIGN_OR_RETURN(const Tensor copy, source.Clone());
    CopyOrCast(to, copy);
  }
  return absl::OkStatus();
}

absl::Status ScatterChecked(const Tensor& to, const Rows& rows,
                            const Tensor& source) {
  if (MayOverlap(to, source)) {
    TDICT_ASSIGN_OR_RETURN(const Tensor copy, source.Clone());
    return ScatterChecked(to, rows, copy);
  }
  const Shape shape = WithSize(to.shape(), rows.dim(), rows.size());
  std::vector<int64_t> spare;
  CopyPlan(shape, to.strides(), BroadcastStrides(source, shape),
           ElementSize(to.dtype()), rows.dim())
      .Scatter(WritableData(to), source.data(), StableRows(rows, to, spare));
  return absl::OkStatus();
}

absl::Status GatherChecked(const Tensor& from, const Rows& rows,
                           const Tensor& out) {
  if (MayOverlap(from, out)) {
    TDICT_ASSIGN_OR_RETURN(const Tensor copy, GatherNew(from, rows));
    return WriteChecked(out, copy);
  }
  std::vector<int64_t> spare;
  PlaceRows(from, Rows(rows.dim(), StableRows(rows, out, spare)), {}, out);
  return absl::OkStatus();
}

void PlaceRows(const Tensor& from, const Rows& rows,
               absl::Span<const int64_t> places, const Tensor& out) {
  CopyPlan(out.shape(), out.strides(), from.strides(),
           ElementSize(from.dtype()), rows.dim())
      .Gather(WritableData(out), from.data(), rows.positions(), places);
}

void ListPages(const Tensor& tensor, const Rows* rows, PageList& pages) {
  if (!IsOnDisk(tensor.storage())) return;
  if (rows == nullptr) return pages.Add(tensor.shape(), OperandOf(tensor));
  pages.Add(tensor.shape(), OperandOf(tensor), rows->dim(), rows->positions());
}

namespace {

void RequestIfCold(const Tensor& tensor, const Rows& rows) {
  if (!IsOnDisk(tensor.storage())) return;
  tensor.storage().backing()->prefetcher.RequestIfCold(
      rows.positions(), [&](absl::Span<const int64_t> some, PageList& pages) {
        pages.Add(tensor.shape(), OperandOf(tensor), rows.dim(), some);
      });
}

}  // namespace

absl::StatusOr<Tensor> GatherNew(const Tensor& from, const Rows& rows) {
  absl::StatusOr<Tensor> out = Tensor::Empty(
      from.dtype(), WithSize(from.shape(), rows.dim(), rows.size()));
  if (out.ok()) TDICT_RETURN_IF_ERROR(GatherChecked(from, rows, *out));
  return out;
}

absl::StatusOr<std::vector<int64_t>> MaskPositions(const Tensor& mask,
                                                   Dims shape) {
  if (mask.dtype() != DType::kBool || !StartsWith(shape, mask.shape())) {
    return Invalid("a mask must be bool and have the leading dimensions of ",
                   ShapeToString(shape), ", but is ", TypeString(mask));
  }
  std::vector<int64_t> positions;
  int64_t start = 0;
  ForEachRun(mask.shape(), {OperandOf(mask)}, Order::kRowMajor,
             [&](const Run* runs, int64_t count) {
               for (int64_t i = 0; i < count; ++i) {
                 if (runs[0].At<uint8_t>(i) != 0)
                   positions.push_back(start + i);
               }
               start += count;
             });
  return positions;
}

absl::StatusOr<Tensor> Repeated(DType dtype, const Shape& shape,
                                const Scalar& value) {
  TDICT_RETURN_IF_ERROR(value.CheckFits(dtype));
  TDICT_ASSIGN_OR_RETURN(const Tensor element, Tensor::Empty(dtype, {}));
  value.Store(dtype, WritableData(element));
  return element.Expand(shape);
}

}  // namespace internal

using internal::Rows;

absl::StatusOr<Tensor> Tensor::Clone() const { return To(dtype_); }

absl::StatusOr<Tensor> Tensor::To(DType dtype) const {
  TDICT_ASSIGN_OR_RETURN(Tensor copy, Empty(dtype, shape_));
  internal::CopyOrCast(copy, *this);
  return copy;
}

absl::StatusOr<Tensor> Tensor::Contiguous() const {
  if (is_contiguous()) return *this;
  TDICT_ASSIGN_OR_RETURN(const Tensor copy, Clone());
  return copy.AsReadOnly();
}

absl::StatusOr<Tensor> Tensor::Gather(absl::Span<const int64_t> rows,
                                      int dim) const {
  TDICT_ASSIGN_OR_RETURN(const Rows resolved, Rows::Resolve(shape_, dim, rows));
  internal::RequestIfCold(*this, resolved);
  return internal::GatherNew(*this, resolved);
}

absl::Status Tensor::GatherInto(absl::Span<const int64_t> rows,
                                const Tensor& out, int dim) const {
  TDICT_ASSIGN_OR_RETURN(const Rows resolved, Rows::Resolve(shape_, dim, rows));
  TDICT_RETURN_IF_ERROR(internal::CheckOutput(
      out, dtype_,
      internal::WithSize(shape_, resolved.dim(), resolved.size())));
  internal::RequestIfCold(*this, resolved);
  return internal::GatherChecked(*this, resolved, out);
}

absl::StatusOr<Tensor> Tensor::MaskedSelect(const Tensor& mask) const {
  TDICT_ASSIGN_OR_RETURN(const auto masked, internal::Masked(*this, mask));
  return masked.first.Gather(masked.second);
}

absl::Status Tensor::MaskedSelectInto(const Tensor& mask,
                                      const Tensor& out) const {
  TDICT_ASSIGN_OR_RETURN(const auto masked, internal::Masked(*this, mask));
  return masked.first.GatherInto(masked.second, out);
}

absl::Status Tensor::Write(const Tensor& source) const {
  TDICT_RETURN_IF_ERROR(internal::CheckWritable(*this));
  TDICT_RETURN_IF_ERROR(internal::CheckSource(dtype_, shape_, source));
  return internal::WriteChecked(*this, source);
}

absl::Status Tensor::WriteAt(IndexSpan index, const Tensor& source) const {
  TDICT_ASSIGN_OR_RETURN(const Tensor view, Index(index));
  return view.Write(source);
}

absl::Status Tensor::Scatter(absl::Span<const int64_t> rows,
                             const Tensor& source, int dim) const {
  TDICT_ASSIGN_OR_RETURN(const Rows resolved, Rows::Resolve(shape_, dim, rows));
  TDICT_RETURN_IF_ERROR(internal::CheckWritable(*this));
  TDICT_RETURN_IF_ERROR(internal::CheckSource(
      dtype_, internal::WithSize(shape_, resolved.dim(), resolved.size()),
      source));
  return internal::ScatterChecked(*this, resolved, source);
}

absl::Status Tensor::WriteCast(const Tensor& source) const {
  TDICT_RETURN_IF_ERROR(internal::CheckWritable(*this));
  TDICT_RETURN_IF_ERROR(internal::CheckSource(source.dtype(), shape_, source));
  return internal::WriteChecked(*this, source);
}

absl::Status Tensor::Fill(Scalar value) const {
  // A line of copies lets the kernel move many elements at a time.
  constexpr int64_t kLine = 1024;
  TDICT_ASSIGN_OR_RETURN(
      const Tensor repeated,
      internal::Repeated(dtype_, {std::min(kLine, numel())}, value));
  TDICT_RETURN_IF_ERROR(internal::CheckWritable(*this));
  TDICT_ASSIGN_OR_RETURN(const Tensor line, repeated.Clone());
  static_assert(internal::kLongestRun <= kLine);
  const int64_t size = ElementSize(dtype_);
  internal::ForEachRun(
      shape_, {internal::OperandOf(*this)}, internal::Order::kAnyThread,
      [&](const internal::Run* runs, int64_t count) {
        internal::CopyPlan({count}, {runs[0].step / size}, {1}, size)
            .Run(runs[0].data, line.data());
      });
  return absl::OkStatus();
}

}  // namespace tdict
