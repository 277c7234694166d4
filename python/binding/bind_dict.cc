#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "tdict/python/binding/bindings.h"
#include "tdict/python/binding/entries.h"
#include "tdict/python/binding/errors.h"
#include "tdict/python/binding/threads.h"
#include "tdict/python/binding/values.h"
#include "tdict/serialization/consolidated.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/share.h"
#include "tdict/tensordict/stats.h"

namespace tdict::python {
namespace {

using nb::handle;

// Prepares for a change of the entry at `key`, which snapshots do not see if
// every dict on the way to it is in memory.
void BeforeChange(const TensorDict& dict, const Key& key) {
  TensorDict level = dict;
  for (size_t i = 0; internal::MemoryBackend::Of(level) != nullptr; ++i) {
    if (i + 1 >= key.size()) return;
    absl::StatusOr<TensorDict> child = level.GetDict(key.names()[i]);
    if (!child.ok()) return;
    level = *std::move(child);
  }
  AwaitSoleAccess();
}

nb::object Get(const TensorDict& dict, handle name, bool torch) {
  const Key key = ToKey(name);
  if (internal::MemoryBackend::Of(dict) == nullptr) {
    const absl::StatusOr<EntryInfo> info = dict.Describe(key);
    if (info.ok() && info->kind == EntryKind::kTensor && !StackDim(dict) &&
        IsLong(static_cast<double>(internal::Product(info->shape) *
                                   ElementSize(info->dtype)))) {
      const TensorDict alone = Unwrap(dict.Select({key}));
      return FromEntry(Unwrap(WithoutGil([&] { return alone.Get(key); })),
                       torch);
    }
  }
  return FromEntry(Unwrap(dict.Get(key)), torch);
}

Tensor ToIndices(handle rows) {
  const Entry entry = ToEntry(rows, {}, Hold::kCall);
  const auto* indices = entry.As<Tensor>();
  if (indices == nullptr ||
      !(IsInteger(indices->dtype()) || indices->dtype() == DType::kBool))
    Raise(PyExc_IndexError,
          "an array that is an index must hold integers or bools");
  return *indices;
}

// The positions along `dim` that integers name, or where a mask of one
// dimension is true.
std::vector<int64_t> ToPositions(const Tensor& indices, const TensorDict& dict,
                                 int dim) {
  if (indices.dtype() != DType::kBool)
    return Unwrap(internal::ToRows(
        indices.rank() == 1 ? indices
                            : Unwrap(indices.Reshape({indices.numel()}))));
  if (indices.shape() != Shape{dict.size(dim)})
    Raise(PyExc_IndexError,
          absl::StrCat("a mask of shape ", ShapeToString(indices.shape()),
                       " does not fit dimension ", dim, " of batch size ",
                       ShapeToString(dict.batch_size())));
  return Unwrap(internal::MaskPositions(indices, indices.shape()));
}

TensorDict Gather(const TensorDict& dict, handle rows, int dim) {
  const Tensor indices = ToIndices(rows);
  const bool mask = indices.dtype() == DType::kBool;
  if (mask && dim == 0 && indices.rank() > 1)
    return Unwrap(Run(dict, IsLong(dict), [&](const TensorDict& source) {
      return source.MaskedSelect(indices);
    }));
  const std::vector<int64_t> positions = ToPositions(indices, dict, dim);
  const double fraction = static_cast<double>(positions.size()) /
                          static_cast<double>(dict.size(dim));
  TensorDict result =
      Unwrap(Run(dict, IsLong(dict, fraction), [&](const TensorDict& source) {
        return source.Gather(positions, dim);
      }));
  if (mask || indices.rank() == 1) return result;
  Shape shape = result.batch_size();
  shape.insert(shape.erase(shape.begin() + dim), indices.shape().begin(),
               indices.shape().end());
  return Unwrap(result.Reshape(shape));
}

// Writes to all of `dict`, or to its `rows` along `dim`.
void Write(const TensorDict& dict, const TensorDict& source, handle rows,
           int dim) {
  std::optional<std::vector<int64_t>> positions;
  if (!rows.is_none()) {
    const Tensor indices = ToIndices(rows);
    if (indices.rank() != 1)
      Raise(PyExc_IndexError,
            "an array that selects what to write must have one dimension");
    positions = ToPositions(indices, dict, dim);
  }
  const auto write = [&](const TensorDict& to, const TensorDict& from) {
    return positions ? to.Scatter(*positions, from, dim) : to.Write(from);
  };
  if (!IsInMemory(dict) || !IsPlain(source)) {
    AwaitSoleAccess();
    return Check(write(dict, source));
  }
  if (!IsLong(source)) return Check(write(dict, source));
  const TensorDict from = Snapshot(source);
  Check(Run(dict, /*is_long=*/true,
            [&](const TensorDict& to) { return write(to, from); }));
}

// The kind, dtype and shape of an entry, or None.
nb::object Describe(const TensorDict& dict, handle key) {
  const absl::StatusOr<EntryInfo> info = dict.Describe(ToKey(key));
  if (!info.ok()) return nb::none();
  constexpr std::array kKinds = {"tensor", "nested", "dict", "values",
                                 "opaque"};
  return nb::make_tuple(kKinds[static_cast<size_t>(info->kind)],
                        FromText(DTypeName(info->dtype)),
                        FromShape(info->shape));
}

// Binds a function that copies a whole dict.
auto Copying(absl::StatusOr<TensorDict> (*copy)(const TensorDict&)) {
  return [copy](const TensorDict& dict) {
    return Unwrap(Run(dict, IsLong(dict), copy));
  };
}

void BindStructure(nb::class_<TensorDict>& type) {
  type.def("batch_size",
           [](const TensorDict& dict) { return FromShape(dict.batch_size()); })
      .def("set_batch_size",
           [](TensorDict& dict, handle sizes) {
             const Shape shape = ToShape(sizes);
             if (!IsInMemory(dict)) AwaitSoleAccess();
             Check(dict.SetBatchSize(shape));
           })
      .def("names",
           [](const TensorDict& dict) {
             return dict.rank() > 0 ? FromNames(dict.names()) : nb::list();
           })
      .def("set_names",
           [](TensorDict& dict, handle names) {
             const DimNames given = ToNames(names);
             if (!IsInMemory(dict)) AwaitSoleAccess();
             Check(dict.SetNames(given));
           })
      .def("keys",
           [](const TensorDict& dict, bool nested, bool leaves_only) {
             nb::list keys;
             for (const Key& key : Unwrap(dict.Keys(
                      {.nested = nested, .leaves_only = leaves_only})))
               keys.append(FromKey(key));
             return keys;
           })
      .def(
          "contains",
          [](const TensorDict& dict, handle key) {
            return dict.Contains(ToKey(key));
          },
          nb::arg().none())
      .def("describe", Describe, nb::arg().none())
      .def("get", Get, nb::arg().none(), nb::arg())
      .def(
          "set",
          [](TensorDict& dict, handle name, handle value) {
            const Key key = ToKey(name);
            Entry entry = ToEntry(value, Shape(dict.batch_size()), Hold::kKeep);
            BeforeChange(dict, key);
            Check(dict.Set(key, std::move(entry)));
          },
          nb::arg().none(), nb::arg().none())
      .def("update",
           [](TensorDict& dict, const TensorDict& source) {
             if (!IsInMemory(dict)) AwaitSoleAccess();
             Check(dict.Update(source));
           })
      .def(
          "delete",
          [](TensorDict& dict, handle name) {
            const Key key = ToKey(name);
            BeforeChange(dict, key);
            Check(dict.Delete(key));
          },
          nb::arg().none())
      .def("rename",
           [](TensorDict& dict, handle from, handle to) {
             const std::array keys = {ToKey(from), ToKey(to)};
             for (const Key& key : keys) BeforeChange(dict, key);
             Check(dict.Rename(keys[0], keys[1]));
           })
      .def("lock", &TensorDict::Lock)
      .def("is_locked", &TensorDict::is_locked)
      .def("text",
           [](const TensorDict& dict) { return FromText(dict.ToString()); });
}

void BindAttributes(nb::class_<TensorDict>& type) {
  type.def("attributes",
           [](const TensorDict& dict, handle key) {
             return FromValue(Unwrap(dict.GetAttributes(ToKey(key))));
           })
      .def(
          "set_attribute",
          [](TensorDict& dict, handle key, handle name, handle given) {
            const Key owner = ToKey(key);
            const std::string text = ToText(name);
            Value value = ToValue(given);
            BeforeChange(dict, owner.Child(text));
            Check(dict.SetAttribute(owner, text, std::move(value)));
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("delete_attribute",
           [](TensorDict& dict, handle key, handle name) {
             const Key owner = ToKey(key);
             const std::string text = ToText(name);
             BeforeChange(dict, owner.Child(text));
             Check(dict.DeleteAttribute(owner, text));
           })
      .def("episode_starts",
           [](const TensorDict& dict) {
             return Unwrap(dict.GetEpisodeStarts());
           })
      .def("set_episode_starts",
           [](TensorDict& dict, const std::vector<int64_t>& starts) {
             if (!IsInMemory(dict)) AwaitSoleAccess();
             Check(dict.SetEpisodeStarts(starts));
           });
}

void BindViews(nb::class_<TensorDict>& type) {
  type.def("index",
           [](const TensorDict& dict, handle index) {
             absl::StatusOr<TensorDict> view = dict.Index(ToIndex(index));
             if (absl::IsInvalidArgument(view.status()))
               Raise(PyExc_IndexError, view.status().message());
             return Unwrap(std::move(view));
           })
      .def("permute",
           [](const TensorDict& dict, const std::vector<int>& order) {
             return Unwrap(dict.Permute(order));
           })
      .def("transpose", [](const TensorDict& dict, int a,
                           int b) { return Unwrap(dict.Transpose(a, b)); })
      .def(
          "squeeze",
          [](const TensorDict& dict, std::optional<int> dim) {
            return Unwrap(dict.Squeeze(dim));
          },
          nb::arg().none())
      .def("unsqueeze", [](const TensorDict& dict,
                           int dim) { return Unwrap(dict.Unsqueeze(dim)); })
      .def("expand",
           [](const TensorDict& dict, handle sizes) {
             return Unwrap(dict.Expand(ToShape(sizes)));
           })
      .def("reshape",
           [](const TensorDict& dict, handle sizes) {
             return Unwrap(dict.Reshape(ToShape(sizes)));
           })
      .def("copy",
           [](const TensorDict& dict) { return Unwrap(dict.ShallowCopy()); })
      .def("select",
           [](const TensorDict& dict, handle keys) {
             return Unwrap(dict.Select(ToKeys(keys)));
           })
      .def("exclude",
           [](const TensorDict& dict, handle keys) {
             return Unwrap(dict.Exclude(ToKeys(keys)));
           })
      .def("flatten_keys",
           [](const TensorDict& dict, const std::string& separator) {
             return Unwrap(dict.FlattenKeys(separator));
           })
      .def("unflatten_keys",
           [](const TensorDict& dict, const std::string& separator) {
             return Unwrap(dict.UnflattenKeys(separator));
           })
      .def("stack_dim", StackDim);
}

}  // namespace

void BindDict(nb::module_& module) {
  nb::class_<TensorDict> type(module, "Dict");
  BindStructure(type);
  BindAttributes(type);
  BindViews(type);
  type.def("gather", Gather)
      .def("write", Write, nb::arg(), nb::arg().none(), nb::arg())
      .def("export", Export, nb::arg(), nb::arg(), nb::arg().none())
      .def("clone",
           Copying([](const TensorDict& dict) { return dict.Clone(); }))
      .def("consolidate", Copying(Consolidate))
      .def("share", Copying(Share))
      .def("stats", Copying(Stats))
      .def("is_shared", IsShared);
  module.def(
      "to_dict",
      [](handle data, handle batch_size, bool keep) {
        return AsDict(ToEntry(data, ToShape(batch_size),
                              keep ? Hold::kKeep : Hold::kCall));
      },
      nb::arg().none(), nb::arg(), nb::arg());
  module.def("stack", [](std::vector<TensorDict> members, int dim) {
    return Unwrap(LazyStack(std::move(members), dim));
  });
  module.def("concat", [](std::vector<TensorDict> members) {
    return Unwrap(LazyConcat(std::move(members)));
  });
}

}  // namespace tdict::python
