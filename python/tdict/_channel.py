"""Sends dicts to another process on this machine, Python or C++."""

from multiprocessing import reduction
from typing import Any, NoReturn, Self

from tdict import _core, _pickling
from tdict._dict import from_entry
from tdict._types import Framework, Path, is_torch


class Channel:
    """One end of a two-way connection. Make one with connect(), pair() or Listener.accept().

    Data in shared memory or a mapped file is sent without a copy, and both sides see each other's
    writes to it. Other data is copied. Once the other end has gone and its messages have been read,
    calls raise ConnectionError. A timeout is in seconds, and raises TimeoutError.
    """

    def __init__(self, core: _core.Channel, torch: bool) -> None:
        self._core = core
        self._torch = torch

    @classmethod
    def connect(
        cls,
        path: Path,
        *,
        framework: Framework = "numpy",
        allow_other_users: bool = False,
        sole_receiver: bool = False,
    ) -> Self:
        """Connects to the Listener at `path`.

        `sole_receiver` promises that this end is never passed to another process. If the Listener
        promises that too, a shared dict that is sent again needs no description or descriptors.
        """
        torch = is_torch(framework)
        return cls(_core.Channel.connect(path, allow_other_users, sole_receiver), torch)

    @classmethod
    def pair(cls, *, framework: Framework = "numpy") -> tuple[Self, Self]:
        """Two connected ends. Pass one to a multiprocessing.Process, and then close it here."""
        first, second = _core.Channel.pair()
        return cls(first, is_torch(framework)), cls(second, is_torch(framework))

    def send(self, data: Any, timeout: float | None = None) -> None:
        """Sends a dict of any kind, an array or a value. Waits while the other end is behind."""
        self._core.send(data, timeout)

    def receive(self, timeout: float | None = None) -> Any:
        """Waits for the next message."""
        return from_entry(self._core.receive(timeout, self._torch), self._torch)

    def fileno(self) -> int:
        """The socket, for select() and event loops. It is readable when a message has come."""
        return self._core.fileno()

    def close(self) -> None:
        """Closes this end. What was received stays valid."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a channel can only be passed to another process, through multiprocessing")


class Listener:
    """A Unix socket at a path, which accepts channels. Closing it removes the path."""

    def __init__(
        self,
        path: Path,
        *,
        framework: Framework = "numpy",
        allow_other_users: bool = False,
        sole_receiver: bool = False,
    ) -> None:
        self._torch = is_torch(framework)
        self._core = _core.Listener.listen(path, allow_other_users, sole_receiver)

    def accept(self, timeout: float | None = None) -> Channel:
        """Waits for a process to connect, or raises TimeoutError after `timeout` seconds."""
        return Channel(self._core.accept(timeout), self._torch)

    def fileno(self) -> int:
        """The socket, for select() and event loops. It is readable when a process is waiting."""
        return self._core.fileno()

    def close(self) -> None:
        """Stops listening. Channels that were accepted stay open."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _adopt(descriptor: Any, torch: bool) -> Channel:
    return Channel(_core.Channel.adopt(descriptor.detach()), torch)


reduction.register(
    Channel, lambda end: (_adopt, (_pickling.pass_descriptor(end.fileno()), end._torch))
)
