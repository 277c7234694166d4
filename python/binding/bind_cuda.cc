#include <bit>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/optional.h"
#include "tdict/cuda/device.h"
#include "tdict/cuda/device_dict.h"
#include "tdict/cuda/internal/access.h"
#include "tdict/cuda/internal/device_memory.h"
#include "tdict/python/binding/arrays_out.h"
#include "tdict/python/binding/bindings.h"
#include "tdict/python/binding/errors.h"
#include "tdict/python/binding/threads.h"
#include "tdict/python/binding/values.h"
#include "tdict/tensor/dlpack.h"

namespace tdict::python {
namespace {

template <typename T>
T FromCuda(absl::StatusOr<T> result) {
  // torch also raises RuntimeError for these.
  if (absl::IsUnavailable(result.status()) || absl::IsInternal(result.status()))
    Raise(PyExc_RuntimeError, result.status().message());
  return Unwrap(std::move(result));
}

// In the form from before DLPack 1.0, which every version of torch takes.
nb::object ToCapsule(const cuda::DeviceTensor& tensor, cuda::Stream stream) {
  DLManagedTensorVersioned* versioned = FromCuda(ToDLPack(tensor, stream));
  auto* managed = new DLManagedTensor{
      versioned->dl_tensor, versioned, [](DLManagedTensor* self) {
        auto* inner = static_cast<DLManagedTensorVersioned*>(self->manager_ctx);
        inner->deleter(inner);
        delete self;
      }};
  return ToDLPackCapsule(managed);
}

// Each entry as (key, kind, what Python needs to make it).
nb::list Export(const cuda::DeviceDict& dict, uintptr_t stream) {
  Check(internal::DeviceAccess::Memory(dict).HandOver(
      std::bit_cast<cuda::Stream>(stream)));
  nb::list entries;
  for (const Key& key : Unwrap(dict.Keys({.nested = true}))) {
    const auto add = [&](const char* kind, const auto&... parts) {
      entries.append(nb::make_tuple(FromKey(key), kind, parts...));
    };
    const EntryKind kind = Unwrap(dict.Describe(key)).kind;
    if (kind == EntryKind::kDict) {
      add("dict");
    } else if (kind == EntryKind::kNonTensor) {
      add("value", FromValue(Unwrap(dict.GetValue(key))));
    } else {
      const cuda::DeviceTensor tensor = Unwrap(dict.GetTensor(key));
      const nb::object capsule =
          ToCapsule(tensor, std::bit_cast<cuda::Stream>(stream));
      const auto& nesting = tensor.nesting();
      nesting ? add("nested", capsule, ToNumpy(nesting->offsets),
                    ToNumpy(nesting->shapes), nesting->ragged_axis)
              : add("tensor", capsule);
    }
  }
  return entries;
}

}  // namespace

void BindCuda(nb::module_& module) {
  nb::class_<cuda::DeviceDict>(module, "DeviceDict").def("export", Export);
  nb::class_<cuda::Device>(module, "Device")
      .def("__init__",
           [](cuda::Device* self, int ordinal) {
             new (self) cuda::Device(
                 FromCuda(Waiting([&] { return cuda::OpenDevice(ordinal); })));
           })
      .def("upload", [](const cuda::Device& device, const TensorDict& dict,
                        uintptr_t stream) {
        return FromCuda(Run(dict, IsLong(dict), [&](const TensorDict& own) {
          return ToDevice(own, device,
                          {.stream = std::bit_cast<cuda::Stream>(stream)});
        }));
      });
}

}  // namespace tdict::python
