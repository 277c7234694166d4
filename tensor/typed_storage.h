#ifndef TDICT_TENSOR_TYPED_STORAGE_H_
#define TDICT_TENSOR_TYPED_STORAGE_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/tensor.h"

namespace tdict {

// A Storage read as elements of one dtype, as PyTorch's TypedStorage is. Bytes
// after the last whole element are ignored. As thread-safe as a Tensor.
class TypedStorage {
 public:
  // Shares the bytes, which must be aligned for the dtype.
  static absl::StatusOr<TypedStorage> Wrap(Storage storage, DType dtype);

  static absl::StatusOr<TypedStorage> Zeros(DType dtype, int64_t size);
  static absl::StatusOr<TypedStorage> FromValues(
      DType dtype, absl::Span<const Scalar> values);

  // Copies a whole number of elements, which are in the given byte order.
  static absl::StatusOr<TypedStorage> FromBuffer(
      DType dtype, absl::Span<const std::byte> bytes, std::endian order);

  DType dtype() const { return dtype_; }
  int64_t size() const { return storage_.size() / ElementSize(dtype_); }
  const Storage& untyped() const { return storage_; }

  // A view of all the elements.
  Tensor AsTensor() const;

  absl::StatusOr<Scalar> Get(int64_t position) const {
    return AsTensor().Item({position});
  }

  // Sets one element, or each of a slice.
  absl::Status Set(IndexItem where, Scalar value) const;
  absl::Status Fill(Scalar value) const { return AsTensor().Fill(value); }

  // Converts values from any dtype. The sizes must be equal.
  absl::Status CopyFrom(const TypedStorage& source) const;

  absl::StatusOr<TypedStorage> Clone() const { return To(dtype_); }

  // Always copies.
  absl::StatusOr<TypedStorage> To(DType dtype) const;

  // As Storage::Resize, in elements.
  absl::Status Resize(int64_t size);

  std::string ToString() const { return AsTensor().ToString(); }

 private:
  TypedStorage(Storage storage, DType dtype)
      : storage_(std::move(storage)), dtype_(dtype) {}

  Storage storage_;
  DType dtype_;
};

}  // namespace tdict

#endif  // TDICT_TENSOR_TYPED_STORAGE_H_
