"""The types of arguments, and the checks that several modules share."""

import operator
import os
from collections.abc import Mapping
from typing import Literal, TypeVar

from tdict import _core

Key = str | tuple[str, ...]
Path = str | os.PathLike[str]
Framework = Literal["numpy", "torch"]
Mode = Literal["r", "r+", "c"]

_T = TypeVar("_T")
_ACCESS = {
    "r": _core.Access.READ_ONLY,
    "r+": _core.Access.READ_WRITE,
    "c": _core.Access.COPY_ON_WRITE,
}


def choose(what: str, given: object, choices: Mapping[str, _T]) -> _T:
    if not isinstance(given, str) or given not in choices:
        raise ValueError(f"{what} is {given!r}; choose from {', '.join(map(repr, choices))}")
    return choices[given]


def is_torch(framework: Framework) -> bool:
    return choose("framework", framework, {"numpy": False, "torch": True})


def access_of(mode: Mode) -> _core.Access:
    return choose("mode", mode, _ACCESS)


def windows_of(windows: Mapping[Key, tuple[int, int]] | None) -> list[tuple[Key, int, int]]:
    """Each key with its steps before and after, as the extension takes them."""
    if windows is None:
        return []
    if not isinstance(windows, Mapping):
        raise TypeError('`windows` maps keys to steps, such as {"obs": (3, 1)}')
    return [
        (key, operator.index(before), operator.index(after))
        for key, (before, after) in windows.items()
    ]
