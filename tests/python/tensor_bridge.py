"""tdict's C++ tensors, as Python objects that speak DLPack."""

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p, py_object

_CPU = (1, 0)
_BEGIN, _END = -(2**63), 2**63 - 1


def _declare(function, result, *arguments):
    function.restype, function.argtypes = result, arguments
    return function


_library = ctypes.PyDLL("tests/python/libtensor_bridge.so")
_import = _declare(_library.TdictImport, c_void_p, c_void_p)
_import_legacy = _declare(_library.TdictImportLegacy, c_void_p, c_void_p)
_export = _declare(_library.TdictExport, c_void_p, c_void_p)
_export_legacy = _declare(_library.TdictExportLegacy, c_void_p, c_void_p)
_apply = _declare(_library.TdictApply, c_void_p, c_char_p, c_void_p, c_void_p, c_void_p, c_size_t)
_release = _declare(_library.TdictRelease, None, c_void_p)
_last_error = _declare(_library.TdictLastError, c_char_p)

_python = ctypes.pythonapi
_new_capsule = _declare(_python.PyCapsule_New, py_object, c_void_p, c_char_p, c_void_p)
_open_capsule = _declare(_python.PyCapsule_GetPointer, c_void_p, py_object, c_char_p)
_rename_capsule = _declare(_python.PyCapsule_SetName, c_int, py_object, c_char_p)


class TdictError(Exception):
    """A status that is not OK."""


def _checked(pointer):
    if pointer is None:
        raise TdictError(_last_error().decode())
    return pointer


def _encode(item):
    if item is None:
        return [3, 0, 0, 0]
    if item is Ellipsis:
        return [2, 0, 0, 0]
    if isinstance(item, int):
        return [0, item, 0, 0]
    step = item.step or 1
    first, last = (_BEGIN, _END) if step > 0 else (_END, _BEGIN)
    start = first if item.start is None else item.start
    return [1, start, last if item.stop is None else item.stop, step]


class Tensor:
    """Owns one tdict::Tensor."""

    def __init__(self, pointer):
        self._pointer = pointer

    def __del__(self, release=_release):
        release(self._pointer)

    def apply(self, name, *numbers, other=None):
        """Runs an operation that tensor_bridge.cc lists."""
        array = (c_int64 * len(numbers))(*numbers)
        partner = (other or self)._pointer
        return Tensor(_checked(_apply(name.encode(), self._pointer, partner, array, len(array))))

    def __getitem__(self, index):
        return self.apply("index", *(number for item in index for number in _encode(item)))

    def __dlpack_device__(self):
        return _CPU

    def __dlpack__(self, max_version=None, **_):
        if max_version is None:
            return _new_capsule(_checked(_export_legacy(self._pointer)), b"dltensor", None)
        return _new_capsule(_export(self._pointer), b"dltensor_versioned", None)


def from_dlpack(source, legacy=False):
    """A tdict view of a PyTorch tensor or a NumPy array."""
    if legacy:
        capsule, name, used = source.__dlpack__(), b"dltensor", b"used_dltensor"
    else:
        capsule = source.__dlpack__(max_version=(1, 0))
        name, used = b"dltensor_versioned", b"used_dltensor_versioned"
    managed = _open_capsule(capsule, name)
    _rename_capsule(capsule, used)
    return Tensor(_checked((_import_legacy if legacy else _import)(managed)))
