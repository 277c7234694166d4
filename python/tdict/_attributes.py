"""The attributes of a dict or leaf, as a mapping."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from tdict import _core
from tdict._types import Key


class Attributes(MutableMapping[str, Any]):
    """Named values that describe a dict or leaf, as `attrs` does in h5py.

    A value is None, a bool, a number, a str, or lists and dicts of those. An array or tensor is
    kept as lists, and bytes as a str. Reading gives a copy.
    """

    def __init__(self, core: _core.Dict, key: Key) -> None:
        self._core = core
        self._key = key
        self._read()  # A wrong key is reported here, and is not taken for a missing attribute.

    def _read(self) -> dict[str, Any]:
        return self._core.attributes(self._key)

    def __getitem__(self, name: str) -> Any:
        return self._read()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._core.set_attribute(self._key, name, _plain(value))

    def __delitem__(self, name: str) -> None:
        self._core.delete_attribute(self._key, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(self._read())


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
