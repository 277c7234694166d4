"""tdict inside TorchRL. Importing this module imports TorchRL.

Storage makes an existing script sample faster. ReplayBuffer lets TorchRL use a tdict.ReplayBuffer,
which processes in Python or C++ can append to meanwhile.
"""

from typing import Any, NoReturn

import numpy as np
import torch
from torchrl import data as rl
from torchrl.data.replay_buffers.utils import pin_memory_output

import tdict
from tdict import _core, _torch
from tensordict import TensorDict

__all__ = ["ReplayBuffer", "Storage"]

_ID_KEY = "tdict.id"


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
    raise NotImplementedError(
        "a tdict.ReplayBuffer can only be appended to; give it a path to keep it on disk"
    )


class _Slots(rl.Storage):  # type: ignore[misc]
    """A tdict.ReplayBuffer by the positions of its slots, which is how TorchRL indexes."""

    def __init__(self, buffer: tdict.ReplayBuffer) -> None:
        super().__init__(buffer.capacity)
        self.buffer = buffer

    def __len__(self) -> int:
        return len(self.buffer)

    def get(self, index: Any) -> Any:
        end = self.buffer.next_id
        size = min(end, self.max_size)
        slots = np.arange(*index.indices(size)) if isinstance(index, slice) else np.asarray(index)
        if not self.contains(slots):
            raise IndexError(f"an index is out of range for a replay buffer with {size} rows")
        slots = np.where(slots < 0, slots + size, slots)
        return self.buffer[end - 1 - (end - 1 - slots) % self.max_size].to_tensordict()

    def contains(self, item: Any) -> bool:
        slots = np.asarray(item)
        return slots.dtype.kind == "i" and bool(np.all((slots >= -len(self)) & (slots < len(self))))

    set = state_dict = load_state_dict = dumps = loads = _empty = _unsupported


class _Appender(rl.Writer):  # type: ignore[misc]
    @property
    def _write_count(self) -> int:
        return int(self._storage.buffer.next_id)

    def add(self, data: Any) -> Any:
        buffer = self._storage.buffer
        # TorchRL puts this key into whatever it has stored or sampled.
        row = data if buffer._row.contains("index") else data.exclude("index")
        return buffer.append(row) % buffer.capacity

    def extend(self, data: Any) -> Any:
        return torch.as_tensor(self.add(data))

    state_dict = load_state_dict = dumps = loads = _empty = _unsupported


def _unchanged(sample: Any) -> Any:
    return sample


class ReplayBuffer(rl.TensorDictReplayBuffer):  # type: ignore[misc]
    """A tdict.ReplayBuffer as a TorchRL replay buffer, for losses, transforms and collectors.

        tdict.torchrl.ReplayBuffer(tdict.ReplayBuffer.open("runs/replay"), batch_size=256)

    It takes the options of TensorDictReplayBuffer, except a storage, a writer and a sampler. It
    samples uniformly, and never gives a row that is unwritten or half written.
    """

    def __init__(self, buffer: tdict.ReplayBuffer, **options: Any) -> None:
        options.setdefault("collate_fn", _unchanged)
        super().__init__(storage=_Slots(buffer), writer=_Appender(), sampler=None, **options)

    @pin_memory_output  # type: ignore[untyped-decorator]
    def _sample(self, batch_size: int) -> tuple[Any, dict[str, Any]]:
        buffer = self._storage.buffer
        seed = int(torch.randint(2**62, (), generator=self._rng))
        data = buffer.sample(batch_size, seed=seed, id_key=_ID_KEY).to_tensordict()
        index = data.pop(_ID_KEY).reshape(batch_size, -1)[:, 0] % buffer.capacity
        data = self._collate_fn(data)
        if self._transform is not None and len(self._transform):
            data = self._transform(data)
        return data, {"index": index}
