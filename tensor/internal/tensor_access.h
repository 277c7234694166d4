// What the other packages do to tensors after they have checked the arguments
// themselves, typically once for all the leaves of a dict.

#ifndef TDICT_TENSOR_INTERNAL_TENSOR_ACCESS_H_
#define TDICT_TENSOR_INTERNAL_TENSOR_ACCESS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/tensor/internal/backing.h"
#include "tdict/tensor/internal/kernels/runs.h"
#include "tdict/tensor/internal/prefetch.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal {

struct TensorAccess {
  static Tensor View(const Tensor& base, const Window& window) {
    return {base, window};
  }

  // The address of the elements, under the checks of Tensor::AsSpan().
  static absl::StatusOr<std::byte*> TypedData(const Tensor& tensor, DType dtype,
                                              bool writable) {
    return tensor.TypedData(dtype, writable, std::nullopt);
  }

  // `base` with another layout, which stays within its storage.
  static Tensor WithLayout(const Tensor& base, Shape shape, Shape strides) {
    Tensor view(base.storage_, base.dtype_, std::move(shape), base.byte_offset_,
                std::move(strides));
    view.read_only_ = base.read_only_;
    return view;
  }

  // `base` with its layout in another storage, which must have room for it
  // before the result is read or written.
  static Tensor WithStorage(const Tensor& base, Storage storage) {
    Tensor moved(std::move(storage), base.dtype_, base.shape_,
                 base.byte_offset_, base.strides_);
    moved.read_only_ = base.read_only_;
    return moved;
  }
};

inline Tensor ViewOf(const Tensor& base, const Window& window) {
  return TensorAccess::View(base, window);
}

// The address of a tensor that is known to be writable.
inline std::byte* WritableData(const Tensor& tensor) {
  return const_cast<std::byte*>(tensor.data());
}

// The bytes of a contiguous tensor.
inline absl::Span<const std::byte> BytesOf(const Tensor& tensor) {
  return {tensor.data(), static_cast<size_t>(tensor.nbytes())};
}

inline Operand OperandOf(const Tensor& tensor) {
  return {tensor.data(), tensor.strides(), ElementSize(tensor.dtype())};
}

inline std::string TypeString(const Tensor& tensor) {
  return TypeString(tensor.dtype(), tensor.shape());
}

// Refuses a tensor that is read-only or repeats elements.
absl::Status CheckWritable(const Tensor& tensor);

// Refuses a source that has another dtype, or does not broadcast to `shape`.
absl::Status CheckSource(DType dtype, Dims shape, const Tensor& source);

// Each of these fails only if an overlap needs memory that cannot be had.
absl::Status WriteChecked(const Tensor& to, const Tensor& source);
absl::Status ScatterChecked(const Tensor& to, const Rows& rows,
                            const Tensor& source);
absl::Status GatherChecked(const Tensor& from, const Rows& rows,
                           const Tensor& out);

absl::StatusOr<Tensor> GatherNew(const Tensor& from, const Rows& rows);

// Copies row i of `rows` of `from` to row places[i] of `out`, or without
// `places` to row i. The two tensors share no bytes.
void PlaceRows(const Tensor& from, const Rows& rows,
               absl::Span<const int64_t> places, const Tensor& out);

inline bool IsOnDisk(const Storage& storage) {
  return storage.backing() != nullptr && storage.backing()->on_disk;
}

// Adds the bytes of `rows` of `tensor`, or of all of it, if they are on a disk.
void ListPages(const Tensor& tensor, const Rows* rows, PageList& pages);

// The row-major positions at which `mask` is true. It must be bool, with the
// leading dimensions of `shape`.
absl::StatusOr<std::vector<int64_t>> MaskPositions(const Tensor& mask,
                                                   Dims shape);

// One element, repeated over `shape`.
absl::StatusOr<Tensor> Repeated(DType dtype, const Shape& shape,
                                const Scalar& value);

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_TENSOR_ACCESS_H_
