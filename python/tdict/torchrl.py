"""tdict inside TorchRL. Importing this module imports TorchRL.

Storage makes an existing script sample faster. ReplayBuffer lets TorchRL use a tdict.ReplayBuffer,
which processes in Python or C++ can append to meanwhile.
"""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import torch
from torchrl import data as rl
from torchrl.data.replay_buffers.utils import pin_memory_output

import tdict
from tdict import _core, _torch
from tdict._types import Key, Path
from tensordict import TensorDict

__all__ = ["ReplayBuffer", "Storage"]

_ID_KEY = "row_id"
_TRAJECTORY_KEY = ("collector", "traj_ids")
# What sampling adds to the rows, and appending therefore leaves out.
_ADDED_KEYS = ("index", _ID_KEY, "priority_weight")


class Storage(rl.LazyTensorStorage):  # type: ignore[misc]
    """A LazyTensorStorage that gathers its samples with tdict. It takes the same arguments.

        torchrl.data.ReplayBuffer(storage=tdict.torchrl.Storage(1_000_000))

    What tdict would not do exactly as TorchRL does, such as storing on a GPU, is left to TorchRL.
    """

    def get(self, index: Any) -> Any:
        if not self.initialized or type(index) is not torch.Tensor or index.dtype != torch.int64:
            return super().get(index)
        stored = self._storage
        if index.ndim != 1 or self.ndim != 1 or not index.is_cpu or not _is_plain(stored):
            return super().get(index)
        # torch may move the storage's memory between calls, so it is borrowed for this one alone.
        rows = _core.to_dict(stored, (), False).index((slice(len(self)),))
        sample = _torch.to_tensordict(rows.gather(index, 0))
        return sample if stored.device is None else _on_device(sample, stored.device)


def _is_plain(stored: Any) -> bool:
    if type(stored) is TensorDict:
        return all(map(_is_plain, stored.values()))
    return (
        type(stored) is torch.Tensor
        and stored.is_cpu
        and not (stored.requires_grad or stored.is_nested)
    )


def _on_device(sample: Any, device: Any) -> Any:
    sample._device = device
    for entry in sample.values():
        if type(entry) is TensorDict:
            _on_device(entry, device)
    return sample


