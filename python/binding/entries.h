// Converts whole entries. Arrays and dicts of them are done here, for speed,
// and everything else in tdict._convert.

#ifndef TDICT_PYTHON_BINDING_ENTRIES_H_
#define TDICT_PYTHON_BINDING_ENTRIES_H_

#include "tdict/python/binding/arrays_in.h"
#include "tdict/python/binding/errors.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::python {

// `object` as an entry of a dict with `batch_size`, which a mapping takes as
// its own.
Entry ToEntry(nb::handle object, const Shape& batch_size, Hold hold);

// Raises TypeError unless `entry` is a dict.
TensorDict AsDict(const Entry& entry);

// A dense tensor as an array of NumPy or torch, a dict as a _core.Dict, and any
// other leaf as a _core.Leaf.
nb::object FromEntry(const Entry& entry, bool torch);

// A Python dict of the entries. Whatever is not a dense tensor or a dict is
// given to `other`, as FromEntry() gives it, with its parent's batch size. If
// `branch` is not None, it is called with each such Python dict, its batch size
// and its names, and lazy stacks go to `other` too.
nb::object Export(const TensorDict& dict, bool torch, nb::handle other,
                  nb::handle branch);

// None if no dimension is named, and otherwise a list.
nb::object FromNames(const DimNames& names);
DimNames ToNames(nb::handle names);

}  // namespace tdict::python

#endif  // TDICT_PYTHON_BINDING_ENTRIES_H_
