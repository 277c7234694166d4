"""Turns Python's objects into what the extension takes, and its leaves into Python's objects.

The extension converts plain arrays, torch tensors and dicts by itself, and calls simplify() for
everything else.
"""

import functools
import importlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tdict import _core, _torch
from tdict._leaves import Nested, NonTensor, Opaque

_NUMBERS = (bool, int, float, complex)
_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


def use_torch() -> None:
    _torch.module()


def numpy_api() -> object:
    core = "_core" if int(np.__version__.split(".")[0]) >= 2 else "core"
    return importlib.import_module(f"numpy.{core}._multiarray_umath")._ARRAY_API


@functools.cache
def numpy_dtype(name: str) -> Any:
    if name not in (*_ML_DTYPES, "complex32"):
        return np.dtype(name)
    try:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except (ImportError, AttributeError):
        raise TypeError(
            f"NumPy has no {name}; install ml_dtypes, or use framework='torch'"
        ) from None


def simplify(given: Any, batch_size: tuple[int, ...], keep: bool) -> Any:
    """`given` as an entry of a dict with `batch_size`, in a form that the extension takes.

    That is one of its own objects, a plain array, a DLPack capsule, a dict, or a tuple of a dict,
    its batch size and its names.
    """
    if isinstance(core := getattr(given, "_core", None), _core.Dict | _core.Leaf):
        return core
    if "torch" in sys.modules and (simple := _torch.simplify(given, keep)) is not None:
        return simple
    if given is None or isinstance(given, str):
        return _core.values(given, 0)
    if isinstance(given, NonTensor):
        return _core.values(given.value, 0)
    if isinstance(given, Opaque):
        return _core.opaque(given.description, given.data)
    if isinstance(given, Mapping):
        return dict(given)
    if isinstance(given, list | tuple | range):
        return _from_list(given, batch_size)
    if isinstance(given, (np.ndarray, np.generic, *_NUMBERS)):
        return _from_numpy(given, batch_size)
    if hasattr(given, "__dlpack__"):
        try:
            return given.__dlpack__(max_version=(1, 0))
        except TypeError:
            return given.__dlpack__()
    try:
        return _from_numpy(np.asarray(memoryview(given)), batch_size)
    except TypeError:
        raise TypeError(f"a dict cannot hold an object of type {type(given).__name__}") from None


def _from_numpy(given: Any, batch_size: tuple[int, ...]) -> Any:
    if np.ma.is_masked(given):
        raise TypeError("a masked array would lose its mask; use its filled()")
    array = np.asarray(given)
    if array.dtype.kind in "OUT":
        return _core.values(array.tolist(), min(array.ndim, len(batch_size)))
    if array.dtype.name in _ML_DTYPES:
        return _core.view_as(array.view(f"u{array.itemsize}"), array.dtype.name)
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        raise TypeError(f"tdict has no dtype for NumPy's {array.dtype}")
    if (
        array.dtype.isnative
        and array.flags.aligned
        and not any(s % array.itemsize for s in array.strides)
    ):
        return array.view(array.dtype.char)
    return array.astype(array.dtype.char, order="C")


def _from_list(given: Any, batch_size: tuple[int, ...]) -> Any:
    """Numbers and arrays become one array. Anything else has a value for each batch element."""
    first = given
    for _ in range(64):
        if isinstance(first, list | tuple | range) and len(first) > 0:
            first = first[0]
    if first is not None and not isinstance(first, str | Mapping):
        try:
            array = np.asarray(given)
        except ValueError:
            raise ValueError("the rows of a list differ in size; use tdict.Nested") from None
        if array.dtype.kind not in "OUS":
            return _from_numpy(array, batch_size)
    return _core.values(given, len(batch_size) if batch_size[:1] == (len(given),) else 0)


def from_leaf(leaf: _core.Leaf, torch: bool) -> Any:
    if leaf.is_nested():
        return _torch.nested(leaf) if torch else Nested._of(leaf)
    opaque = leaf.opaque()
    return leaf.value() if opaque is None else Opaque(*opaque)


def to_rows(given: Any, model: _core.Dict) -> _core.Dict:
    """`given` as a dict to write or append to `model`, for the length of one call.

    A mapping has no batch size, so it takes the one that leaves its arrays with as many further
    dimensions as those of `model`. Its Python numbers take the dtypes of `model`.
    """
    if not isinstance(given, Mapping) or _torch.is_tensordict(given):
        return _core.to_dict(given, (), False)
    shapes: list[tuple[int, ...]] = []
    entries = _conform(given, model, (), shapes)
    shortest: tuple[int, ...] = min(shapes, key=len, default=())
    return _core.to_dict(entries, shortest, False)


def _conform(
    given: Mapping[Any, Any],
    model: _core.Dict,
    path: tuple[Any, ...],
    shapes: list[tuple[int, ...]],
) -> dict[Any, Any]:
    entries = dict(given)
    for name, value in given.items():
        key = (*path, name)
        kind, dtype, shape = model.describe(key) or ("", "", ())
        if kind == "dict" and isinstance(value, Mapping) and not _torch.is_tensordict(value):
            entries[name] = _conform(value, model, key, shapes)
        elif kind == "tensor":
            if type(value) in (*_NUMBERS, list, tuple):
                entries[name] = _numbers(value, dtype, key)
            own = tuple(getattr(entries[name], "shape", ()))
            shapes.append(own[: max(len(own) - len(shape) + len(model.batch_size()), 0)])
        elif kind == "nested" and (isinstance(value, Nested) or getattr(value, "is_nested", False)):
            shapes.append((len(value),))
        elif kind == "values" and type(value) in _NUMBERS:
            entries[name] = NonTensor(value)
    return entries


def _numbers(given: Any, dtype: str, key: tuple[Any, ...]) -> Any:
    """Rounds, as assigning to a float array does, but never truncates, wraps or overflows."""
    exact = np.asarray(given)
    if exact.dtype.kind not in "biufc" or (exact.dtype.kind == "c" and "complex" not in dtype):
        raise TypeError(f"{key} holds {dtype}, which this {type(given).__name__} cannot become")
    with np.errstate(all="ignore"):
        array = exact.astype(numpy_dtype(dtype))
    rounds = "float" in dtype or "complex" in dtype
    if not np.all(np.isfinite(array) == np.isfinite(exact) if rounds else array == exact):
        raise ValueError(f"{key} holds {dtype}, which cannot hold the numbers that were given")
    return array
