// Converts what is not an array between Python and C++. Bytes that are not
// UTF-8 become lone surrogates, as they do in Python's file names, and so come
// back unchanged.

#ifndef TDICT_PYTHON_BINDING_VALUES_H_
#define TDICT_PYTHON_BINDING_VALUES_H_

#include <string>
#include <string_view>
#include <vector>

#include "tdict/parallel/key_window.h"
#include "tdict/python/binding/errors.h"
#include "tdict/tensor/index.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/value.h"

namespace tdict::python {

// The bytes of a str.
std::string ToText(nb::handle text);
nb::object FromText(std::string_view text);

// A str, or a tuple of those and of further such tuples.
Key ToKey(nb::handle key);
// An iterable of keys.
std::vector<Key> ToKeys(nb::handle keys);
// A key, or None for the empty key.
Key ToKeyOrEmpty(nb::handle key);
// An iterable of (key, steps before, steps after).
std::vector<KeyWindow> ToWindows(nb::handle windows);

// A str for one name, and otherwise a tuple.
nb::object FromKey(const Key& key);

// A sequence of integers.
Shape ToShape(nb::handle sizes);
nb::object FromShape(const Shape& shape);

// None, a bool, a number, a str, or lists, tuples and dicts of those.
Value ToValue(nb::handle value);
nb::object FromValue(const Value& value);

// A tuple of integers, slices, Ellipsis and None.
std::vector<IndexItem> ToIndex(nb::handle index);

// The name of the type of `object`, for messages.
std::string TypeName(nb::handle object);

// Raises ValueError if `depth` is past the limit of nesting.
void CheckDepth(int depth);

}  // namespace tdict::python

#endif  // TDICT_PYTHON_BINDING_VALUES_H_
