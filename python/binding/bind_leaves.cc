#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "dlpack/dlpack.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "tdict/python/binding/arrays_out.h"
#include "tdict/python/binding/bindings.h"
#include "tdict/python/binding/entries.h"
#include "tdict/python/binding/errors.h"
#include "tdict/python/binding/frameworks.h"
#include "tdict/python/binding/threads.h"
#include "tdict/python/binding/values.h"

namespace tdict::python {
namespace {

using nb::handle;

Tensor TensorOf(handle object, bool keep) {
  const Entry entry = ToEntry(object, {}, keep ? Hold::kKeep : Hold::kCall);
  if (entry.kind() != EntryKind::kTensor)
    Raise(PyExc_TypeError,
          absl::StrCat("expected an array, not ", TypeName(object)));
  return *entry.As<Tensor>();
}

template <typename T>
const T& As(const Entry& leaf) {
  if (leaf.As<T>() == nullptr)
    Raise(PyExc_TypeError, "the leaf is of another kind");
  return *leaf.As<T>();
}

void BindNested(nb::module_& module, nb::class_<Entry>& type) {
  type.def("ragged_axis",
           [](const Entry& leaf) {
             return As<NestedTensor>(leaf).ragged_axis();
           })
      .def("component",
           [](const Entry& leaf, int64_t position, bool torch) {
             return FromEntry(
                 Unwrap(As<NestedTensor>(leaf).Component(position)), torch);
           })
      .def("packed",
           [](const Entry& leaf, bool torch) {
             const NestedTensor packed =
                 Unwrap(As<NestedTensor>(leaf).Packed());
             return nb::make_tuple(FromEntry(packed.values(), torch),
                                   ToNumpy(packed.offsets()));
           })
      .def("padded", [](const Entry& leaf, handle padding) {
        return ToNumpy(Unwrap(As<NestedTensor>(leaf).ToPadded(
            Unwrap(TensorOf(padding, false).Item()))));
      });
  module.def(
      "nested",
      [](handle arrays, std::optional<int> ragged_axis) {
        std::vector<Tensor> components;
        for (const handle array : arrays)
          components.push_back(TensorOf(array, false));
        return Entry(
            Unwrap(NestedTensor::FromComponents(components, ragged_axis)));
      },
      nb::arg(), nb::arg().none());
  module.def(
      "jagged",
      [](handle values, handle offsets, handle lengths, int ragged_axis,
         bool keep) {
        return Entry(Unwrap(NestedTensor::Jagged(
            TensorOf(values, keep), TensorOf(offsets, false), ragged_axis,
            lengths.is_none() ? std::nullopt
                              : std::optional(TensorOf(lengths, false)))));
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace

void BindLeaves(nb::module_& module) {
  nb::class_<Entry> type(module, "Leaf");
  BindNested(module, type);
  type.def("is_nested",
           [](const Entry& leaf) { return leaf.kind() == EntryKind::kNested; })
      .def("shape",
           [](const Entry& leaf) { return FromShape(leaf.Describe().shape); })
      .def("text", [](const Entry& leaf) { return FromText(leaf.ToString()); })
      .def("is_uniform",
           [](const Entry& leaf) { return As<NonTensor>(leaf).is_uniform(); })
      .def("value",
           [](const Entry& leaf) {
             return FromValue(As<NonTensor>(leaf).ToValue());
           })
      .def("opaque", [](const Entry& leaf) -> nb::object {
        const auto* opaque = leaf.As<Opaque>();
        if (opaque == nullptr) return nb::none();
        return nb::make_tuple(
            FromText(opaque->description),
            opaque->bytes ? ToNumpy(*opaque->bytes) : nb::none());
      });
  module.def(
      "values",
      [](handle value, int rank) {
        return Entry(rank == 0
                         ? NonTensor(ToValue(value))
                         : Unwrap(NonTensor::FromLists(ToValue(value), rank)));
      },
      nb::arg().none(), nb::arg());
  module.def(
      "opaque",
      [](handle description, handle bytes) {
        return Entry(Opaque{ToText(description),
                            bytes.is_none()
                                ? std::nullopt
                                : std::optional(TensorOf(bytes, true))});
      },
      nb::arg(), nb::arg().none());
  module.def("view_as", [](handle array, const std::string& dtype) {
    return Entry(
        Unwrap(TensorOf(array, true).ViewAs(Unwrap(ParseDType(dtype)))));
  });
  module.def("use_tensordict", [](nb::object type_object) {
    TorchInUse().tensordict_type = type_object.release();
  });
  module.def(
      "use_torch",
      [](nb::object tensor_type, handle exchange, nb::object from_dlpack) {
        const auto* api = static_cast<const DLPackExchangeAPI*>(
            PyCapsule_GetPointer(exchange.ptr(), "dlpack_exchange_api"));
        PyErr_Clear();
        Torch& torch = TorchInUse();
        torch.tensor_type = tensor_type.release();
        torch.exchange =
            api != nullptr && api->header.version.major == DLPACK_MAJOR_VERSION
                ? api
                : nullptr;
        torch.from_dlpack = from_dlpack.release();
      },
      nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace tdict::python