def _unsupported(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError("a tdict.ReplayBuffer can only be appended to; dumps() saves it")


class _Slots(rl.Storage):  # type: ignore[misc]
    """A tdict.ReplayBuffer by the positions of its slots, which is how TorchRL indexes."""

    def __init__(self, buffer: tdict.ReplayBuffer) -> None:
        super().__init__(buffer.capacity)
        self.buffer = buffer

    def __len__(self) -> int:
        return len(self.buffer)

    def ids_of(self, index: Any) -> Any:
        """The ids of the rows that are in these slots now."""
        end = self.buffer.next_id
        size = min(end, self.max_size)
        slots = np.arange(*index.indices(size)) if isinstance(index, slice) else np.asarray(index)
        if not self.contains(slots):
            raise IndexError(f"an index is out of range for a replay buffer with {size} rows")
        slots = np.where(slots < 0, slots + size, slots)
        return end - 1 - (end - 1 - slots) % self.max_size

    def get(self, index: Any) -> Any:
        return self.buffer[self.ids_of(index)].to_tensordict()

    def contains(self, item: Any) -> bool:
        slots = np.asarray(item)
        return slots.dtype.kind == "i" and bool(np.all((slots >= -len(self)) & (slots < len(self))))

    set = state_dict = load_state_dict = dumps = loads = _empty = _unsupported


class _Appender(rl.Writer):  # type: ignore[misc]
    def __init__(self, done_key: Key, priority_key: Key) -> None:
        super().__init__()
        self._done_key, self._added_keys = done_key, (*_ADDED_KEYS, priority_key)
        # The episodes that have not ended, by the numbers that a collector gave them.
        self._episodes: dict[int, tdict.Trajectory] = {}

    @property
    def _write_count(self) -> int:
        return int(self._storage.buffer.next_id)

    def add(self, data: Any) -> Any:
        return int(self.extend(data.unsqueeze(0))[0])

    def extend(self, data: Any) -> Any:
        buffer = self._storage.buffer
        rows = data.exclude(*(key for key in self._added_keys if not buffer._row.contains(key)))
        # Such as a collector's [environments, time].
        extra_dims = rows.ndim - len(buffer._row.batch_size())
        if extra_dims > 1:
            # TorchRL reshapes the indices to fit, but only if they have two dimensions.
            return self.extend(rows.flatten(0, extra_dims - 1))[:, None]
        numbers = rows.get(_TRAJECTORY_KEY, None)
        if numbers is None or numbers.ndim != 1:
            return torch.as_tensor(buffer.append(rows)) % buffer.capacity
        ids = []
        numbers, lengths = numbers.unique_consecutive(return_counts=True)
        for number, steps in zip(numbers.tolist(), rows.split(lengths.tolist()), strict=True):
            episode = self._episodes.setdefault(number, tdict.Trajectory())
            ids.append(torch.as_tensor(buffer.append(steps, episode)))
            if (done := steps.get(self._done_key, None)) is not None and done[-1].any():
                del self._episodes[number]
        return torch.cat(ids) % buffer.capacity

    state_dict = load_state_dict = dumps = loads = _empty = _unsupported


def _unchanged(sample: Any) -> Any:
    return sample


class ReplayBuffer(rl.TensorDictReplayBuffer):  # type: ignore[misc]
    """A tdict.ReplayBuffer as a TorchRL replay buffer, for losses, transforms and collectors.

        tdict.torchrl.ReplayBuffer(tdict.ReplayBuffer.open("runs/replay"), batch_size=256)

    It takes the options of TensorDictReplayBuffer, except a storage, a writer and a sampler. It
    never gives a row that is unwritten or half written. Rows with the same ("collector",
    "traj_ids") are appended as one trajectory. A sample has its rows' ids at "row_id".
    """

    def __init__(
        self,
        buffer: tdict.ReplayBuffer,
        *,
        windows: Mapping[Key, tuple[int, int]] | None = None,
        done_key: Key = ("next", "done"),
        alpha: float = 0.7,
        beta: float = 0.5,
        eps: float = 1e-8,
        priority_key: Key = "td_error",
        **options: Any,
    ) -> None:
        """Wraps `buffer`. `windows`, `done_key` and `beta` are as for its sample().

        If it has priorities, update_priority() stores (priority + eps) ** alpha, as TorchRL does.
        """
        options.setdefault("collate_fn", _unchanged)
        writer = _Appender(done_key, priority_key)
        super().__init__(
            storage=_Slots(buffer),
            writer=writer,
            sampler=None,
            priority_key=priority_key,
            **options,
        )
        self.alpha, self.beta, self.eps = alpha, beta, eps
        self._windows = windows
        self._done_key = done_key if buffer._row.contains(done_key) else None

    @pin_memory_output  # type: ignore[untyped-decorator]
    def _sample(self, batch_size: int) -> tuple[Any, dict[str, Any]]:
        buffer = self._storage.buffer
        data = buffer.sample(
            batch_size,
            windows=self._windows,
            done_key=self._done_key,
            beta=self.beta,
            seed=int(torch.randint(2**62, (), generator=self._rng)),
            id_key=_ID_KEY,
        ).to_tensordict()
        index = data[_ID_KEY].reshape(batch_size, -1)[:, 0] % buffer.capacity
        data = self._collate_fn(data)
        if self._transform is not None and len(self._transform):
            data = self._transform(data)
        return data, {"index": index}

    def update_priority(self, index: Any, priority: Any) -> None:
        """Sets the priorities of the rows that are in these slots now."""
        self._update(self._storage.ids_of(torch.as_tensor(index).cpu()), priority)

    def update_tensordict_priority(self, data: Any) -> None:
        """Sets the priorities of a sample's rows, except those that were overwritten since."""
        priority = data.get(self.priority_key, None)
        if priority is None:
            return None
        if _ID_KEY not in data:
            return self.update_priority(data["index"], priority)
        ids = data[_ID_KEY].cpu()
        return self._update(ids.reshape(len(ids), -1)[:, 0] if ids.ndim else ids, priority)

    def _update(self, ids: Any, priority: Any) -> None:
        if not self._storage.buffer.is_prioritized:
            return
        priority = torch.as_tensor(priority).detach()
        if (priority < 0).any():
            raise ValueError("a priority must not be negative")
        if priority.numel() > 1:
            priority = priority.reshape(np.asarray(ids).size, -1).amax(1)
        self._storage.buffer.update_priorities(ids, (priority.squeeze() + self.eps) ** self.alpha)

    def dumps(self, path: Path) -> None:
        """Saves a snapshot of the buffer at `path`, in place of any earlier one."""
        self._storage.buffer.snapshot(path, overwrite=True)

    def loads(self, path: Path) -> NoReturn:
        """Raises, since other processes may be appending to this buffer."""
        raise NotImplementedError(f"wrap tdict.ReplayBuffer(..., restore_from={str(path)!r})")

    def add(self, data: Any) -> Any:
        # A sample that is appended again must not pass its priority to its old row.
        return super().add(data.exclude(_ID_KEY) if _ID_KEY in data else data)
