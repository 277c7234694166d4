// Making tensors, and reading their elements.

#include "tdict/tensor/tensor.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Invalid;
using internal::TypeString;

// Appends the elements, with at most `edge` from each end of a dimension.
void AppendElements(const Tensor& tensor, int dim, const std::byte* data,
                    int64_t edge, int64_t& budget, std::string& text) {
  if (dim == tensor.rank()) {
    text += Scalar(tensor.dtype(), data).ToString();
    --budget;
    return;
  }
  const int64_t size = tensor.shape()[dim];
  const std::string separator =
      dim + 1 == tensor.rank() ? ", " : ",\n" + std::string(dim + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) text += separator;
    if (budget <= 0) {
      text += "...";
      break;
    }
    if (i == edge && size - edge > edge) {
      text += "..." + separator;
      i = size - edge;
    }
    AppendElements(
        tensor, dim + 1,
        data + i * tensor.strides()[dim] * ElementSize(tensor.dtype()), edge,
        budget, text);
  }
  text += ']';
}

}  // namespace

absl::StatusOr<Tensor> Tensor::Empty(DType dtype, const Shape& shape) {
  TDICT_ASSIGN_OR_RETURN(const int64_t bytes, CountBytes(dtype, shape));
  TDICT_ASSIGN_OR_RETURN(Storage storage, Storage::Empty(bytes));
  return Tensor(std::move(storage), dtype, shape, 0,
                internal::RowMajorStrides(shape));
}

absl::StatusOr<Tensor> Tensor::Zeros(DType dtype, const Shape& shape) {
  TDICT_ASSIGN_OR_RETURN(const int64_t bytes, CountBytes(dtype, shape));
  TDICT_ASSIGN_OR_RETURN(Storage storage, Storage::Zeros(bytes));
  return Tensor(std::move(storage), dtype, shape, 0,
                internal::RowMajorStrides(shape));
}

absl::StatusOr<Tensor> Tensor::Full(DType dtype, const Shape& shape,
                                    Scalar value) {
  TDICT_ASSIGN_OR_RETURN(Tensor tensor, Empty(dtype, shape));
  TDICT_RETURN_IF_ERROR(tensor.Fill(value));
  return tensor;
}

absl::StatusOr<Tensor> Tensor::FromWholeStorage(Storage storage, DType dtype,
                                                const Shape& shape) {
  TDICT_ASSIGN_OR_RETURN(
      const Shape inferred,
      internal::InferShape(shape, {storage.size() / ElementSize(dtype)}));
  return FromStorage(std::move(storage), dtype, inferred);
}

absl::StatusOr<Tensor> Tensor::FromElements(DType dtype, const void* elements,
                                            int64_t count, const Shape& shape) {
  TDICT_ASSIGN_OR_RETURN(const Shape inferred,
                         internal::InferShape(shape, {count}));
  TDICT_ASSIGN_OR_RETURN(Tensor tensor, Empty(dtype, inferred));
  internal::CopyBytes(internal::WritableData(tensor),
                      static_cast<const std::byte*>(elements), tensor.nbytes());
  return tensor;
}

absl::StatusOr<Tensor> Tensor::FromStorage(Storage storage, DType dtype,
                                           const Shape& shape,
                                           int64_t byte_offset) {
  TDICT_RETURN_IF_ERROR(CountElements(shape).status());
  return FromStorage(std::move(storage), dtype, shape, byte_offset,
                     internal::RowMajorStrides(shape));
}

absl::StatusOr<Tensor> Tensor::FromStorage(Storage storage, DType dtype,
                                           Shape shape, int64_t byte_offset,
                                           Shape strides) {
  TDICT_RETURN_IF_ERROR(internal::CheckLayout(dtype, shape, strides,
                                              byte_offset, storage.bytes()));
  return Tensor(std::move(storage), dtype, std::move(shape), byte_offset,
                std::move(strides));
}

int64_t Tensor::numel() const { return internal::Product(shape_); }

bool Tensor::is_contiguous() const {
  return internal::IsRowMajor(shape_, strides_);
}

absl::StatusOr<std::byte*> Tensor::MutableData() const {
  TDICT_RETURN_IF_ERROR(internal::CheckWritable(*this));
  return internal::WritableData(*this);
}

absl::StatusOr<std::byte*> Tensor::TypedData(DType dtype, bool writable,
                                             std::optional<size_t> rank) const {
  if (Carrier(dtype_) != dtype)
    return Invalid("cannot access ", TypeString(*this), " as ", dtype);
  if (rank && *rank != shape_.size())
    return Invalid("cannot access ", TypeString(*this), " with ", *rank,
                   " dimensions");
  if (!rank && !is_contiguous()) {
    return internal::Precondition(
        TypeString(*this), " with strides ", ShapeToString(strides_),
        " is not contiguous; use AsAccessor() or Clone()");
  }
  if (writable) return MutableData();
  return const_cast<std::byte*>(data());
}

absl::StatusOr<Scalar> Tensor::Item(IndexSpan index) const {
  TDICT_ASSIGN_OR_RETURN(const Tensor view, Index(index));
  if (view.numel() != 1)
    return Invalid("Item needs one element, but has ", TypeString(view));
  return Scalar(dtype_, view.data());
}

std::string Tensor::ToString(int64_t max_elements) const {
  std::string text = TypeString(*this);
  if (numel() == 0) return text;
  text += rank() > 1 ? '\n' : ' ';
  constexpr int64_t kEdge = 3;
  AppendElements(*this, 0, data(), numel() > max_elements ? kEdge : numel(),
                 max_elements, text);
  return text;
}

absl::StatusOr<std::vector<int64_t>> internal::ToRows(const Tensor& indices) {
  if (!IsInteger(indices.dtype()) || indices.rank() != 1) {
    return Invalid(
        "indices must be integers in one dimension, not ", TypeString(indices),
        indices.dtype() == DType::kBool ? "; MaskedSelect() takes a mask" : "");
  }
  TDICT_ASSIGN_OR_RETURN(std::vector<int64_t> rows,
                         indices.ToVector<int64_t>());
  // It would pass for a position that counts from the end.
  for (const int64_t row : rows) {
    if (row < 0 && indices.dtype() == DType::kUInt64)
      return OutOfRange("index ", static_cast<uint64_t>(row),
                        " is out of range");
  }
  return rows;
}

}  // namespace tdict
