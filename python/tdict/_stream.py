"""Messages of one fixed layout in shared memory, from one publisher to many subscribers."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Literal, NoReturn, Self

from tdict import _convert, _core
from tdict._channel import Channel
from tdict._dict import Dict, wrap
from tdict._types import Framework, Path, is_torch

# In the order of the C++ enum.
_DELIVERIES = ("every", "drop_oldest", "latest")


class _End:
    _core: _core.Publisher | _core.Subscriber

    def close(self) -> None:
        """Ends this side of the stream. What was received stays valid."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an end of a stream stays in its process; pass its path or a Channel")


class Publisher(_End):
    """The sending end of a stream, for Python and C++ subscribers alike.

    A timeout is in seconds, and raises TimeoutError. It cannot be used in a forked child.
    """

    _core: _core.Publisher

    def __init__(
        self,
        example: Any,
        path: Path | None = None,
        *,
        slots: int | None = None,
        poll_for: float = 100e-6,
        framework: Framework = "numpy",
    ) -> None:
        """Starts a stream whose messages have the keys, dtypes and shapes of `example`.

        Args:
            path: a Unix socket to create, where subscribers find the stream. Without one, they
                need an invite().
            slots: how many messages can exist at once. By default 64, or as many as fit in 1 GiB,
                but at least 4.
            poll_for: for how many seconds to poll for a free slot before sleeping.
        """
        self._torch = is_torch(framework)
        layout = _core.to_dict(example, (), False)
        self._core = _core.Publisher.create(layout, path, slots, poll_for)
        with contextlib.closing(self._core.borrow(0)) as slot:
            self._model = slot.dict()

    def invite(self, channel: Channel, timeout: float | None = None) -> None:
        """Sends one message over `channel`, with which the other end can make a Subscriber."""
        self._core.invite(channel._core, timeout)

    def await_subscribers(self, count: int = 1, timeout: float | None = None) -> None:
        """Waits until there are so many subscribers, so that they get the next message."""
        self._core.await_subscribers(count, timeout)

    def publish(self, data: Any, timeout: float | None = None) -> int:
        """Copies `data` into a free slot, publishes it, and returns its version.

        `data` is a Dict, TensorDict or mapping with exactly the keys and shapes of the example.
        Arrays must have its dtypes, and Python numbers take them.
        """
        return self._core.publish(_convert.to_rows(data, self._model), timeout)

    @contextlib.contextmanager
    def borrow(self, timeout: float | None = None) -> Iterator[Dict]:
        """Gives a free slot to fill in place, and publishes it unless the block raises.

            with publisher.borrow() as slot:
                slot["obs"][...] = obs

        The slot holds zeros or an earlier message. Do not write to it after the block.
        """
        with contextlib.closing(self._core.borrow(timeout)) as slot:
            yield wrap(slot.dict(), self._torch)
            self._core.publish_slot(slot)


class Subscriber(_End):
    """A receiving end of a stream.

    Once the publisher has closed the stream or died, and its messages have been read, receive()
    raises ConnectionError. Make a new Subscriber to follow a publisher that was restarted. It
    cannot be used in a forked child.
    """

    _core: _core.Subscriber

    def __init__(
        self,
        source: Path | Channel,
        delivery: Literal["every", "drop_oldest", "latest"] = "every",
        *,
        example: Any = None,
        poll_for: float = 100e-6,
        timeout: float | None = 10,
        framework: Framework = "numpy",
    ) -> None:
        """Subscribes at a publisher's path, or through a channel that has its invitation.

        Args:
            delivery: "every" makes the publisher wait when this falls behind, and "drop_oldest"
                loses messages instead. "latest" gives the newest one, even from before now.
            example: if given, a stream with other keys, dtypes or shapes raises ValueError.
            poll_for: for how many seconds receive() polls before it sleeps.
            timeout: for how many seconds to wait for the publisher.
            framework: torch gets a copy of each leaf, since it has no read-only tensors.
        """
        if delivery not in _DELIVERIES:
            raise ValueError(f"delivery must be one of {_DELIVERIES}, not {delivery!r}")
        self._torch = is_torch(framework)
        self._core = _core.Subscriber.subscribe(
            source._core if isinstance(source, Channel) else os.fspath(source),
            _DELIVERIES.index(delivery),
            None if example is None else _core.to_dict(example, (), False),
            poll_for,
            timeout,
        )
        #: The number of the last message that was received. A publisher's first is 1.
        self.version = 0
        #: How many messages were dropped or skipped before that one.
        self.missed = 0

    def receive(self, timeout: float | None = None) -> Dict:
        """Waits for a newer message, or raises TimeoutError after `timeout` seconds.

        The message is read-only. It keeps its slot until it and all its arrays are gone.
        """
        message, self.version, self.missed = self._core.receive(timeout)
        return wrap(message, self._torch)

    def fileno(self) -> int:
        """For select() and event loops. When it is readable, call receive(0) until it times out."""
        return self._core.fileno()
