// Turns statuses into Python's exceptions. They are thrown as C++ exceptions,
// which must never pass through the code of the libraries.

#ifndef TDICT_PYTHON_BINDING_ERRORS_H_
#define TDICT_PYTHON_BINDING_ERRORS_H_

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "nanobind/nanobind.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::python {

namespace nb = nanobind;

// What a call works on, which decides the exception for some status codes.
enum class Subject : uint8_t { kData, kFile, kPeer, kBuffer };

// Raises the exception that a Python user would expect for `error`.
[[noreturn]] void Raise(const absl::Status& error, Subject subject);

// Raises an exception of `type`, such as PyExc_TypeError.
[[noreturn]] void Raise(PyObject* type, std::string_view message);

inline void Check(const absl::Status& status,
                  Subject subject = Subject::kData) {
  if (!status.ok()) Raise(status, subject);
}

template <typename T>
T Unwrap(absl::StatusOr<T> result, Subject subject = Subject::kData) {
  Check(result.status(), subject);
  return *std::move(result);
}

// Owns the new reference that a call of Python's C API returned, or raises that
// call's error.
inline nb::object Own(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace tdict::python

#endif  // TDICT_PYTHON_BINDING_ERRORS_H_
