"""Samples a tdict replay buffer while others append to it. See docs/training.md."""

import struct
from pathlib import Path

import numpy as np
import torch

from tensordict import TensorDict


class ReplayReader:
    """For x86-64, where loads keep their order. Python has no fence to ask for that elsewhere."""

    def __init__(self, path: Path) -> None:
        self._rows = TensorDict.load_memmap(path)
        words = np.memmap(path / ".tdict-replay", dtype="<u8", mode="r")
        magic, version, _, self._capacity = struct.unpack_from("<8sIIq", words)
        if (magic, version) != (b"TDICT-RB", 1):
            raise ValueError(f"{path} is not a replay buffer of version 1")
        self._next_id = words[8:9]
        self._stamps = words[32::2]

    def next_id(self) -> int:
        return int(self._next_id[0])

    def sample(self, count: int, random: np.random.Generator) -> TensorDict:
        """Up to `count` rows: those that were being written are left out."""
        end = self.next_id()
        ids = random.integers(max(end - self._capacity, 0), end, count, dtype=np.uint64)
        laps, slots = np.divmod(ids, self._capacity)
        full = (laps + 1) << 32 | 1
        held_before = self._stamps[slots] == full
        rows = self._rows[torch.from_numpy(slots.astype(np.int64))]
        held_after = self._stamps[slots] == full
        return rows[torch.from_numpy(held_before & held_after)]
