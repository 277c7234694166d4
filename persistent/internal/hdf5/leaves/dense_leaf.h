// A tensor, as one dataset of numbers.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_DENSE_LEAF_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_DENSE_LEAF_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/persistent/internal/hdf5/leaves/dataset.h"
#include "tdict/persistent/internal/hdf5/leaves/leaf.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal::h5 {

class DenseLeaf final : public Leaf {
 public:
  // `dataset` holds numbers.
  static absl::StatusOr<std::shared_ptr<DenseLeaf>> Open(Dataset dataset);
  // Unlinked, and yet to be filled.
  static absl::StatusOr<std::shared_ptr<DenseLeaf>> Create(
      const std::shared_ptr<Session>& session, DType dtype, Dims shape,
      const H5DatasetOptions& options);

  DenseLeaf(Dataset dataset, DType dtype)
      : dataset_(std::move(dataset)), dtype_(dtype) {}

  const Dataset& dataset() const { return dataset_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return dataset_.shape(); }

  absl::StatusOr<Tensor> Read(const Box& box) const;

  // Writes the elements of `tensor`, from a row-major position.
  absl::Status WriteRun(int64_t position, const Tensor& tensor) const;
  // Writes whole elements, starting `offset` bytes into the row-major array.
  absl::Status WriteBytes(int64_t offset,
                          absl::Span<const std::byte> bytes) const {
    return dataset_.WriteRun(offset / ElementSize(dtype_), bytes);
  }

  // Calls `visit` with all the elements, in contiguous pieces.
  absl::Status ForEachPiece(
      absl::FunctionRef<absl::Status(const Tensor&)> visit) const;

  absl::Status Grow(int64_t rows) { return dataset_.Grow(rows); }

  hid_t object() const override { return dataset_.id(); }
  hid_t element_dataset() const override {
    return dataset_.is_field() ? H5I_INVALID_HID : dataset_.id();
  }
  std::optional<Tensor> Mapped() const override { return dataset_.Bytes(); }
  std::optional<Dims> extent() const override { return Dims(shape()); }
  bool Fits(Dims batch_size) const override {
    return StartsWith(shape(), batch_size);
  }
  absl::StatusOr<EntryInfo> Describe(const Part& part) const override;
  absl::StatusOr<Entry> Read(const Part& part) const override;
  absl::StatusOr<bool> ReadInto(const Part& part,
                                absl::Span<const int64_t> places,
                                const Tensor& out) const override;
  void ListPages(const Part& part, PageList& pages) const override;
  absl::StatusOr<Id> Write(const Part& part, const Entry& source,
                           CheckRewrite check, Phase phase) const override;
  absl::StatusOr<Id> PrepareAppend(Dims batch_size, const Entry& rows,
                                   CheckRewrite check,
                                   Phase phase) const override;
  absl::Status Append(Dims batch_size, const Entry& rows,
                      int64_t count) override;

 private:
  // `source` has the shape of the selection.
  absl::Status WritePieces(const Window& window, const Rows* rows,
                           const Tensor& source) const;

  Dataset dataset_;
  DType dtype_;
};

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_DENSE_LEAF_H_
