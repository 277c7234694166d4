#include "tdict/tensor/dlpack.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Invalid;

static_assert(DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 1,
              "tdict needs the float8 codes of DLPack 1.1");

absl::StatusOr<DType> FromDLType(DLDataType type) {
  for (const DType dtype : AllDTypes()) {
    const DLDataType known = internal::ToDLType(dtype);
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1)
      return dtype;
  }
  return internal::Unimplemented("no dtype matches DLPack's type code ",
                                 type.code, " with ", type.bits, " bits and ",
                                 type.lanes, " lanes");
}

template <typename Managed>
Managed* Export(const Tensor& tensor) {
  struct Holder {
    Tensor tensor;
    Managed managed{};
  };
  auto* holder = new Holder{.tensor = tensor};
  holder->managed.manager_ctx = holder;
  holder->managed.deleter = [](Managed* self) {
    delete static_cast<Holder*>(self->manager_ctx);
  };
  // Consumers commonly ignore byte_offset, so the address is the first
  // element's.
  holder->managed.dl_tensor = {
      .data =
          tensor.numel() == 0 ? nullptr : const_cast<std::byte*>(tensor.data()),
      .device = {.device_type = kDLCPU, .device_id = 0},
      .ndim = tensor.rank(),
      .dtype = internal::ToDLType(tensor.dtype()),
      .shape = const_cast<int64_t*>(holder->tensor.shape().data()),
      .strides = const_cast<int64_t*>(holder->tensor.strides().data()),
      .byte_offset = 0,
  };
  return &holder->managed;
}

template <typename Managed>
std::shared_ptr<Managed> Own(Managed* managed) {
  return {managed, [](Managed* self) {
            if (self->deleter != nullptr) self->deleter(self);
          }};
}

absl::StatusOr<Tensor> Import(const DLTensor& source, bool read_only,
                              std::shared_ptr<void> owner) {
  // Pinned and managed memory belong to a GPU runtime, but the CPU can use
  // them.
  const DLDeviceType device = source.device.device_type;
  if (device != kDLCPU && device != kDLCUDAHost && device != kDLROCMHost &&
      device != kDLCUDAManaged) {
    return Invalid("the DLPack tensor is on device type ",
                   static_cast<int>(device), ", not in CPU memory");
  }
  TDICT_ASSIGN_OR_RETURN(const DType dtype, FromDLType(source.dtype));
  if (source.ndim < 0 || source.ndim > kMaxRank)
    return Invalid("the DLPack tensor has ", source.ndim, " dimensions");
  if (source.ndim > 0 && source.shape == nullptr)
    return Invalid("the DLPack tensor has dimensions but no shape");
  Shape shape(source.shape, source.shape + source.ndim);
  TDICT_RETURN_IF_ERROR(CountElements(shape).status());
  Shape strides = source.strides == nullptr
                      ? internal::RowMajorStrides(shape)
                      : Shape(source.strides, source.strides + source.ndim);
  TDICT_ASSIGN_OR_RETURN(const internal::Extent extent,
                         internal::CheckedExtentOf(dtype, shape, strides));
  absl::Span<std::byte> bytes;
  if (extent.end > 0) {
    if (source.data == nullptr)
      return Invalid("the DLPack tensor has elements but no data");
    bytes = absl::MakeSpan(static_cast<std::byte*>(source.data) +
                               source.byte_offset + extent.begin,
                           extent.end - extent.begin);
  }
  auto release = [owner = std::move(owner)]() mutable { owner.reset(); };
  Storage storage = read_only ? Storage::WrapReadOnly(bytes, std::move(release))
                              : Storage::Wrap(bytes, std::move(release));
  return Tensor::FromStorage(std::move(storage), dtype, std::move(shape),
                             -extent.begin, std::move(strides));
}

}  // namespace

DLManagedTensorVersioned* ToDLPack(const Tensor& tensor) {
  auto* managed = Export<DLManagedTensorVersioned>(tensor);
  managed->version = {.major = DLPACK_MAJOR_VERSION,
                      .minor = DLPACK_MINOR_VERSION};
  if (tensor.access() == Access::kReadOnly)
    managed->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  return managed;
}

absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(const Tensor& tensor) {
  if (tensor.access() == Access::kReadOnly)
    return internal::Precondition(
        "legacy DLPack cannot mark a tensor read-only; use ToDLPack() or "
        "Clone()");
  return Export<DLManagedTensor>(tensor);
}

absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) return Invalid("the DLPack tensor is null");
  auto owner = Own(managed);
  // Under another major version, only the deleter may be touched.
  if (managed->version.major != DLPACK_MAJOR_VERSION)
    return internal::Unimplemented("DLPack version ", managed->version.major,
                                   " is not supported");
  return Import(managed->dl_tensor,
                (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0,
                std::move(owner));
}

absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed) {
  if (managed == nullptr) return Invalid("the DLPack tensor is null");
  return Import(managed->dl_tensor, /*read_only=*/false, Own(managed));
}

DLDataType internal::ToDLType(DType given) {
  const DType dtype = Carrier(given);
  DLDataTypeCode code = dtype >= DType::kInt8 ? kDLInt : kDLUInt;
  if (IsFloating(dtype)) code = kDLFloat;
  if (IsComplex(dtype)) code = kDLComplex;
  if (dtype == DType::kBool) code = kDLBool;
  if (dtype == DType::kBFloat16) code = kDLBfloat;
  if (dtype == DType::kFloat8E4M3FN) code = kDLFloat8_e4m3fn;
  if (dtype == DType::kFloat8E5M2) code = kDLFloat8_e5m2;
  return {.code = static_cast<uint8_t>(code),
          .bits = static_cast<uint8_t>(8 * ElementSize(dtype)),
          .lanes = 1};
}

}  // namespace tdict
