#ifndef TDICT_TENSOR_TENSOR_H_
#define TDICT_TENSOR_TENSOR_H_

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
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

class Tensor;

namespace internal {

struct TensorAccess;
struct Window;

// The overloads for numbers and for tensors of indices are templates, so that
// they never compete for an argument in braces.
template <typename T>
concept Number = std::convertible_to<const T&, Scalar>;

// The positions that a tensor of indices holds.
absl::StatusOr<std::vector<int64_t>> ToRows(const Tensor& indices);

inline int64_t SizeAt(const Shape& shape, int64_t dim) {
  if (dim < 0) dim += std::ssize(shape);
  return dim >= 0 && dim < std::ssize(shape) ? shape[dim] : -1;
}

}  // namespace internal

// Typed access to the elements of a tensor with any strides, from
// Tensor::AsAccessor(). Like a span, it does not keep the elements alive and
// does not check bounds.
template <typename T, size_t kRank>
class Accessor {
 public:
  int64_t size(size_t dim) const { return shape_[dim]; }

  // The element at `positions`, one for each dimension. Each must be in range
  // and not negative.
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

// A multidimensional array: a dtype, a shape and strides over the bytes of a
// Storage. A Tensor is a handle that keeps its storage alive. Copying it shares
// the elements; Clone() copies them. Negative positions and dimensions count
// from the end.
//
// No method changes the shape or the strides, so methods that write elements
// are const. They return FailedPrecondition if the tensor is read-only, or if
// it repeats elements because it was expanded.
//
// Const methods may be called concurrently, but the caller must synchronize a
// write with any other access to the same elements.
class Tensor {
 public:
  // An empty float32 tensor of shape [0].
  Tensor() : shape_{0}, strides_{1} {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;
  ~Tensor() = default;

  // A new row-major tensor on the heap, with uninitialized elements.
  static absl::StatusOr<Tensor> Empty(DType dtype, const Shape& shape);

  // A new row-major tensor of zeros on the heap.
  static absl::StatusOr<Tensor> Zeros(DType dtype, const Shape& shape);

  // A new row-major tensor on the heap, filled with `value`. Returns OutOfRange
  // if `dtype` cannot hold the value.
  static absl::StatusOr<Tensor> Full(DType dtype, const Shape& shape,
                                     Scalar value);

  // A new tensor with a copy of `values`, which are in row-major order. One
  // size in `shape` may be -1, and is then inferred.
  template <typename T>
  static absl::StatusOr<Tensor> FromValues(absl::Span<const T> values,
                                           const Shape& shape = {-1}) {
    return FromElements(DTypeOf<T>(), values.data(), std::ssize(values), shape);
  }

  // A tensor of `values`, which are in row-major order. Pass std::move(values)
  // to give the tensor the vector's own memory, without a copy. One size in
  // `shape` may be -1, and is then inferred.
  template <typename T>
  static absl::StatusOr<Tensor> FromVector(std::vector<T> values,
                                           const Shape& shape = {-1}) {
    // The elements of a vector<bool> are bits, so they are always copied.
    using Stored = std::conditional_t<std::same_as<T, bool>, uint8_t, T>;
    auto owner = std::make_shared<std::vector<Stored>>();
    if constexpr (std::same_as<T, bool>) {
      owner->assign(values.begin(), values.end());
    } else {
      *owner = std::move(values);
    }
    return FromWholeStorage(
        Storage::Wrap({reinterpret_cast<std::byte*>(owner->data()),
                       owner->size() * sizeof(Stored)},
                      [owner] {}),
        DTypeOf<T>(), shape);
  }

  // A row-major view of `storage` that starts at `byte_offset`. Returns an
  // error unless every element lies within the storage and is aligned for
  // `dtype`.
  static absl::StatusOr<Tensor> FromStorage(Storage storage, DType dtype,
                                            const Shape& shape,
                                            int64_t byte_offset = 0);

  // A view of `storage` with the given strides, which count elements.
  // `byte_offset` is that of the first element. Returns an error unless every
  // element lies within the storage and is aligned for `dtype`.
  static absl::StatusOr<Tensor> FromStorage(Storage storage, DType dtype,
                                            Shape shape, int64_t byte_offset,
                                            Shape strides);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }

  // The size of dimension `dim`, or -1 if the tensor has no such dimension.
  int64_t size(int dim) const { return internal::SizeAt(shape_, dim); }

  // The step along each dimension, in elements. It can be zero or negative.
  const Shape& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }

  // The number of elements.
  int64_t numel() const;

  // numel() times the element size. The storage may be larger or smaller.
  int64_t nbytes() const { return numel() * ElementSize(dtype_); }

