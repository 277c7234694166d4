#include "tdict/python/binding/values.h"

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tdict/tensor/limits.h"

namespace tdict::python {
namespace {

int64_t ToInteger(nb::handle number) {
  const Py_ssize_t value = PyNumber_AsSsize_t(number.ptr(), PyExc_IndexError);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

void AppendNames(nb::handle key, int depth, std::vector<std::string>& names) {
  CheckDepth(depth);
  if (!PyTuple_Check(key.ptr())) return names.push_back(ToText(key));
  for (const nb::handle part : key) AppendNames(part, depth + 1, names);
}

Value ToValueAt(nb::handle value, int depth) {
  CheckDepth(depth);
  PyObject* const object = value.ptr();
  if (value.is_none()) return {};
  if (PyBool_Check(object)) return object == Py_True;
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyUnicode_Check(object)) return ToText(value);
  if (PyLong_Check(object)) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow == 0) return number;
    return Value::BigInteger{ToText(Own(PyNumber_ToBase(object, 10)))};
  }
  if (PyList_Check(object) || PyTuple_Check(object)) {
    Value::List list;
    for (const nb::handle item : Own(PySequence_Tuple(object)))
      list.push_back(ToValueAt(item, depth + 1));
    return list;
  }
  if (!PyDict_Check(object))
    Raise(PyExc_TypeError,
          absl::StrCat("a non-tensor value is None, a bool, a number, a str, "
                       "or a list or dict of those, not ",
                       TypeName(value)));
  Value::Object members;
  for (const nb::handle item : Own(PyDict_Items(object)))
    members.emplace_back(ToText(item[0]), ToValueAt(item[1], depth + 1));
  return members;
}

}  // namespace

std::string ToText(nb::handle text) {
  if (!PyUnicode_Check(text.ptr()))
    Raise(PyExc_TypeError,
          absl::StrCat("a key must be a str, not ", TypeName(text)));
  Py_ssize_t size = 0;
  if (const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size))
    return {bytes, static_cast<size_t>(size)};
  PyErr_Clear();
  const auto encoded = nb::borrow<nb::bytes>(
      Own(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  return {encoded.c_str(), encoded.size()};
}

nb::object FromText(std::string_view text) {
  return Own(PyUnicode_DecodeUTF8(
      text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape"));
}

Key ToKey(nb::handle key) {
  if (!PyTuple_Check(key.ptr())) return ToText(key);
  std::vector<std::string> names;
  AppendNames(key, 0, names);
  return Key(names);
}

std::vector<Key> ToKeys(nb::handle keys) {
  std::vector<Key> result;
  for (const nb::handle key : keys) result.push_back(ToKey(key));
  return result;
}

Key ToKeyOrEmpty(nb::handle key) { return key.is_none() ? Key() : ToKey(key); }

std::vector<KeyWindow> ToWindows(nb::handle windows) {
  std::vector<KeyWindow> result;
  for (const nb::handle each : windows)
    result.push_back({ToKey(each[0]), ToInteger(each[1]), ToInteger(each[2])});
  return result;
}

nb::object FromKey(const Key& key) {
  if (key.size() == 1) return FromText(key.names()[0]);
  nb::list names;
  for (const std::string& name : key.names()) names.append(FromText(name));
  return nb::tuple(names);
}

Shape ToShape(nb::handle sizes) {
  Shape shape;
  for (const nb::handle size : sizes) {
    if (shape.size() == kMaxRank)
      Raise(PyExc_ValueError,
            absl::StrCat("a shape has at most ", kMaxRank, " dimensions"));
    shape.push_back(ToInteger(size));
  }
  return shape;
}

nb::object FromShape(const Shape& shape) {
  nb::object sizes = Own(PyTuple_New(std::ssize(shape)));
  for (int i = 0; i < std::ssize(shape); ++i)
    PyTuple_SetItem(sizes.ptr(), i, nb::int_(shape[i]).release().ptr());
  return sizes;
}

Value ToValue(nb::handle value) { return ToValueAt(value, 0); }

nb::object FromValue(const Value& value) {
  if (const auto* flag = value.As<bool>()) return nb::bool_(*flag);
  if (const auto* number = value.As<int64_t>()) return nb::int_(*number);
  if (const auto* number = value.As<double>()) return nb::float_(*number);
  if (const auto* text = value.As<std::string>()) return FromText(*text);
  if (const auto* big = value.As<Value::BigInteger>())
    return Own(PyLong_FromString(big->digits.c_str(), nullptr, 10));
  if (const auto* items = value.As<Value::List>()) {
    nb::list list;
    for (const Value& item : *items) list.append(FromValue(item));
    return list;
  }
  if (value.is_null()) return nb::none();
  nb::dict dict;
  for (const auto& [name, member] : *value.As<Value::Object>())
    dict[FromText(name)] = FromValue(member);
  return dict;
}

std::vector<IndexItem> ToIndex(nb::handle index) {
  std::vector<IndexItem> items;
  for (const nb::handle item : index) {
    if (item.is_none()) {
      items.emplace_back(kNewAxis);
    } else if (item.ptr() == Py_Ellipsis) {
      items.emplace_back(kEllipsis);
    } else if (PySlice_Check(item.ptr())) {
      Slice slice;
      if (PySlice_Unpack(item.ptr(), &slice.start, &slice.stop, &slice.step) !=
          0)
        throw nb::python_error();
      items.emplace_back(slice);
    } else {
      items.emplace_back(ToInteger(item));
    }
  }
  return items;
}

std::string TypeName(nb::handle object) {
  return ToText(object.type().attr("__name__"));
}

void CheckDepth(int depth) {
  if (depth > kMaxDepth)
    Raise(PyExc_ValueError,
          absl::StrCat(
              "the data contains itself, or nests deeper than the limit of ",
              kMaxDepth));
}

}  // namespace tdict::python
