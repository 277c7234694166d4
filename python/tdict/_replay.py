"""A ring of rows that processes append to and sample from at the same time."""

import os
import random
from collections.abc import Mapping, Sequence
from multiprocessing import reduction
from typing import Any, Literal, NoReturn, Self

import numpy as np

from tdict import _convert, _core
from tdict._dict import Dict, wrap
from tdict._types import Framework, Key, Path, access_of, choose, is_torch, windows_of


def _priorities(given: Any, count: int) -> Any:
    """One number is repeated `count` times."""
    plain = given.detach().cpu().float() if hasattr(given, "detach") else given
    array = np.asarray(plain, np.float32)
    return np.full(count, array) if array.ndim == 0 else array.ravel()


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
        when_full: Literal["overwrite", "refuse"] = "overwrite",
        overwrite: bool = False,
        prioritized: bool = False,
        open_if_exists: bool = False,
        restore_from: Path | None = None,
        framework: Framework = "numpy",
    ) -> None:
        """Creates an empty buffer whose rows have the keys, dtypes and shapes of `example`.

        Args:
            path: a directory to create, which other processes can open(). By default the buffer is
                in anonymous shared memory.
            when_full: whether a full buffer overwrites its oldest rows, or raises BufferError.
            overwrite: whether to replace what is at `path`.
            prioritized: whether rows have priorities, by which sample() draws them.
            open_if_exists: whether to open the buffer at `path`, if there is one. It must have been
                created with the same rows, capacity, `when_full` and `prioritized`.
            restore_from: a snapshot() of such a buffer, which the new one starts as a copy of.
        """
        torch = is_torch(framework)
        row = _core.to_dict(example, (), False)
        options = {
            "path": None if path is None else os.fspath(path),
            "ring": choose("when_full", when_full, {"overwrite": True, "refuse": False}),
            "overwrite": bool(overwrite),
            "prioritized": bool(prioritized),
            "open_if_exists": bool(open_if_exists),
            "restore_from": None if restore_from is None else os.fspath(restore_from),
        }
        self._use(_core.ReplayBuffer.create(capacity, row, options), "r+", torch)

    def _use(self, core: _core.ReplayBuffer, mode: Literal["r", "r+"], torch: bool) -> Self:
        self._core, self._row, self._mode, self._torch = core, core.row(), mode, torch
        self._prioritized = core.is_prioritized()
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
    def is_prioritized(self) -> bool:
        """Whether it was created with priorities."""
        return self._prioritized

    @property
    def next_id(self) -> int:
        """The id that the next row will get."""
        return self._core.next_id()

    def __len__(self) -> int:
        return min(self.next_id, self.capacity)

    def __repr__(self) -> str:
        return f"<tdict.ReplayBuffer with {len(self)} of {self.capacity} rows>"

    def append(
        self,
        rows: Any,
        trajectory: Trajectory | Sequence[Trajectory] | None = None,
        *,
        priority: Any = None,
    ) -> Any:
        """Appends one row and returns its id, or several and returns an array of their ids.

        `rows` is a Dict, TensorDict or mapping with exactly the buffer's keys. Arrays must have its
        dtypes, and Python numbers take them. Several rows have one more leading dimension.

        Args:
            trajectory: the one that the rows are the next steps of, or one for each row, as for one
                step of many environments.
            priority: one for all the rows, or one for each. By default, the highest so far.
        """
        if trajectory is None or isinstance(trajectory, Trajectory):
            steps = None if trajectory is None else trajectory._core
            if priority is None and (row_id := self._core.append_quickly(rows, steps)) is not None:
                return row_id
            trajectories = [] if steps is None else [steps]
        else:
            trajectories = [each._core for each in trajectory]
            if len(set(trajectories)) < len(trajectories):
                raise ValueError("a trajectory appears twice; each environment needs its own")
        given = _convert.to_rows(rows, self._row)
        if priority is not None:
            several = len(given.batch_size()) > len(self._row.batch_size())
            priority = _priorities(priority, given.batch_size()[0] if several else 1)
        return self._core.append(given, trajectories, priority, self._torch)

    def real_time_writer(self) -> Self:
        """This buffer as a writer for a control loop, in this process only.

        Its appends make no system call, and the buffer's pages stay in memory. Python itself can
        still do either, for example to allocate.
        """
        return type(self).__new__(type(self))._use(self._core.real_time_writer(), "r+", self._torch)

    def sample(
        self,
        count: int,
        *,
        length: int | None = None,
        windows: Mapping[Key, tuple[int, int]] | None = None,
        done_key: Key | None = None,
        beta: float = 1.0,
        seed: int | None = None,
        id_key: Key | None = None,
        mask_key: Key | None = "mask",
        weight_key: Key | None = "priority_weight",
    ) -> Dict:
        """Copies `count` rows, drawn with replacement: uniformly, or by priority if it has those.

        Args:
            length: if given, draws runs of so many consecutive steps of one Trajectory, uniformly.
            windows: the steps before and after the drawn row for each of some keys, such as
                {"pixels": (3, 1), "reward": (0, 2)}. Steps outside the row's episode repeat its
                first or last one, and are false under the same key in `mask_key`. A step is not
                drawn while its window lacks a step that is overwritten or not written yet.
            done_key: the leaf that is not zero at the last step of an episode, however that ended.
                A window with steps after the drawn one needs it.
            beta: with priorities, the exponent of the importance weights at `weight_key`.
                The largest in a sample is 1.
            seed: by default, one from Python's `random`.
            id_key: a key under which the result also has the ids of its rows.
        """
        seed = random.getrandbits(64) if seed is None else seed % 2**64
        if windows is None and (length is not None or not self._prioritized):
            return wrap(self._core.sample(count, length, seed, id_key), self._torch)
        if length is not None:
            raise ValueError("give either `length` or `windows`")
        options = {
            "windows": windows_of(windows),
            "done_key": done_key,
            "mask_key": mask_key,
            "beta": float(beta),
            "weight_key": weight_key,
        }
        return wrap(self._core.sample_steps(count, seed, id_key, options), self._torch)

    def update_priorities(self, ids: Any, priorities: Any) -> None:
        """Sets the priorities of the rows with these ids, except those that have been overwritten.

        `priorities` is one number, or one for each id, from 0 to 1e9.
        """
        numbers = np.asarray(ids, dtype=None if np.size(ids) else np.int64)
        numbers = numbers.astype(np.int64, casting="same_kind", copy=False).ravel()
        self._core.update_priorities(numbers, _priorities(priorities, len(numbers)))

    def __getitem__(self, ids: Any) -> Dict:
        """Copies the row with an id, or those with several. KeyError if one is not held."""
        numbers = np.asarray(ids, dtype=None if np.size(ids) else np.int64)
        rows = self._core.gather(numbers.reshape(-1))
        return wrap(rows.reshape(numbers.shape + self._row.batch_size()), self._torch)

    def __iter__(self) -> NoReturn:
        raise TypeError("ids do not start at 0 once rows are overwritten; use cursor() instead")

    def cursor(self, start: int = 0) -> "ReplayCursor":
        """Reads every row once, in the order of appending, from the id `start` on."""
        return ReplayCursor(self, start)

    def flush(self) -> None:
        """Waits until the rows are on disk. Only a power failure calls for this."""
        self._core.flush()

    def snapshot(self, path: Path, *, overwrite: bool = False) -> None:
        """Saves a copy of the buffer as a directory, atomically, while writers go on.

        It has the rows of one moment, with their ids, trajectories and priorities. open() opens it,
        and `restore_from` copies it back.
        """
        self._core.snapshot(path, overwrite)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a replay buffer is shared, so only multiprocessing can pickle it; "
            "to keep it, use snapshot()"
        )


class ReplayCursor:
    """A position among the rows of a buffer, from ReplayBuffer.cursor()."""

    def __init__(self, buffer: ReplayBuffer, start: int) -> None:
        self._buffer = buffer
        #: The id at which the next read() starts.
        self.next_id = start
        #: How many rows were overwritten before this cursor reached them.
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
