#include "tdict/python/binding/row_stage.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "tdict/python/binding/arrays_in.h"
#include "tdict/python/binding/frameworks.h"
#include "tdict/python/binding/values.h"

namespace tdict::python {
namespace {

// The Python dict that holds the entries of `data`, or null.
nb::object EntriesOf(nb::handle data) {
  if (PyDict_CheckExact(data.ptr())) return nb::borrow(data);
  static const nb::handle attribute = PyUnicode_InternFromString("_tensordict");
  if (!data.type().is(TorchInUse().tensordict_type)) return {};
  nb::object entries = nb::getattr(data, attribute, nb::none());
  return PyDict_Check(entries.ptr()) ? entries : nb::object();
}

}  // namespace

RowStage::RowStage(TensorDict row) : row_(std::move(row)) {
  for (const auto& [key, found] : row_) {
    const Entry entry = Unwrap(found);
    Member& member = members_.emplace_back(Member{.name = FromKey(key)});
    if (const auto* child = entry.As<TensorDict>()) {
      member.child.emplace(*child);
    } else {
      member.leaf = *entry.As<Tensor>();
    }
  }
}

bool RowStage::Fill(nb::handle data) const {
  const nb::object entries = EntriesOf(data);
  if (!entries.is_valid() || PyDict_Size(entries.ptr()) != std::ssize(members_))
    return false;
  return std::ranges::all_of(members_, [&](const Member& member) {
    const nb::object value =
        nb::borrow(PyDict_GetItem(entries.ptr(), member.name.ptr()));
    return value.is_valid() && (member.child ? member.child->Fill(value)
                                             : CopyIfAlike(value, member.leaf));
  });
}

}  // namespace tdict::python
