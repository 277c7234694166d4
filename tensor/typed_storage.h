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

// A Storage read as elements of one dtype, like PyTorch's TypedStorage. Sizes
// and positions count elements, and bytes after the last whole element are
// ignored. Copies of a TypedStorage share the bytes.
//
// Const methods may be called concurrently, but the caller must synchronize a
// write with any other access to the same elements.
class TypedStorage {
 public:
  // Shares the bytes of `storage`, which must be aligned for `dtype`.
  static absl::StatusOr<TypedStorage> Wrap(Storage storage, DType dtype);

  // `size` zero elements on the heap.
  static absl::StatusOr<TypedStorage> Zeros(DType dtype, int64_t size);

  // A new storage with `values` converted to `dtype`. Returns OutOfRange if the
  // dtype cannot hold one of them.
  static absl::StatusOr<TypedStorage> FromValues(
      DType dtype, absl::Span<const Scalar> values);

  // A copy of `bytes`, which must be a whole number of elements in the byte
  // order `order`.
  static absl::StatusOr<TypedStorage> FromBuffer(
      DType dtype, absl::Span<const std::byte> bytes, std::endian order);

  DType dtype() const { return dtype_; }

  // The number of whole elements.
  int64_t size() const { return storage_.size() / ElementSize(dtype_); }
  const Storage& untyped() const { return storage_; }

  // A 1-D view of all the elements.
  Tensor AsTensor() const;

  // The element at `position`. A negative position counts from the end.
  absl::StatusOr<Scalar> Get(int64_t position) const {
    return AsTensor().Item({position});
  }

  // Sets the element at an integer position, or every element of a Slice, to
  // `value`. Returns OutOfRange if the dtype cannot hold it.
  absl::Status Set(IndexItem where, Scalar value) const;

  // Sets every element to `value`. Returns OutOfRange if the dtype cannot hold
  // it.
  absl::Status Fill(Scalar value) const { return AsTensor().Fill(value); }

  // Overwrites the elements with those of `source`, converting from any dtype.
  // Both must have the same number of elements.
  absl::Status CopyFrom(const TypedStorage& source) const;

  // A writable copy on the heap.
  absl::StatusOr<TypedStorage> Clone() const { return To(dtype_); }

  // A copy converted to `dtype`. Copies even if the dtype is the same.
  absl::StatusOr<TypedStorage> To(DType dtype) const;

  // Changes the number of elements, keeping the leading ones and zeroing new
  // ones. Returns FailedPrecondition unless the storage is on the heap, and
  // nothing else uses it.
  absl::Status Resize(int64_t size);

  // The dtype, the size and some of the elements, for display.
  std::string ToString() const { return AsTensor().ToString(); }

 private:
  TypedStorage(Storage storage, DType dtype)
      : storage_(std::move(storage)), dtype_(dtype) {}

  Storage storage_;
  DType dtype_;
};

}  // namespace tdict

#endif  // TDICT_TENSOR_TYPED_STORAGE_H_
