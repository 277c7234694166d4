#ifndef TDICT_TENSOR_NESTED_H_
#define TDICT_TENSOR_NESTED_H_

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/tensor.h"

namespace tdict {

// A list of tensors, called components, that have the same dtype and rank but
// may differ in size. The components are views of one `values` tensor, in one
// of two layouts:
//
// - Strided: any dimension may differ. `values` is 1-D, and holds each
//   component in row-major order.
// - Jagged: only one dimension, the ragged axis, differs. `values` is the
//   components concatenated along it. The axis is numbered within a component,
//   so it is one less than PyTorch's `jagged_dim`.
//
// Copies of a NestedTensor share the values. Const methods may be called
// concurrently, but the caller must synchronize a write with any other access
// to the same elements.
class NestedTensor {
 public:
  NestedTensor(const NestedTensor&) = default;
  NestedTensor(NestedTensor&&) = default;
  NestedTensor& operator=(const NestedTensor&) & = default;
  NestedTensor& operator=(NestedTensor&&) & = default;
  ~NestedTensor() = default;

  // Copies `components`, of which there must be at least one. The result is
  // jagged if `ragged_axis` is given, and strided otherwise.
  static absl::StatusOr<NestedTensor> FromComponents(
      absl::Span<const Tensor> components,
      std::optional<int> ragged_axis = std::nullopt);

  // A strided nested tensor that shares the 1-D tensor `values`. `shapes` is an
  // integer table whose row i is the shape of component i. By default the
  // components lie end to end. Otherwise component i starts at offsets[i], and
  // `offsets` has one more element than there are components. Both tables are
  // copied.
  static absl::StatusOr<NestedTensor> Strided(
      const Tensor& values, const Tensor& shapes,
      const std::optional<Tensor>& offsets = std::nullopt);

  // A jagged nested tensor that shares `values`. Along `ragged_axis`, component
  // i starts at offsets[i]. It ends at offsets[i + 1], or has the length
  // lengths[i] if `lengths` is given. Both tables are copied.
  static absl::StatusOr<NestedTensor> Jagged(
      const Tensor& values, const Tensor& offsets, int ragged_axis,
      const std::optional<Tensor>& lengths = std::nullopt);

  // The inverse of ToPadded(): component i is a copy of the leading corner of
  // padded[i] whose shape is row i of `shapes`. The result is jagged if
  // `ragged_axis` is given, and strided otherwise.
  static absl::StatusOr<NestedTensor> FromPadded(
      const Tensor& padded, const Tensor& shapes,
      std::optional<int> ragged_axis = std::nullopt);

  // The number of values that Strided() needs for components with these shapes,
  // laid end to end.
  static absl::StatusOr<int64_t> CountValues(const Tensor& shapes);

  // The number of components.
  int64_t size() const { return parts_->offsets.numel() - 1; }
  DType dtype() const { return values().dtype(); }

  // The number of dimensions of each component.
  int component_rank() const;

  // The dimension in which the components differ, or nullopt in the strided
  // layout.
  std::optional<int> ragged_axis() const { return parts_->ragged_axis; }

  // The tensor that the components are views of. Unless is_packed(), it may
  // also have elements that belong to no component.
  const Tensor& values() const { return parts_->values; }

  // Where each component starts in values(), as a read-only int64[size() + 1].
  const Tensor& offsets() const { return parts_->offsets; }

  // The length of each component along the ragged axis, as int64[size()].
  // Present only in a jagged tensor that was given lengths, or that comes from
  // a slice with a step.
  std::optional<Tensor> lengths() const {
    return ragged_axis() ? parts_->sizes : std::nullopt;
  }

  // The shape of each component, as int64[size(), component_rank()].
  absl::StatusOr<Tensor> Shapes() const;

  // The total number of elements in the components.
  int64_t numel() const;

  // Whether the components cover all of values(), in order and with no gaps.
  bool is_packed() const;

  // A view of one component. A negative position counts from the end.
  absl::StatusOr<Tensor> Component(int64_t position) const;

  // A view of each component.
  absl::StatusOr<std::vector<Tensor>> Unbind() const;

  // A view of the components that `slice` selects.
  absl::StatusOr<NestedTensor> Index(Slice slice) const;

  // A view that refuses writes.
  NestedTensor AsReadOnly() const;

  // A nested tensor with this one's layout that shares `values`, which must
  // have the shape of values(). The dtype may differ.
  absl::StatusOr<NestedTensor> WithValues(const Tensor& values) const;

  // A packed copy of the components at `rows`, in that order and in the same
  // layout. Rows may repeat or be negative.
  absl::StatusOr<NestedTensor> Gather(absl::Span<const int64_t> rows) const;

  // A packed, writable copy in the same layout.
  absl::StatusOr<NestedTensor> Clone() const;

  // A packed copy in the same layout, converted to `dtype`.
  absl::StatusOr<NestedTensor> To(DType dtype) const;

  // The same components, such that is_packed() is true: a view if they already
  // lie end to end, and otherwise a read-only copy.
  absl::StatusOr<NestedTensor> Packed() const;

  // A dense copy whose row i holds component i, followed by `padding` up to the
  // largest size of any component in each dimension.
  absl::StatusOr<Tensor> ToPadded(Scalar padding = 0) const;

  // Copies `source` into the components, in place. It must have the same dtype,
  // the same number of components, and the same shape for each.
  absl::Status Write(const NestedTensor& source) const;

  // Sets every element of the components to `value`. Returns OutOfRange if the
  // dtype cannot hold it.
  absl::Status Fill(Scalar value) const;

  // The layout, dtype and shape, such as "jagged float32[3, *, 5]".
  std::string ToString() const;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const NestedTensor& nested) {
    sink.Append(nested.ToString());
  }

  // Prints ToString().
  template <typename Traits>
  friend std::basic_ostream<char, Traits>& operator<<(
      std::basic_ostream<char, Traits>& out, const NestedTensor& nested) {
    return out << nested.ToString();
  }

  // Concatenates the components of nested tensors with the same dtype and
  // layout.
  friend absl::StatusOr<NestedTensor> Cat(
      absl::Span<const NestedTensor> tensors);

 private:
  struct Parts {
    Tensor values;
    Tensor offsets;
    // The shapes if strided. The lengths, if any, if jagged.
    std::optional<Tensor> sizes;
    std::optional<int> ragged_axis;
  };

  explicit NestedTensor(Parts parts)
      : parts_(std::make_shared<const Parts>(std::move(parts))) {}

  // An uninitialized, packed tensor with the dtype and layout of this one.
  absl::StatusOr<NestedTensor> EmptyWithShapes(const Tensor& shapes) const;

  int64_t Start(int64_t position) const;
  // How much of the packed dimension of `values` a component covers.
  int64_t Length(int64_t position) const;
  Tensor ComponentAt(int64_t position) const;

  std::shared_ptr<const Parts> parts_;
};

// A packed copy of the components of all `tensors`, in order. They must have
// the same dtype, layout and component rank.
absl::StatusOr<NestedTensor> Cat(absl::Span<const NestedTensor> tensors);

}  // namespace tdict

#endif  // TDICT_TENSOR_NESTED_H_
