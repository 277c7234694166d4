#include "tdict/python/binding/entries.h"

#include <optional>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tdict/python/binding/arrays_out.h"
#include "tdict/python/binding/frameworks.h"
#include "tdict/python/binding/threads.h"
#include "tdict/python/binding/values.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/tree/walk.h"
#include "tdict/tensordict/lazy_stack.h"

namespace tdict::python {
namespace {

Entry ToEntryAt(nb::handle object, const Shape& batch_size, Hold hold,
                int depth);

TensorDict FromMapping(nb::handle mapping, const Shape& batch_size, Hold hold,
                       int depth) {
  TensorDict dict = Unwrap(TensorDict::Create(batch_size));
  // The items are listed first, since converting one can run Python code.
  for (const nb::handle item : Own(PyDict_Items(mapping.ptr()))) {
    const Key key = ToKey(item[0]);
    if (dict.Contains(key))
      Raise(PyExc_ValueError, absl::StrCat("the key ", key, " is given twice"));
    Check(dict.Set(key, ToEntryAt(item[1], batch_size, hold, depth + 1)));
  }
  return dict;
}

std::optional<Entry> ToEntryDirectly(nb::handle object, const Shape& batch_size,
                                     Hold hold, int depth) {
  if (std::optional<Tensor> tensor = ToTensor(object, hold))
    return *std::move(tensor);
  if (PyDict_CheckExact(object.ptr()))
    return FromMapping(object, batch_size, hold, depth);
  if (nb::isinstance<TensorDict>(object)) return nb::cast<TensorDict>(object);
  if (nb::isinstance<Entry>(object)) return nb::cast<Entry>(object);
  return std::nullopt;
}

Entry ToEntryAt(nb::handle object, const Shape& batch_size, Hold hold,
                int depth) {
  CheckDepth(depth);
  if (std::optional<Entry> entry =
          ToEntryDirectly(object, batch_size, hold, depth))
    return *std::move(entry);
  static nb::handle simplify;
  if (!simplify.is_valid()) simplify = Helper("simplify").release();
  const nb::object simple =
      simplify(object, FromShape(batch_size), hold == Hold::kKeep);
  if (PyTuple_CheckExact(simple.ptr())) {
    TensorDict dict = FromMapping(simple[0], ToShape(simple[1]), hold, depth);
    if (!simple[2].is_none()) Check(dict.SetNames(ToNames(simple[2])));
    return dict;
  }
  if (std::optional<Entry> entry =
          ToEntryDirectly(simple, batch_size, hold, depth))
    return *std::move(entry);
  Raise(PyExc_TypeError,
        absl::StrCat("tdict has no dtype for this ", TypeName(object)));
}

}  // namespace

Entry ToEntry(nb::handle object, const Shape& batch_size, Hold hold) {
  return ToEntryAt(object, batch_size, hold, 0);
}

TensorDict AsDict(const Entry& entry) {
  if (entry.kind() != EntryKind::kDict)
    Raise(PyExc_TypeError, absl::StrCat("expected a dict, not ",
                                        internal::KindName(entry.kind())));
  return *entry.As<TensorDict>();
}

nb::object FromEntry(const Entry& entry, bool torch) {
  if (const auto* tensor = entry.As<Tensor>())
    return torch ? ToTorch(*tensor) : ToNumpy(*tensor);
  if (const auto* dict = entry.As<TensorDict>())
    return nb::cast(TensorDict(*dict));
  return nb::cast(Entry(entry));
}

nb::object Export(const TensorDict& dict, bool torch, nb::handle other,
                  nb::handle branch) {
  if (!branch.is_none() && StackDim(dict))
    return other(TensorDict(dict), nb::tuple());
  // Converting runs Python code, which may change the dict, so it is read
  // first.
  absl::InlinedVector<std::pair<std::string, Entry>, 8> entries;
  Check(Run(dict, internal::MemoryBackend::Of(dict) == nullptr,
            [&](const TensorDict& source) {
              TDICT_RETURN_IF_ERROR(internal::CheckMembersAlike(source));
              return internal::ForEachEntry(
                  source, [&](const std::string& name, const Entry& entry) {
                    entries.emplace_back(name, entry);
                    return absl::OkStatus();
                  });
            }));
  nb::dict result;
  for (const auto& [name, entry] : entries) {
    nb::object value =
        entry.kind() == EntryKind::kDict
            ? Export(*entry.As<TensorDict>(), torch, other, branch)
            : FromEntry(entry, torch);
    if (entry.kind() != EntryKind::kDict && entry.kind() != EntryKind::kTensor)
      value = other(value, FromShape(dict.batch_size()));
    result[FromText(name)] = value;
  }
  if (branch.is_none()) return result;
  return branch(result, FromShape(dict.batch_size()),
                FromNames(dict.backend().names()));
}

nb::object FromNames(const DimNames& names) {
  if (names.empty()) return nb::none();
  nb::list list;
  for (const std::optional<std::string>& name : names)
    list.append(name ? FromText(*name) : nb::none());
  return list;
}

DimNames ToNames(nb::handle names) {
  DimNames result;
  for (const nb::handle name : names)
    result.push_back(name.is_none() ? std::nullopt
                                    : std::optional(ToText(name)));
  return result;
}

}  // namespace tdict::python