  // Whether the elements are in row-major order with no gaps.
  bool is_contiguous() const;
  const Storage& storage() const { return storage_; }

  // The offset of the first element within storage().
  int64_t byte_offset() const { return byte_offset_; }

  // The access of the storage, or kReadOnly if this view is read-only.
  Access access() const {
    return read_only_ ? Access::kReadOnly : storage_.access();
  }

  // The address of the first element. Use strides() to find the others.
  const std::byte* data() const { return storage_.data() + byte_offset_; }

  // The address of the first element, for writing. Returns FailedPrecondition
  // if the tensor is read-only or repeats elements.
  absl::StatusOr<std::byte*> MutableData() const;

  // The elements of a contiguous tensor as a span, which does not keep them
  // alive. T must match the dtype, and must be const unless the tensor is
  // writable. Returns FailedPrecondition if the tensor is not contiguous.
  template <typename T>
  absl::StatusOr<absl::Span<T>> AsSpan() const {
    TDICT_ASSIGN_OR_RETURN(
        std::byte * first,
        TypedData(DTypeOf<T>(), !std::is_const_v<T>, std::nullopt));
    return absl::Span<T>(reinterpret_cast<T*>(first), numel());
  }

  // Typed access to a tensor of rank `kRank` with any strides. The accessor
  // does not keep the elements alive. T must match the dtype, and must be const
  // unless the tensor is writable.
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
    // A bool from a file may be any byte, which a C++ bool must not be.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    const auto* first = reinterpret_cast<const Stored*>(converted.data());
    return std::vector<T>(first, first + numel());
  }

  // The value of the element that `index` selects. Returns InvalidArgument
  // unless it selects exactly one.
  absl::StatusOr<Scalar> Item(IndexSpan index = {}) const;

  // Views. They share this tensor's storage, and allocate nothing if they have
  // at most six dimensions.

  // A view selected by NumPy's basic indexing: `x[2, 1:5, ..., None]` is
  // Index({2, Slice(1, 5), kEllipsis, kNewAxis}). Returns OutOfRange for an
  // integer that is out of range.
  absl::StatusOr<Tensor> Index(IndexSpan index) const;

  // A view whose dimension i is dimension order[i] of this tensor.
  absl::StatusOr<Tensor> Permute(absl::Span<const int> order) const;

  // A view with two dimensions swapped.
  absl::StatusOr<Tensor> Transpose(int dim0, int dim1) const;

  // A view without `dim`, if its size is 1. By default, drops every dimension
  // of size 1.
  absl::StatusOr<Tensor> Squeeze(std::optional<int> dim = std::nullopt) const;

  // A view with a new dimension of size 1 at `dim`.
  absl::StatusOr<Tensor> Unsqueeze(int dim) const;

  // A view broadcast to `shape`, in which -1 keeps the size of a dimension. The
  // view cannot be written if it repeats elements.
  absl::StatusOr<Tensor> Expand(const Shape& shape) const;

  // A view of the same elements with another shape. One size may be -1, and is
  // then inferred. Returns FailedPrecondition if the strides do not allow it.
  absl::StatusOr<Tensor> View(const Shape& shape) const;

  // The same elements with another shape: a view if the strides allow it, and
  // otherwise a read-only copy. One size may be -1, and is then inferred.
  absl::StatusOr<Tensor> Reshape(const Shape& shape) const;

  // A view that reinterprets the bytes as `dtype`, which must have the same
  // element size.
  absl::StatusOr<Tensor> ViewAs(DType dtype) const;

  // A view that refuses writes. It still sees writes through other handles.
  Tensor AsReadOnly() const;

  // One view for each position along `dim`, without that dimension.
  absl::StatusOr<std::vector<Tensor>> Unbind(int dim = 0) const;

  // Views of `size` positions each along `dim`. The last may be shorter.
  absl::StatusOr<std::vector<Tensor>> Split(int64_t size, int dim = 0) const;

  // Consecutive views along `dim`. `sizes` must add up to its size.
  absl::StatusOr<std::vector<Tensor>> SplitWithSizes(
      absl::Span<const int64_t> sizes, int dim = 0) const;

  // At most `count` views of equal size along `dim`. The last may be shorter.
  absl::StatusOr<std::vector<Tensor>> Chunk(int64_t count, int dim = 0) const;

  // Copies. They are row-major and on the heap, and writable unless noted.

  // A writable, row-major copy on the heap.
  absl::StatusOr<Tensor> Clone() const;

  // A copy converted to `dtype`, by PyTorch's rules. Copies even if the dtype
  // is the same.
  absl::StatusOr<Tensor> To(DType dtype) const;
  // This tensor if it is contiguous, and otherwise a read-only copy.
  absl::StatusOr<Tensor> Contiguous() const;

  // A copy of the slices at `rows` along `dim`, in that order, as from
  // `torch.index_select`. Rows may repeat or be negative.
  absl::StatusOr<Tensor> Gather(absl::Span<const int64_t> rows,
                                int dim = 0) const;

  // A copy of the slices along `dim` at the positions in `rows`, which is a
  // tensor of integers with one dimension.
  template <std::same_as<Tensor> Indices>
  absl::StatusOr<Tensor> Gather(const Indices& rows, int dim = 0) const {
    TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> positions,
                           internal::ToRows(rows));
    return Gather(positions, dim);
  }

  // Writes the result of Gather(rows, dim) to `out`, which must have exactly
  // the dtype and shape of that result.
  absl::Status GatherInto(absl::Span<const int64_t> rows, const Tensor& out,
                          int dim = 0) const;

  // A copy of the slices where `mask` is true, as from `tensor[mask]`. The mask
  // is bool, and its shape is this tensor's leading dimensions, which become
  // one dimension in the result.
  absl::StatusOr<Tensor> MaskedSelect(const Tensor& mask) const;

  // Writes the result of MaskedSelect(mask) to `out`, which must have exactly
  // the dtype and shape of that result.
  absl::Status MaskedSelectInto(const Tensor& mask, const Tensor& out) const;

  // Writes in place.

  // Copies `source` into this tensor. The source must have the same dtype, is
  // broadcast to this shape, and may overlap this tensor.
  absl::Status Write(const Tensor& source) const;

  // Copies `source` into the view Index(index). The source must have the same
  // dtype, is broadcast to the view, and may overlap it.
  absl::Status WriteAt(IndexSpan index, const Tensor& source) const;

  // Sets the elements of the view Index(index) to a number. Returns OutOfRange
  // if the dtype cannot hold it.
  template <internal::Number T>
  absl::Status WriteAt(IndexSpan index, const T& number) const {
    TDICT_ASSIGN_OR_RETURN(const Tensor view, Index(index));
    return view.Fill(number);
  }

  // Copies slice i of `source` to slice rows[i], along `dim`. If a row repeats,
  // the last write wins. The source must have the same dtype, is broadcast, and
  // may overlap this tensor.
  absl::Status Scatter(absl::Span<const int64_t> rows, const Tensor& source,
                       int dim = 0) const;

  // Copies `source` into this tensor, converting from any dtype as To() does.
  // The source is broadcast to this shape, and may overlap this tensor.
  absl::Status WriteCast(const Tensor& source) const;

  // Sets every element to `value`. Returns OutOfRange if the dtype cannot hold
  // it.
  absl::Status Fill(Scalar value) const;

  // The dtype, the shape and the elements, for display. With more than
  // `max_elements` elements, shows only some from the ends of each dimension.
  std::string ToString(int64_t max_elements = 100) const;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Tensor& tensor) {
    sink.Append(tensor.ToString());
  }

  // Prints ToString().
  template <typename Traits>
  friend std::basic_ostream<char, Traits>& operator<<(
      std::basic_ostream<char, Traits>& out, const Tensor& tensor) {
    return out << tensor.ToString();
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

  static absl::StatusOr<Tensor> FromWholeStorage(Storage storage, DType dtype,
                                                 const Shape& shape);
  static absl::StatusOr<Tensor> FromElements(DType dtype, const void* elements,
                                             int64_t count, const Shape& shape);

  // Checks the dtype, and the rank if one is given. Without a rank, requires a
  // contiguous tensor.
  absl::StatusOr<std::byte*> TypedData(DType dtype, bool writable,
                                       std::optional<size_t> rank) const;

  Storage storage_;
  Shape shape_;
  Shape strides_;
  int64_t byte_offset_ = 0;
  DType dtype_ = DType::kFloat32;
  bool read_only_ = false;
};

// The elements of a contiguous tensor as a span that keeps them alive, from
// TensorDict::GetSpan(). Copies share the elements. It does not check bounds.
template <typename T>
class OwningSpan {
 public:
  using value_type = std::remove_const_t<T>;

  // No elements.
  OwningSpan() = default;

  // `elements`, which lie in `storage`.
  OwningSpan(Storage storage, absl::Span<T> elements)
      : storage_(std::move(storage)), elements_(elements) {}

  T* data() const { return elements_.data(); }
  size_t size() const { return elements_.size(); }
  bool empty() const { return elements_.empty(); }
  T* begin() const { return elements_.begin(); }
  T* end() const { return elements_.end(); }
  T& operator[](size_t position) const { return data()[position]; }

 private:
  Storage storage_;
  absl::Span<T> elements_;
};

}  // namespace tdict

#endif  // TDICT_TENSOR_TENSOR_H_
