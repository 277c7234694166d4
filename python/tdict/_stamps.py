"""Tells whether a process that opens some files again finds the same ones."""

import glob
import os


class Stamps:
    """What identifies each file that matches `patterns`, at the time of this call."""

    def __init__(self, patterns: list[str], *, writable: bool) -> None:
        self._patterns = patterns
        self._writable = writable
        self._taken = self._take()

    def _take(self) -> dict[str, tuple[int, int]]:
        paths = [path for pattern in self._patterns for path in glob.glob(pattern)]
        found = {path: os.stat(path) for path in paths if os.path.exists(path)}
        return {
            path: (stat.st_ino, 0 if self._writable else stat.st_mtime_ns)
            for path, stat in found.items()
        }

    def check(self) -> None:
        """Raises if a file has been added, removed, replaced or, unless writable, written."""
        if differing := self._taken.items() ^ self._take().items():
            raise OSError(
                f"{min(differing)[0]!r} has changed since the process that sent this dict opened it"
            )
