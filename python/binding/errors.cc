#include "tdict/python/binding/errors.h"

#include <iterator>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace tdict::python {
namespace {

PyObject* ExceptionFor(const absl::Status& error, Subject subject) {
  const bool data = subject == Subject::kData || subject == Subject::kBuffer;
  switch (error.code()) {
    case absl::StatusCode::kInvalidArgument:
      return PyExc_ValueError;
    case absl::StatusCode::kOutOfRange:
      return PyExc_IndexError;
    case absl::StatusCode::kNotFound:
      return data || absl::StrContains(error.message(), "no key")
                 ? PyExc_KeyError
                 : PyExc_FileNotFoundError;
    case absl::StatusCode::kAlreadyExists:
      return data ? PyExc_ValueError : PyExc_FileExistsError;
    case absl::StatusCode::kFailedPrecondition:
      return subject == Subject::kFile ? PyExc_OSError : PyExc_ValueError;
    case absl::StatusCode::kResourceExhausted:
      if (subject == Subject::kBuffer) return PyExc_BufferError;
      return data ? PyExc_MemoryError : PyExc_OSError;
    case absl::StatusCode::kUnavailable:
      return subject == Subject::kPeer ? PyExc_ConnectionError
                                       : PyExc_BlockingIOError;
    case absl::StatusCode::kPermissionDenied:
      return PyExc_PermissionError;
    case absl::StatusCode::kDeadlineExceeded:
      return PyExc_TimeoutError;
    case absl::StatusCode::kUnimplemented:
      return PyExc_NotImplementedError;
    default:
      return PyExc_OSError;
  }
}

}  // namespace

void Raise(const absl::Status& error, Subject subject) {
  // The advice of a message names the C++ way to follow it.
  Raise(ExceptionFor(error, subject),
        absl::StrReplaceAll(error.message(),
                            {{"IfExists::kReplace", "overwrite=True"},
                             {"Clone()", "clone()"},
                             {"Exclude()", "exclude()"},
                             {"Materialize()", "clone()"},
                             {"ShallowCopy()", "copy()"},
                             {"ToPadded()", "to_padded()"},
                             {"Unlock() it first", "change its copy()"},
                             {"Unsqueeze(0)", "unsqueeze(0)"}}));
}

void Raise(PyObject* type, std::string_view message) {
  PyErr_SetObject(
      type, Own(PyUnicode_DecodeUTF8(message.data(),
                                     static_cast<Py_ssize_t>(message.size()),
                                     "replace"))
                .ptr());
  throw nb::python_error();
}

}  // namespace tdict::python
