#include "tdict/tensor/typed_storage.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {

absl::StatusOr<TypedStorage> TypedStorage::Wrap(Storage storage, DType dtype) {
  TDICT_RETURN_IF_ERROR(
      Tensor::FromStorage(storage, dtype, {storage.size() / ElementSize(dtype)})
          .status());
  return TypedStorage(std::move(storage), dtype);
}

absl::StatusOr<TypedStorage> TypedStorage::Zeros(DType dtype, int64_t size) {
  TDICT_ASSIGN_OR_RETURN(const Tensor tensor, Tensor::Zeros(dtype, {size}));
  return TypedStorage(tensor.storage(), dtype);
}

absl::StatusOr<TypedStorage> TypedStorage::FromValues(
    DType dtype, absl::Span<const Scalar> values) {
  TDICT_ASSIGN_OR_RETURN(TypedStorage typed, Zeros(dtype, std::ssize(values)));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes,
                         typed.storage_.MutableBytes());
  for (size_t i = 0; i < values.size(); ++i) {
    TDICT_RETURN_IF_ERROR(values[i].CheckFits(dtype));
    values[i].Store(dtype, &bytes[i * ElementSize(dtype)]);
  }
  return typed;
}

absl::StatusOr<TypedStorage> TypedStorage::FromBuffer(
    DType dtype, absl::Span<const std::byte> bytes, std::endian order) {
  if (bytes.size() % ElementSize(dtype) != 0)
    return internal::Invalid(bytes.size(), " bytes are not a whole number of ",
                             dtype, " elements");
  TDICT_ASSIGN_OR_RETURN(Storage storage, Storage::CopyOf(bytes));
  if (order != std::endian::native)
    internal::SwapBytes(*storage.MutableBytes(), ElementAlignment(dtype));
  return TypedStorage(std::move(storage), dtype);
}

Tensor TypedStorage::AsTensor() const {
  return *Tensor::FromStorage(storage_, dtype_, {size()});
}

absl::Status TypedStorage::Set(IndexItem where, Scalar value) const {
  TDICT_ASSIGN_OR_RETURN(const Tensor view, AsTensor().Index({where}));
  return view.Fill(value);
}

absl::Status TypedStorage::CopyFrom(const TypedStorage& source) const {
  if (source.size() != size())
    return internal::Invalid("cannot copy ", source.size(),
                             " elements into a storage of ", size());
  return AsTensor().WriteCast(source.AsTensor());
}

absl::StatusOr<TypedStorage> TypedStorage::To(DType dtype) const {
  TDICT_ASSIGN_OR_RETURN(const Tensor converted, AsTensor().To(dtype));
  return TypedStorage(converted.storage(), dtype);
}

absl::Status TypedStorage::Resize(int64_t size) {
  TDICT_ASSIGN_OR_RETURN(const int64_t bytes, CountBytes(dtype_, {size}));
  return storage_.Resize(bytes);
}

}  // namespace tdict
