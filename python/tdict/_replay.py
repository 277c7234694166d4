"""A ring of rows that processes append to and sample from at the same time."""

import random
from multiprocessing import reduction
from typing import Any, Literal, NoReturn, Self

import numpy as np

from tdict import _convert, _core
from tdict._dict import Dict, wrap
from tdict._types import Framework, Key, Path, access_of, is_torch


class Trajectory:
    """Marks the rows that are appended with it as consecutive steps. Use one for each episode."""

    __slots__ = ("_core",)

    def __init__(self) -> None:
        self._core = _core.Trajectory()


class ReplayBuffer:
    """A replay buffer in shared memory or a directory, for Python and C++ processes alike.

    A reader never gets a row that is unwritten or half written, and a writer that is killed blocks
    nobody. Each row has an id, which counts up from 0 and is never used again. Passed through
    `multiprocessing`, it stays the same buffer.
    """

    def __init__(
        self,
        capacity: int,
        example: Any,
        *,
        path: Path | None = None,
        ring: bool = True,
        overwrite: bool = False,
        framework: Framework = "numpy",
    ) -> None:
        """Creates an empty buffer whose rows have the keys, dtypes and shapes of `example`.

        Args:
            path: a directory to create, which other processes can open(). By default the buffer is
                in anonymous shared memory.
            ring: whether a full buffer overwrites its oldest rows, and does not raise BufferError.
            overwrite: whether to replace what is at `path`.
        """
        torch = is_torch(framework)
        row = _core.to_dict(example, (), False)
        self._use(_core.ReplayBuffer.create(capacity, row, path, ring, overwrite), "r+", torch)

    def _use(self, core: _core.ReplayBuffer, mode: Literal["r", "r+"], torch: bool) -> Self:
        self._core, self._row, self._mode, self._torch = core, core.row(), mode, torch
        return self

    @classmethod
    def open(
        cls, path: Path, mode: Literal["r", "r+"] = "r", *, framework: Framework = "numpy"
    ) -> Self:
        """Opens the buffer that was created at `path`. Appending needs the mode "r+"."""
        core = _core.ReplayBuffer.open(path, access_of(mode))
        return cls.__new__(cls)._use(core, mode, is_torch(framework))

    @classmethod
    def attach(cls, handle: Dict, mode: Literal["r", "r+"] = "r") -> Self:
        """Opens the buffer whose handle() came over a Channel."""
        core = _core.ReplayBuffer.attach(_core.to_dict(handle, (), True), access_of(mode))
        return cls.__new__(cls)._use(core, mode, handle.framework == "torch")

    def handle(self) -> Dict:
        """What to send over a Channel, for attach(). Its leaves must not be used directly."""
        return wrap(self._core.handle(), self._torch)

    @property
    def capacity(self) -> int:
        """The most rows that the buffer holds."""
        return self._core.capacity()

    @property
    def next_id(self) -> int:
        """The id that the next row will get."""
        return self._core.next_id()

    def __len__(self) -> int:
        return min(self.next_id, self.capacity)

    def __repr__(self) -> str:
        return f"<tdict.ReplayBuffer with {len(self)} of {self.capacity} rows>"

    def append(self, rows: Any, trajectory: Trajectory | None = None) -> Any:
        """Appends one row and returns its id, or several and returns an array of their ids.

        `rows` is a Dict, TensorDict or mapping with exactly the buffer's keys. Arrays must have its
        dtypes, and Python numbers take them. Several rows have one more leading dimension.
        """
        steps = None if trajectory is None else trajectory._core
        row_id = self._core.append_quickly(rows, steps)
        if row_id is not None:
            return row_id
        return self._core.append(_convert.to_rows(rows, self._row), steps, self._torch)

    def sample(
        self,
        count: int,
        *,
        length: int | None = None,
        seed: int | None = None,
        id_key: Key | None = None,
    ) -> Dict:
        """Copies `count` rows, drawn uniformly with replacement.

        Args:
            length: if given, draws windows of so many consecutive steps of one Trajectory.
            seed: by default, one from Python's `random`.
            id_key: a key under which the result also has the ids of its rows.
        """
        seed = random.getrandbits(64) if seed is None else seed % 2**64
        return wrap(self._core.sample(count, length, seed, id_key), self._torch)

    def __getitem__(self, ids: Any) -> Dict:
        """Copies the row with an id, or those with several. KeyError if one is not held."""
        numbers = np.asarray(ids, dtype=None if np.size(ids) else np.int64)
        rows = self._core.gather(numbers.reshape(-1))
        return wrap(rows.reshape(numbers.shape + self._row.batch_size()), self._torch)

    def __iter__(self) -> NoReturn:
        raise TypeError("ids do not start at 0 once rows are overwritten; use reader() instead")

    def reader(self, start: int = 0) -> "ReplayReader":
        """Reads every row once, in the order of appending, from the id `start` on."""
        return ReplayReader(self, start)

    def flush(self) -> None:
        """Waits until the rows are on disk. Only a power failure calls for this."""
        self._core.flush()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a replay buffer is shared, so only multiprocessing can pickle it; "
            "to keep its rows, save what reader().read() gives"
        )


class ReplayReader:
    """A position among the rows of a buffer, from ReplayBuffer.reader()."""

    def __init__(self, buffer: ReplayBuffer, start: int) -> None:
        self._buffer = buffer
        #: The id at which the next read() starts.
        self.next_id = start
        #: How many rows were overwritten before this reader reached them.
        self.missed = 0

    def read(self, max_rows: int | None = None, *, id_key: Key | None = None) -> Dict:
        """Copies the rows that came since the last read. It does not wait, so may give none."""
        most = self._buffer.capacity if max_rows is None else max_rows
        rows, self.next_id, missed = self._buffer._core.read(self.next_id, most, id_key)
        self.missed += missed
        return wrap(rows, self._buffer._torch)

    def wait(self, timeout: float | None = None) -> None:
        """Waits until read() would give a row, or raises TimeoutError after `timeout` seconds."""
        self._buffer._core.wait(self.next_id, timeout)


reduction.register(
    ReplayBuffer, lambda buffer: (ReplayBuffer.attach, (buffer.handle(), buffer._mode))
)
