"""The leaves that are not dense arrays."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from tdict import _core


@dataclass(frozen=True)
class NonTensor:
    """Makes a number or a list one value for a whole dict, where it would become an array.

    `value` is None, a bool, a number, a str, or a list or dict of those.
    """

    value: Any


@dataclass(frozen=True, eq=False)
class Opaque:
    """Something in a file that is listed, but never decoded or run, such as a pickle."""

    description: str
    #: Its bytes as a uint8 array, where the format has them.
    data: Any = None


class Nested:
    """A leaf whose rows are arrays of different sizes. `nested[i]` is a view of one.

    This is how the framework "numpy" gives such a leaf. "torch" gives a nested tensor.
    """

    __slots__ = ("_core",)

    def __init__(self, arrays: Iterable[Any], ragged_axis: int | None = 0) -> None:
        """Copies `arrays`, which differ only in `ragged_axis`, or with None in any dimension."""
        self._core = _core.nested(arrays, ragged_axis)

    @classmethod
    def _of(cls, leaf: _core.Leaf) -> Self:
        nested = cls.__new__(cls)
        nested._core = leaf
        return nested

    def __len__(self) -> int:
        return self._core.shape()[0]

    def __getitem__(self, position: int) -> Any:
        return self._core.component(operator.index(position), False)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    @property
    def ragged_axis(self) -> int | None:
        """The one dimension in which the rows differ, or None if any may."""
        return self._core.ragged_axis()

    @property
    def values(self) -> Any:
        """The rows end to end along the ragged axis, or flattened if there is none."""
        return self._core.packed(False)[0]

    @property
    def offsets(self) -> Any:
        """Where each row starts in `values`, and then where the last one ends."""
        return self._core.packed(False)[1]

    def to_padded(self, padding: complex = 0) -> Any:
        """A dense copy, in which each row is filled up to the largest with `padding`."""
        return self._core.padded(padding)

    def __repr__(self) -> str:
        return f"<tdict.Nested {self._core.text()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _nested_from_bytes, (_core.to_bytes(self._core),)


def _nested_from_bytes(message: bytes) -> Nested:
    return Nested._of(_core.from_message(message, []))
