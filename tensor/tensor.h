#ifndef TDICT_TENSOR_TENSOR_H_
#define TDICT_TENSOR_TENSOR_H_

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/dtype.h"
#include "tdict/tensor/index.h"
#include "tdict/tensor/scalar.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/storage.h"

namespace tdict {
namespace internal {
struct TensorAccess;
struct Window;
}  // namespace internal

// Typed access to the elements of a strided tensor. Like a span, it owns
// nothing and does not check positions.
template <typename T, size_t kRank>
class Accessor {
 public:
  int64_t size(size_t dim) const { return shape_[dim]; }

  template <std::integral... Positions>
    requires(sizeof...(Positions) == kRank)
  T& operator()(Positions... positions) const {
    int64_t offset = 0;
    [[maybe_unused]] size_t dim = 0;
    ((offset += static_cast<int64_t>(positions) * strides_[dim++]), ...);
    return data_[offset];
  }

 private:
  friend class Tensor;

  T* data_ = nullptr;
  std::array<int64_t, kRank> shape_{};
  std::array<int64_t, kRank> strides_{};
};

// A strided view of a Storage. Copies of the handle alias, and Clone() copies.
// Negative positions and dimensions count from the end.
//
// The handle never changes, so methods that write elements are const. All may
// be called concurrently, but the caller must order writes to the same
// elements.
class Tensor {
 public:
  // float32[0].
  Tensor() : shape_{0}, strides_{1} {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;
  ~Tensor() = default;

  // New row-major tensors on the heap. The elements of Empty() are unspecified.
  static absl::StatusOr<Tensor> Empty(DType dtype, const Shape& shape);
  static absl::StatusOr<Tensor> Zeros(DType dtype, const Shape& shape);
  static absl::StatusOr<Tensor> Full(DType dtype, const Shape& shape,
                                     Scalar value);

  // Copies `values`, given in row-major order. One size may be -1.
  template <typename T>
  static absl::StatusOr<Tensor> FromValues(absl::Span<const T> values,
                                           const Shape& shape = {-1}) {
    return FromElements(DTypeOf<T>(), values.data(), std::ssize(values), shape);
  }

  // A view of `storage`, which must hold all of it at aligned addresses.
  // Strides count elements, and are row-major if not given.
  static absl::StatusOr<Tensor> FromStorage(Storage storage, DType dtype,
                                            const Shape& shape,
                                            int64_t byte_offset = 0);
  static absl::StatusOr<Tensor> FromStorage(Storage storage, DType dtype,
                                            Shape shape, int64_t byte_offset,
                                            Shape strides);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t numel() const;
  int64_t nbytes() const { return numel() * ElementSize(dtype_); }
  bool is_contiguous() const;
  const Storage& storage() const { return storage_; }
  int64_t byte_offset() const { return byte_offset_; }
  Access access() const {
    return read_only_ ? Access::kReadOnly : storage_.access();
  }

  // The address of the first element.
  const std::byte* data() const { return storage_.data() + byte_offset_; }
  absl::StatusOr<std::byte*> MutableData() const;

  // The elements of a contiguous tensor. T must match the dtype, and must be
  // const if the tensor is read-only. The span does not keep them alive.
  template <typename T>
  absl::StatusOr<absl::Span<T>> AsSpan() const {
    TDICT_ASSIGN_OR_RETURN(
        std::byte * first,
        TypedData(DTypeOf<T>(), !std::is_const_v<T>, std::nullopt));
    return absl::Span<T>(reinterpret_cast<T*>(first), numel());
  }

  // Likewise, for any strides.
  template <typename T, size_t kRank>
  absl::StatusOr<Accessor<T, kRank>> AsAccessor() const {
    TDICT_ASSIGN_OR_RETURN(std::byte * first,
                           TypedData(DTypeOf<T>(), !std::is_const_v<T>, kRank));
    Accessor<T, kRank> accessor;
    accessor.data_ = reinterpret_cast<T*>(first);
    std::copy_n(shape_.begin(), kRank, accessor.shape_.begin());
    std::copy_n(strides_.begin(), kRank, accessor.strides_.begin());
    return accessor;
  }

  // A copy of the elements in row-major order, converted to T.
  template <typename T>
  absl::StatusOr<std::vector<T>> ToVector() const {
    TDICT_ASSIGN_OR_RETURN(const Tensor converted, To(DTypeOf<T>()));
    const T* first = reinterpret_cast<const T*>(converted.data());
    return std::vector<T>(first, first + numel());
  }

  // The one element that `index` selects.
  absl::StatusOr<Scalar> Item(IndexSpan index = {}) const;

  // Views. They share the storage, and up to six dimensions allocate nothing.

  absl::StatusOr<Tensor> Index(IndexSpan index) const;
  absl::StatusOr<Tensor> Permute(absl::Span<const int> order) const;
  absl::StatusOr<Tensor> Transpose(int dim0, int dim1) const;
  // Drops `dim` if its size is 1, or by default all such dimensions.
  absl::StatusOr<Tensor> Squeeze(std::optional<int> dim = std::nullopt) const;
  absl::StatusOr<Tensor> Unsqueeze(int dim) const;
  // Broadcasts. A size of -1 keeps that dimension. Repeated elements cannot be
  // written.
  absl::StatusOr<Tensor> Expand(const Shape& shape) const;
  // One size may be -1. An error if the strides do not allow a view.
  absl::StatusOr<Tensor> View(const Shape& shape) const;
  // A view if there is one, and otherwise a read-only copy.
  absl::StatusOr<Tensor> Reshape(const Shape& shape) const;
  // The same bytes as another dtype of the same size.
  absl::StatusOr<Tensor> ViewAs(DType dtype) const;
  Tensor AsReadOnly() const;

  absl::StatusOr<std::vector<Tensor>> Unbind(int dim = 0) const;
  // Pieces of `size`, of which the last may be shorter.
  absl::StatusOr<std::vector<Tensor>> Split(int64_t size, int dim = 0) const;
  absl::StatusOr<std::vector<Tensor>> SplitWithSizes(
      absl::Span<const int64_t> sizes, int dim = 0) const;
  // At most `count` pieces of one size, of which the last may be shorter.
  absl::StatusOr<std::vector<Tensor>> Chunk(int64_t count, int dim = 0) const;

  // Copies. They are row-major, writable and on the heap.

  absl::StatusOr<Tensor> Clone() const;
  // Converts as PyTorch does. Copies even if the dtype is the same.
  absl::StatusOr<Tensor> To(DType dtype) const;
  // This tensor if it is contiguous, and otherwise a read-only copy.
  absl::StatusOr<Tensor> Contiguous() const;

  // The slices at `rows` along `dim`, in that order. Rows may repeat.
  absl::StatusOr<Tensor> Gather(absl::Span<const int64_t> rows,
                                int dim = 0) const;
  absl::Status GatherInto(absl::Span<const int64_t> rows, const Tensor& out,
                          int dim = 0) const;

  // `tensor[mask]`: the mask is bool, and has the leading dimensions of the
  // tensor.
  absl::StatusOr<Tensor> MaskedSelect(const Tensor& mask) const;
  absl::Status MaskedSelectInto(const Tensor& mask, const Tensor& out) const;

  // Writes. The source is broadcast, must have this dtype, and may overlap.

  absl::Status Write(const Tensor& source) const;
  absl::Status WriteAt(IndexSpan index, const Tensor& source) const;
  // Writes slice i of `source` to slice rows[i]. The last of equal rows wins.
  absl::Status Scatter(absl::Span<const int64_t> rows, const Tensor& source,
                       int dim = 0) const;
  // Like Write, but converts from any dtype.
  absl::Status WriteCast(const Tensor& source) const;
  // An error if the dtype cannot hold `value`.
  absl::Status Fill(Scalar value) const;

  // The dtype, the shape, and the elements. Beyond `max_elements` of them,
  // only those near the edges.
  std::string ToString(int64_t max_elements = 100) const;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Tensor& tensor) {
    sink.Append(tensor.ToString());
  }

 private:
  friend struct internal::TensorAccess;

  Tensor(Storage storage, DType dtype, Shape shape, int64_t byte_offset,
         Shape strides)
      : storage_(std::move(storage)),
        shape_(std::move(shape)),
        strides_(std::move(strides)),
        byte_offset_(byte_offset),
        dtype_(dtype) {}
  Tensor(const Tensor& base, const internal::Window& window);

  static absl::StatusOr<Tensor> FromElements(DType dtype, const void* elements,
                                             int64_t count, const Shape& shape);

  // Without a rank, requires a contiguous tensor.
  absl::StatusOr<std::byte*> TypedData(DType dtype, bool writable,
                                       std::optional<size_t> rank) const;

  Storage storage_;
  Shape shape_;
  Shape strides_;
  int64_t byte_offset_ = 0;
  DType dtype_ = DType::kFloat32;
  bool read_only_ = false;
};

}  // namespace tdict

#endif  // TDICT_TENSOR_TENSOR_H_
