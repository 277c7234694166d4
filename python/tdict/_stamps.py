"""Tells whether a process that opens some files again finds the same ones."""

import glob
import os

# A directory holds a dict only if it has one of these.
_METADATA = ("meta.json", "zarr.json", ".zgroup")


class Stamps:
    """What identifies each file that matches `patterns`, at the time of this call."""

    def __init__(self, patterns: list[str], *, writable: bool) -> None:
        self._patterns = patterns
        self._writable = writable
        self._taken = self._take()

    def _take(self) -> dict[str, tuple[int, int]]:
        stamps = {}
        for path in (path for pattern in self._patterns for path in glob.glob(pattern)):
            files = [path, *(os.path.join(path, name) for name in _METADATA)]
            if times := [os.stat(file).st_mtime_ns for file in files if os.path.isfile(file)]:
                stamps[path] = os.stat(path).st_ino, 0 if self._writable else max(times)
        return stamps

    def check(self) -> None:
        """Raises if a file has been added, removed, replaced or, unless writable, written."""
        if differing := self._taken.items() ^ self._take().items():
            raise OSError(
                f"{min(differing)[0]!r} has changed since the process that sent this dict opened it"
            )
