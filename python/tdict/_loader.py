"""Shuffled batches of any dict."""

import collections
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

import numpy as np

from tdict import _core, _cuda, _torch
from tdict._dict import Dict, as_rows, wrap
from tdict._types import Key, choose, windows_of

_SHUFFLES = {"none": 0, "rows": 1, "blocks": 2}
# With other values of these, a position would stand for other rows.
_ORDER = (
    "rows",
    "batch_size",
    "shuffle",
    "seed",
    "block_rows",
    "mixed_blocks",
    "drop_last",
    "world_size",
    "episode_weights",
)


class Loader:
    """Goes through the rows of a dict in batches. Each loop over it is one epoch.

        for batch in tdict.Loader(data, batch_size=256, seed=7): ...

    A batch is a Dict, and is a copy that stays valid for as long as it is held. The loader keeps
    the keys that `data` has now.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int = 1,
        *,
        shuffle: bool | Literal["blocks"] = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        window: tuple[int, int] | None = None,
        windows: Mapping[Key, tuple[int, int]] | None = None,
        episode_weights: Iterable[float] = (),
        mask_key: Key | None = "mask",
        position_key: Key | None = None,
        transform: Callable[[Dict], Any] | None = None,
        prefetch: int = 2,
        threads: int = 1,
        block_rows: int = 1024,
        mixed_blocks: int = 32,
        device: Any = None,
    ) -> None:
        """Makes a loader over a Dict, a TensorDict or a mapping of arrays.

        Args:
            shuffle: "blocks" shuffles blocks of `block_rows` rows, and mixes `mixed_blocks` of them
                at a time. It suits data that is compressed, in many files or larger than memory.
            seed: with the epoch, fixes the order. Every rank must use the same.
            drop_last: whether to leave out a short last batch, so that all ranks get equally many.
            rank, world_size: which share of each epoch this process gets. They come from
                torch.distributed if that has been initialized, and are otherwise 0 and 1.
            window: the numbers of steps before and after each row to give with it. Steps outside
                the row's episode repeat its first or last one, and are false in `mask_key`. The
                episodes are those of Dict.episode_starts.
            windows: a window for each of some keys, such as {"obs": (1, 0), "action": (0, 15)}.
                Each has its own mask below `mask_key`, and the other keys have only the row.
            episode_weights: for each episode, how often each of its rows is drawn, relative to
                the rows of the others.
            position_key: a key under which each batch also has the positions of its rows.
            transform: called with each batch on a background thread. The loop gets its result.
            prefetch: how many batches are prepared ahead.
            threads: how many threads gather batches, and how many call `transform`.
            device: a CUDA device. Each batch, or what `transform` makes of it, is then copied there
                ahead of time, and comes as from Dict.to().
        """
        if not isinstance(data, Dict):
            data = wrap(as_rows(data, keep=True), _torch.is_tensordict(data))
        if isinstance(window, Mapping):
            raise TypeError("`window` is (before, after); for a window for each key, use `windows`")
        own_rank, own_world_size = _place_in_the_world()
        order = ("rows" if shuffle else "none") if isinstance(shuffle, bool) else shuffle
        self._data = data
        self._position_key = position_key
        self._transform = transform
        self._gpu = None if device is None else _cuda.gpu_of(device)
        self._options: dict[str, Any] = {
            "rows": len(data) if data.batch_size else 0,
            "batch_size": operator.index(batch_size),
            "shuffle": choose("shuffle", order, _SHUFFLES),
            "seed": operator.index(seed) % 2**64,
            "drop_last": bool(drop_last),
            "rank": own_rank if rank is None else operator.index(rank),
            "world_size": own_world_size if world_size is None else operator.index(world_size),
            "prefetch": operator.index(prefetch),
            "block_rows": operator.index(block_rows),
            "mixed_blocks": operator.index(mixed_blocks),
            "threads": operator.index(threads),
            "episode_weights": [float(weight) for weight in episode_weights],
            "windows": windows_of(windows),
            "mask_key": mask_key,
        }
        if window is not None:
            before, after = map(operator.index, window)
            self._options |= {"before": before, "after": after}
        self._core = self._start()
        self._loop: object | None = None
        # The position of the next batch, while the core has gone further to feed the transform.
        self._behind: tuple[int, int] | None = None

    def _start(self) -> _core.Loader:
        # A transform could change a pinned batch while the device reads it.
        pin_for = self._gpu.core if self._gpu and self._transform is None else None
        return _core.Loader(self._data._core, self._options, pin_for)

    def __len__(self) -> int:
        """The number of batches that this rank gets in an epoch."""
        return self._core.batches()

    def __iter__(self) -> Iterator[Any]:
        epoch, batch = self._position()
        # As with a DataLoader, an epoch that was broken off is not taken up again.
        self._move(*((epoch + 1, 0) if self._loop is not None and batch > 0 else (epoch, batch)))
        self._loop = object()
        if self._gpu is not None:
            upload = functools.partial(self._upload, self._gpu)
            return map(self._gpu.to_torch, self._transformed(self._loop, upload))
        if self._transform is None:
            return self._batches(self._loop)
        return self._transformed(self._loop, self._transform)

    def _upload(self, gpu: _cuda.Gpu, batch: Dict) -> _core.DeviceDict:
        rows = batch if self._transform is None else self._transform(batch)
        return gpu.upload(_core.to_dict(rows, (), False), gpu.side_stream)

    def _position(self) -> tuple[int, int]:
        return self._behind or self._core.position()

    def _check_is_current(self, loop: object) -> None:
        if self._loop is not loop:
            raise RuntimeError(
                "the loader was moved, or another loop over it began, during this loop"
            )

    def _next(self, loop: object) -> Dict | None:
        self._check_is_current(loop)
        batch = self._core.next(self._position_key)
        return None if batch is None else wrap(batch, self._data._torch)

    def _batches(self, loop: object) -> Iterator[Dict]:
        while (batch := self._next(loop)) is not None:
            yield batch
        self._loop = None

    def _transformed(self, loop: object, transform: Callable[[Dict], Any]) -> Iterator[Any]:
        self._check_is_current(loop)
        epoch, first = self._behind = self._core.position()
        threads = self._options["threads"]
        pending: collections.deque[Future[Any]] = collections.deque()
        with ThreadPoolExecutor(threads) as pool:
            for position in range(first, len(self)):
                most = min(max(self._options["prefetch"], threads) + 1, len(self) - position)
                while len(pending) < most and (batch := self._next(loop)) is not None:
                    pending.append(pool.submit(transform, batch))
                result = pending.popleft().result()
                self._behind = epoch, position + 1
                yield result
                self._check_is_current(loop)
        self._move(epoch + 1, 0)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop give this epoch. Within that epoch, a restored position is kept."""
        if self._loop is not None or epoch != self._position()[0]:
            self._move(epoch, 0)

    def state_dict(self) -> dict[str, Any]:
        """The position of the next batch, as plain data for a checkpoint."""
        epoch, batch = self._position()
        return {"epoch": epoch, "batch": batch} | {name: self._options[name] for name in _ORDER}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from where state_dict() was taken."""
        for name in _ORDER:
            if state[name] != self._options[name]:
                raise ValueError(
                    f"the state is from a loader with {name}={state[name]}, "
                    f"but this one has {self._options[name]}"
                )
        self._move(state["epoch"], state["batch"])

    def _move(self, epoch: int, batch: int) -> None:
        self._core.seek(epoch, batch)
        self._loop = self._behind = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_core": self._position()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._core = self._start()
        self._move(*state["_core"])


def _place_in_the_world() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return 0, 1
    return distributed.get_rank(), distributed.get_world_size()


def episode_starts(data: Any, key: Key, marks: Literal["flags", "ids"] | None = None) -> list[int]:
    """The first row of each episode, according to the leaf at `key`, for Dict.episode_starts.

    Args:
        marks: "flags" if the leaf is not zero at the last row of an episode, or "ids" if it is
            constant within one. By default bools are flags and integers are ids. It is needed for
            floats, and for integers that are all 0 or 1.
    """
    core = as_rows(data, keep=False)
    if marks is None:
        values = np.asarray(wrap(core, False)[key])
        is_ambiguous = values.dtype.kind not in "iu" or bool(np.isin(values, (0, 1)).all())
        if values.dtype != bool and is_ambiguous:
            raise ValueError(f"{key!r} could hold done flags or episode ids; say which in `marks`")
        marks = "flags" if values.dtype == bool else "ids"
    return _core.episode_starts(core, key, choose("marks", marks, {"flags": True, "ids": False}))
