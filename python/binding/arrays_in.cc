#include "tdict/python/binding/arrays_in.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/types/span.h"
#include "dlpack/dlpack.h"
#include "tdict/python/binding/frameworks.h"
#include "tdict/tensor/dlpack.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"

namespace tdict::python {
namespace {

// The export of an array's memory. Any thread may drop the last tensor over it,
// perhaps while the thread with the GIL waits for that one. So it is put on a
// list, and released when Python next runs.
struct Export {
  Py_buffer buffer{};
  Export* next = nullptr;
};
std::atomic<Export*> dropped = nullptr;

int ReleaseDropped(void* /*unused*/) {
  for (Export* each = dropped.exchange(nullptr); each != nullptr;) {
    PyBuffer_Release(&each->buffer);
    delete std::exchange(each, each->next);
  }
  return 0;
}

void Drop(Export* exported) {
  Export* head = dropped.load();
  do {
    exported->next = head;
  } while (!dropped.compare_exchange_weak(head, exported));
  if (head == nullptr && Py_IsInitialized() != 0)
    Py_AddPendingCall(ReleaseDropped, nullptr);
}

bool IsNumpyArray(nb::handle object) {
  static const nb::handle type =
      nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return object.type().is(type);
}

// By the format codes of Python's `struct` module.
std::optional<DType> DTypeOfBuffer(const Py_buffer& buffer) {
  const std::string_view format = buffer.format;
  const auto sized = [&](DType narrowest) {
    return static_cast<DType>(
        static_cast<int>(narrowest) +
        std::countr_zero(static_cast<size_t>(buffer.itemsize)));
  };
  if (format == "f") return DType::kFloat32;
  if (format == "d") return DType::kFloat64;
  if (format == "e") return DType::kFloat16;
  if (format == "?") return DType::kBool;
  if (format == "Zf") return DType::kComplex64;
  if (format == "Zd") return DType::kComplex128;
  if (format.size() != 1) return std::nullopt;
  if (absl::StrContains("bhilq", format)) return sized(DType::kInt8);
  if (absl::StrContains("BHILQ", format)) return sized(DType::kUInt8);
  return std::nullopt;
}

bool GetBuffer(nb::handle array, Py_buffer& buffer) {
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_RECORDS_RO) == 0)
    return true;
  PyErr_Clear();
  return false;
}

std::optional<Tensor> FromNumpy(nb::handle array) {
  // The main thread runs the pending calls, and it may be waiting.
  ReleaseDropped(nullptr);
  const std::shared_ptr<Export> exported(new Export, Drop);
  const Py_buffer& buffer = exported->buffer;
  if (!GetBuffer(array, exported->buffer)) return std::nullopt;
  const std::optional<DType> dtype = DTypeOfBuffer(buffer);
  if (!dtype) return std::nullopt;
  Shape shape(buffer.shape, buffer.shape + buffer.ndim);
  Shape strides(buffer.strides, buffer.strides + buffer.ndim);
  for (int64_t& stride : strides) {
    if (stride % buffer.itemsize != 0) return std::nullopt;
    stride /= buffer.itemsize;
  }
  const internal::Extent extent =
      Unwrap(internal::CheckedExtentOf(*dtype, shape, strides));
  const absl::Span<std::byte> bytes(
      static_cast<std::byte*>(buffer.buf) + extent.begin,
      extent.end - extent.begin);
  Storage storage = buffer.readonly != 0
                        ? Storage::WrapReadOnly(bytes, [exported] {})
                        : Storage::Wrap(bytes, [exported] {});
  absl::StatusOr<Tensor> tensor =
      Tensor::FromStorage(std::move(storage), *dtype, std::move(shape),
                          -extent.begin, std::move(strides));
  return tensor.ok() ? std::optional(*std::move(tensor)) : std::nullopt;
}

