#include "tdict/python/binding/arrays_out.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "dlpack/dlpack.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/python/binding/frameworks.h"
#include "tdict/python/binding/values.h"
#include "tdict/tensor/dlpack.h"
#include "tdict/tensor/internal/layout.h"

namespace tdict::python {
namespace {

// Three entries of the table of NumPy's C API, whose positions are part of its
// ABI. Calling them takes half the time of DLPack, and needs no NumPy to build.
struct Numpy {
  static constexpr int kWriteable = 0x0400;

  static const Numpy& Get() {
    static Numpy numpy;
    if (numpy.array_type != nullptr) return numpy;
    auto* const* table = static_cast<void**>(
        PyCapsule_GetPointer(Helper("numpy_api")().ptr(), nullptr));
    if (table == nullptr) throw nb::python_error();
    numpy = {table[2], reinterpret_cast<decltype(new_from_descr)>(table[94]),
             reinterpret_cast<decltype(set_base)>(table[282])};
    return numpy;
  }

  void* array_type = nullptr;
  // Takes over a reference to `descr`.
  PyObject* (*new_from_descr)(void* type, PyObject* descr, int rank,
                              const int64_t* shape, const int64_t* byte_strides,
                              const void* data, int flags,
                              PyObject* model) = nullptr;
  // Takes over a reference to `base`.
  int (*set_base)(PyObject* array, PyObject* base) = nullptr;
};

nb::handle DescrOf(DType dtype) {
  static std::array<nb::handle, static_cast<size_t>(DType::kQInt8)> known;
  nb::handle& descr = known[static_cast<size_t>(Carrier(dtype))];
  if (!descr.is_valid())
    descr =
        Helper("numpy_dtype")(FromText(DTypeName(Carrier(dtype)))).release();
  return descr;
}

// The same elements, such that a write to them reaches nobody else. A large
// part of a shared mapping is not copied, unless its file has gone.
Tensor Private(const Tensor& tensor) {
  constexpr int64_t kWorthAMapping = 4096;
  if (tensor.storage().is_shared() && tensor.nbytes() >= kWorthAMapping) {
    if (const absl::StatusOr<Storage> again =
            internal::MapAgainPrivately(*internal::MappingOf(tensor.storage()));
        again.ok())
      return Unwrap(Tensor::FromStorage(*again, tensor.dtype(), tensor.shape(),
                                        tensor.byte_offset(),
                                        tensor.strides()));
  }
  return Unwrap(tensor.Clone());
}

nb::object WritableToTorch(const Tensor& tensor) {
  RememberStorage(tensor.storage());
  if (!TorchInUse().tensor_type.is_valid()) Helper("use_torch")();
  const Torch& torch = TorchInUse();
  if (torch.exchange != nullptr) {
    void* result = nullptr;
    if (torch.exchange->managed_tensor_to_py_object_no_sync(ToDLPack(tensor),
                                                            &result) != 0)
      throw nb::python_error();
    return nb::steal(static_cast<PyObject*>(result));
  }
  return torch.from_dlpack(ToDLPackCapsule(Unwrap(ToLegacyDLPack(tensor))));
}

}  // namespace

nb::object ToDLPackCapsule(DLManagedTensor* managed) {
  return Own(PyCapsule_New(managed, "dltensor", [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor") == 0) return;
    auto* unused = static_cast<DLManagedTensor*>(
        PyCapsule_GetPointer(capsule, "dltensor"));
    unused->deleter(unused);
  }));
}

nb::object ToNumpy(const Tensor& tensor) {
  const Numpy& numpy = Numpy::Get();
  if (tensor.storage().is_shared()) RememberStorage(tensor.storage());
  Shape strides = tensor.strides();
  for (int64_t& stride : strides) stride *= ElementSize(tensor.dtype());
  const bool writable =
      tensor.access() != Access::kReadOnly &&
      !internal::IsBroadcast(tensor.shape(), tensor.strides());
  // NumPy takes a null address as a request to allocate.
  alignas(16) static constexpr std::byte kNothing{};
  nb::object array = Own(numpy.new_from_descr(
      numpy.array_type, DescrOf(tensor.dtype()).inc_ref().ptr(), tensor.rank(),
      tensor.shape().data(), strides.data(),
      tensor.numel() > 0 ? tensor.data() : &kNothing,
      writable ? Numpy::kWriteable : 0, nullptr));
  nb::object owner = Own(PyCapsule_New(
      new Storage(tensor.storage()), nullptr, [](PyObject* capsule) {
        delete static_cast<Storage*>(PyCapsule_GetPointer(capsule, nullptr));
      }));
  if (numpy.set_base(array.ptr(), owner.release().ptr()) != 0)
    throw nb::python_error();
  return array;
}

nb::object ToTorch(const Tensor& tensor) {
  if (std::ranges::any_of(tensor.strides(),
                          [](int64_t stride) { return stride < 0; }))
    return WritableToTorch(Unwrap(tensor.Clone()));
  return tensor.access() == Access::kReadOnly ? WritableToTorch(Private(tensor))
                                              : WritableToTorch(tensor);
}

}  // namespace tdict::python
