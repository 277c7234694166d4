#ifndef TDICT_TENSOR_NESTED_H_
#define TDICT_TENSOR_NESTED_H_

#include <cstdint>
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

// A list of tensors of one dtype and rank, its components, whose sizes differ.
// They are views of one `values` tensor, in one of two layouts:
//
// - Strided: any dimension may differ. `values` is 1-D, and holds each
//   component in row-major order.
// - Jagged: only the ragged axis differs, and `values` is the components joined
//   along it. The axis is one of a component's, so it is one less than
//   PyTorch's `jagged_dim`.
//
// Copies of the handle alias. As thread-safe as a Tensor.
class NestedTensor {
 public:
  NestedTensor(const NestedTensor&) = default;
  NestedTensor(NestedTensor&&) = default;
  NestedTensor& operator=(const NestedTensor&) & = default;
  NestedTensor& operator=(NestedTensor&&) & = default;
  ~NestedTensor() = default;

  // Copies at least one component: as jagged if a ragged axis is given, and
  // otherwise strided.
  static absl::StatusOr<NestedTensor> FromComponents(
      absl::Span<const Tensor> components,
      std::optional<int> ragged_axis = std::nullopt);

  // A strided view of `values`. `shapes` is an integer table with a row for
  // each component. They lie end to end, unless `offsets` says where each
  // starts.
  static absl::StatusOr<NestedTensor> Strided(
      const Tensor& values, const Tensor& shapes,
      const std::optional<Tensor>& offsets = std::nullopt);

  // A jagged view of `values`. Component i starts at offsets[i], and ends at
  // offsets[i + 1] unless `lengths` says otherwise.
  static absl::StatusOr<NestedTensor> Jagged(
      const Tensor& values, const Tensor& offsets, int ragged_axis,
      const std::optional<Tensor>& lengths = std::nullopt);

  // Copies the corner of each padded[i] that row i of `shapes` describes.
  static absl::StatusOr<NestedTensor> FromPadded(
      const Tensor& padded, const Tensor& shapes,
      std::optional<int> ragged_axis = std::nullopt);

  // The elements that a strided nested tensor with these shapes has.
  static absl::StatusOr<int64_t> CountValues(const Tensor& shapes);

  int64_t size() const { return parts_->offsets.numel() - 1; }
  DType dtype() const { return values().dtype(); }
  int component_rank() const;

  // Absent in the strided layout.
  std::optional<int> ragged_axis() const { return parts_->ragged_axis; }

  const Tensor& values() const { return parts_->values; }

  // int64[size() + 1], read-only.
  const Tensor& offsets() const { return parts_->offsets; }

  // int64[size()], in a jagged tensor that was given lengths.
  std::optional<Tensor> lengths() const {
    return ragged_axis() ? parts_->sizes : std::nullopt;
  }

  // int64[size(), component_rank()].
  absl::StatusOr<Tensor> Shapes() const;

  // The elements of all the components.
  int64_t numel() const;

  // Whether the components are all of `values`, in order.
  bool is_packed() const;

  // Views.
  absl::StatusOr<Tensor> Component(int64_t position) const;
  absl::StatusOr<std::vector<Tensor>> Unbind() const;
  absl::StatusOr<NestedTensor> Index(Slice slice) const;
  NestedTensor AsReadOnly() const;

  // The same components over other values of the same shape.
  absl::StatusOr<NestedTensor> WithValues(const Tensor& values) const;

  // Packed copies, in the same layout.
  absl::StatusOr<NestedTensor> Gather(absl::Span<const int64_t> rows) const;
  absl::StatusOr<NestedTensor> Clone() const;
  absl::StatusOr<NestedTensor> To(DType dtype) const;

  // This tensor over just its own values if it can be, and otherwise a
  // read-only packed copy.
  absl::StatusOr<NestedTensor> Packed() const;

  // A dense copy, as large in each dimension as the largest component.
  absl::StatusOr<Tensor> ToPadded(Scalar padding = 0) const;

  // Writes in place. Each component of `source` must have the shape of its
  // partner.
  absl::Status Write(const NestedTensor& source) const;
  absl::Status Fill(Scalar value) const;

  // Such as "jagged float32[3, *, 5]".
  std::string ToString() const;

  // Joins the components of tensors that have one dtype and layout.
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

  // Uninitialised and packed, with the dtype and layout of this one.
  absl::StatusOr<NestedTensor> EmptyWithShapes(const Tensor& shapes) const;

  int64_t Start(int64_t position) const;
  // How much of the packed dimension of `values` a component covers.
  int64_t Length(int64_t position) const;
  Tensor ComponentAt(int64_t position) const;

  std::shared_ptr<const Parts> parts_;
};

absl::StatusOr<NestedTensor> Cat(absl::Span<const NestedTensor> tensors);

}  // namespace tdict

#endif  // TDICT_TENSOR_NESTED_H_