// DLPack passes over the bits by which torch puts off a negation or
// conjugation.
bool IsPlainTorchTensor(nb::handle object, bool may_be_complex) {
  static const nb::handle is_neg = PyUnicode_InternFromString("is_neg");
  const Torch& torch = TorchInUse();
  return torch.exchange != nullptr && object.type().is(torch.tensor_type) &&
         Own(PyObject_CallMethodObjArgs(object.ptr(), is_neg.ptr(), nullptr))
                 .ptr() == Py_False &&
         (!may_be_complex || object.attr("is_conj")().ptr() == Py_False);
}

std::optional<Tensor> FromTorch(nb::handle object) {
  if (!IsPlainTorchTensor(object, /*may_be_complex=*/false))
    return std::nullopt;
  DLManagedTensorVersioned* managed = nullptr;
  if (TorchInUse().exchange->managed_tensor_from_py_object_no_sync(
          object.ptr(), &managed) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  absl::StatusOr<Tensor> tensor = FromDLPack(managed);
  if (!tensor.ok() || (IsComplex(tensor->dtype()) &&
                       !IsPlainTorchTensor(object, /*may_be_complex=*/true)))
    return std::nullopt;
  return *std::move(tensor);
}

// A consumer renames the capsule, to say that it now owns the tensor.
template <typename Managed>
std::optional<Tensor> FromCapsule(nb::handle capsule, const char* name,
                                  const char* used) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return std::nullopt;
  auto* managed =
      static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  PyCapsule_SetName(capsule.ptr(), used);
  return Unwrap(FromDLPack(managed));
}

bool IsAlike(const DLTensor& from, const Tensor& to) {
  const DLDataType type = internal::ToDLType(to.dtype());
  const internal::Dims shape(from.shape, from.ndim);
  return from.device.device_type == kDLCPU && from.data != nullptr &&
         from.dtype.code == type.code && from.dtype.bits == type.bits &&
         from.dtype.lanes == 1 && shape == internal::Dims(to.shape()) &&
         (from.strides == nullptr ||
          internal::IsRowMajor(shape, {from.strides, shape.size()}));
}

}  // namespace

std::optional<Tensor> ToTensor(nb::handle object, Hold hold) {
  const bool numpy = IsNumpyArray(object);
  std::optional<Tensor> tensor = numpy ? FromNumpy(object) : FromTorch(object);
  if (!tensor)
    tensor = FromCapsule<DLManagedTensor>(object, "dltensor", "used_dltensor");
  if (!tensor)
    tensor = FromCapsule<DLManagedTensorVersioned>(object, "dltensor_versioned",
                                                   "used_dltensor_versioned");
  if (!tensor) return std::nullopt;
  if (std::optional<Tensor> ours = InRememberedStorage(*tensor)) return ours;
  return numpy || hold == Hold::kCall ? *std::move(tensor)
                                      : Unwrap(tensor->Clone());
}

bool CopyIfAlike(nb::handle object, const Tensor& to) {
  if (IsNumpyArray(object)) {
    Py_buffer buffer{};
    if (!GetBuffer(object, buffer)) return false;
    const bool alike = DTypeOfBuffer(buffer) == to.dtype() &&
                       internal::Dims(buffer.shape, buffer.ndim) ==
                           internal::Dims(to.shape()) &&
                       PyBuffer_IsContiguous(&buffer, 'C') != 0;
    if (alike)
      std::copy_n(static_cast<const std::byte*>(buffer.buf), buffer.len,
                  internal::WritableData(to));
    PyBuffer_Release(&buffer);
    return alike;
  }
  if (!IsPlainTorchTensor(object, IsComplex(to.dtype()))) return false;
  DLTensor from{};
  const auto describe = TorchInUse().exchange->dltensor_from_py_object_no_sync;
  if (describe == nullptr || describe(object.ptr(), &from) != 0) {
    PyErr_Clear();
    return false;
  }
  if (!IsAlike(from, to)) return false;
  std::copy_n(static_cast<const std::byte*>(from.data) + from.byte_offset,
              to.nbytes(), internal::WritableData(to));
  return true;
}

}  // namespace tdict::python
