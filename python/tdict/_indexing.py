"""Splits an index into a view, and an array that chooses rows of that view."""

import operator
from typing import Any

import numpy as np

from tdict import _core


def is_key(index: object) -> bool:
    while isinstance(index, tuple) and index:
        index = index[0]
    return isinstance(index, str)


def _is_array(item: Any) -> bool:
    if isinstance(item, bool | np.bool_):
        raise IndexError("a single bool is not an index")
    return isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0


def _as_array(item: Any) -> Any:
    if isinstance(item, list | tuple | range):
        return np.asarray(item, dtype=None if len(item) else np.int64)
    return item


def _is_position(item: Any) -> bool:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return False
    if "bool" in str(getattr(item, "dtype", "")):
        raise IndexError("a single bool is not an index")
    operator.index(item)
    return True


def resolve(core: _core.Dict, index: Any) -> tuple[_core.Dict, Any, int]:
    """The view, the array or None, and the dimension of the view that the array indexes.

    As in torch, integers are applied first, so the array's dimension stays in its place.
    """
    items = index if isinstance(index, tuple) else (index,)
    arrays = [i for i, item in enumerate(items) if _is_array(item)]
    if len(arrays) > 1:
        raise IndexError("an index can have only one array; apply the others one after another")
    kept = [i in arrays or not _is_position(item) for i, item in enumerate(items)]
    if not arrays:
        return core.index(items), None, 0
    (at,) = arrays
    view = core.index((*items[:at], slice(None), *items[at + 1 :]))
    rows = _as_array(items[at])
    if len(items) > 1 and rows.ndim > 1 and "bool" in str(rows.dtype):
        raise IndexError("a mask with several dimensions must be the whole index")
    if any(item is Ellipsis for item in items[:at]):
        return view, rows, len(view.batch_size()) - sum(kept[at:])
    return view, rows, sum(kept[:at])
