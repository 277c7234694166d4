// The operations that rearrange elements without reading their values.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/join.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/ops.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Invalid;
using internal::OperandOf;
using internal::Order;
using internal::Run;
using internal::TypeString;

absl::StatusOr<Tensor> JoinAll(absl::Span<const Tensor> tensors,
                               internal::Join join, int dim) {
  std::vector<const Tensor*> pointers;
  pointers.reserve(tensors.size());
  for (const Tensor& tensor : tensors) pointers.push_back(&tensor);
  return internal::JoinTensors(pointers, join, dim);
}

// A private copy of `index`, checked and made non-negative.
absl::StatusOr<Tensor> ResolveAlong(const Tensor& tensor, const Tensor& index,
                                    int dim) {
  bool fits = index.dtype() == DType::kInt64 && index.rank() == tensor.rank();
  for (int d = 0; fits && d < tensor.rank(); ++d)
    fits = d == dim || index.shape()[d] <= tensor.shape()[d];
  if (!fits)
    return Invalid(TypeString(index), " cannot index ", TypeString(tensor),
                   " along dimension ", dim,
                   "; it must be int64, and no larger elsewhere");
  TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> positions,
                         index.ToVector<int64_t>());
  TDICT_ASSIGN_OR_RETURN(
      const auto rows, internal::Rows::Resolve(tensor.shape(), dim, positions));
  return Tensor::FromValues(rows.positions(), index.shape());
}

// Calls `move` with each element that `index` names, and its partner in
// `other`.
template <typename Move>
void ForEachAlong(const Tensor& tensor, const Tensor& index, int dim,
                  const Tensor& other, Order order, Move move) {
  const int64_t size = ElementSize(tensor.dtype());
  const int64_t step = tensor.strides()[dim] * size;
  const Shape strides = internal::WithSize(tensor.strides(), dim, 0);
  internal::ForEachRun(
      index.shape(),
      {{tensor.data(), strides, size}, OperandOf(index), OperandOf(other)},
      order, [&](const Run* runs, int64_t count) {
        for (int64_t i = 0; i < count; ++i) {
          move(&runs[0].At<std::byte>(i) + runs[1].At<int64_t>(i) * step,
               &runs[2].At<std::byte>(i), size);
        }
      });
}

}  // namespace

absl::StatusOr<Tensor> Cat(absl::Span<const Tensor> tensors, int dim) {
  return JoinAll(tensors, internal::Join::kCat, dim);
}

absl::StatusOr<Tensor> Stack(absl::Span<const Tensor> tensors, int dim) {
  return JoinAll(tensors, internal::Join::kStack, dim);
}

absl::StatusOr<Tensor> TakeAlong(const Tensor& tensor, const Tensor& index,
                                 int dim) {
  TDICT_ASSIGN_OR_RETURN(dim, internal::WrapDim(dim, tensor.rank()));
  TDICT_ASSIGN_OR_RETURN(const Tensor resolved,
                         ResolveAlong(tensor, index, dim));
  TDICT_ASSIGN_OR_RETURN(Tensor out,
                         Tensor::Empty(tensor.dtype(), index.shape()));
  ForEachAlong(tensor, resolved, dim, out, Order::kAnyThread,
               [](const std::byte* named, std::byte* partner, int64_t size) {
                 std::memcpy(partner, named, size);
               });
  return out;
}

absl::Status PutAlong(const Tensor& tensor, const Tensor& index,
                      const Tensor& source, int dim) {
  TDICT_ASSIGN_OR_RETURN(dim, internal::WrapDim(dim, tensor.rank()));
  TDICT_RETURN_IF_ERROR(internal::CheckWritable(tensor));
  TDICT_ASSIGN_OR_RETURN(const Tensor resolved,
                         ResolveAlong(tensor, index, dim));
  TDICT_ASSIGN_OR_RETURN(const Tensor values,
                         Tensor::Empty(tensor.dtype(), index.shape()));
  TDICT_RETURN_IF_ERROR(values.Write(source));
  ForEachAlong(tensor, resolved, dim, values, Order::kRowMajor,
               [](std::byte* named, const std::byte* partner, int64_t size) {
                 std::memcpy(named, partner, size);
               });
  return absl::OkStatus();
}

}  // namespace tdict
