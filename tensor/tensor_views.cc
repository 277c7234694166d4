// The methods of Tensor that give views.
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/tensor.h"

namespace tdict {
namespace {

using internal::Window;

absl::StatusOr<Tensor> Through(const Tensor& base,
                               const absl::StatusOr<Window>& window) {
  if (!window.ok()) return window.status();
  return internal::ViewOf(base, *window);
}

absl::StatusOr<std::vector<Tensor>> ThroughEach(
    const Tensor& base, const absl::StatusOr<std::vector<Window>>& windows) {
  if (!windows.ok()) return windows.status();
  std::vector<Tensor> views;
  views.reserve(windows->size());
  for (const Window& window : *windows)
    views.push_back(internal::ViewOf(base, window));
  return views;
}

}  // namespace

Tensor::Tensor(const Tensor& base, const Window& window)
    : storage_(base.storage_),
      dtype_(base.dtype_),
      read_only_(base.read_only_) {
  byte_offset_ = base.byte_offset_ +
                 window.Apply(base.shape_, base.strides_, shape_, strides_) *
                     ElementSize(dtype_);
}

absl::StatusOr<Tensor> Tensor::Index(IndexSpan index) const {
  return Through(*this, Window::Index(shape_, index));
}

absl::StatusOr<Tensor> Tensor::Permute(absl::Span<const int> order) const {
  return Through(*this, Window::Permute(shape_, order));
}

absl::StatusOr<Tensor> Tensor::Transpose(int dim0, int dim1) const {
  return Through(*this, Window::Transpose(shape_, dim0, dim1));
}

absl::StatusOr<Tensor> Tensor::Squeeze(std::optional<int> dim) const {
  return Through(*this, Window::Squeeze(shape_, dim));
}

absl::StatusOr<Tensor> Tensor::Unsqueeze(int dim) const {
  return Through(*this, Window::Unsqueeze(shape_, dim));
}

absl::StatusOr<Tensor> Tensor::Expand(const Shape& shape) const {
  return Through(*this, Window::Expand(shape_, shape));
}

absl::StatusOr<Tensor> Tensor::View(const Shape& shape) const {
  TDICT_ASSIGN_OR_RETURN(Shape inferred, internal::InferShape(shape, shape_));
  std::optional<Shape> strides =
      internal::ViewStrides(shape_, strides_, inferred);
  if (!strides) {
    return internal::Precondition("cannot view ", ShapeToString(shape_),
                                  " with strides ", ShapeToString(strides_),
                                  " as ", ShapeToString(shape),
                                  "; use Reshape()");
  }
  return internal::TensorAccess::WithLayout(*this, std::move(inferred),
                                            *std::move(strides));
}

absl::StatusOr<Tensor> Tensor::Reshape(const Shape& shape) const {
  TDICT_ASSIGN_OR_RETURN(const Shape inferred,
                         internal::InferShape(shape, shape_));
  if (internal::ViewStrides(shape_, strides_, inferred)) return View(inferred);
  TDICT_ASSIGN_OR_RETURN(const Tensor copy, Contiguous());
  return copy.View(inferred);
}

absl::StatusOr<Tensor> Tensor::ViewAs(DType dtype) const {
  if (ElementSize(dtype) != ElementSize(dtype_))
    return internal::Invalid("cannot view ", dtype_, " as ", dtype,
                             ", which has another size");
  TDICT_ASSIGN_OR_RETURN(Tensor view, FromStorage(storage_, dtype, shape_,
                                                  byte_offset_, strides_));
  view.read_only_ = read_only_;
  return view;
}

Tensor Tensor::AsReadOnly() const {
  Tensor view = *this;
  view.read_only_ = true;
  return view;
}

absl::StatusOr<std::vector<Tensor>> Tensor::Unbind(int dim) const {
  return ThroughEach(*this, internal::UnbindWindows(shape_, dim));
}

absl::StatusOr<std::vector<Tensor>> Tensor::Split(int64_t size, int dim) const {
  return ThroughEach(*this, internal::SplitWindows(shape_, size, dim));
}

absl::StatusOr<std::vector<Tensor>> Tensor::SplitWithSizes(
    absl::Span<const int64_t> sizes, int dim) const {
  return ThroughEach(*this, internal::SplitWindows(shape_, sizes, dim));
}

absl::StatusOr<std::vector<Tensor>> Tensor::Chunk(int64_t count,
                                                  int dim) const {
  return ThroughEach(*this, internal::ChunkWindows(shape_, count, dim));
}

}  // namespace tdict
