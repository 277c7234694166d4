"""How other libraries do the workloads of shapes_benchmark.cc that have no twin in peers.py."""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.datasets import Datasets
from benchmarks.layouts import Leaves
from benchmarks.timing import Peer


def sample_cold(datasets: Datasets) -> Iterator[Peer]:
    path = datasets.directory("vector")
    random = np.random.default_rng(0)

    def evict_and_draw() -> np.ndarray:
        for file in path.rglob("*.memmap"):
            descriptor = os.open(file, os.O_RDONLY)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            os.close(descriptor)
        return random.integers(0, 1_000_000, 256)

    def take(rows: np.ndarray) -> Leaves:
        return {key: values.take(rows, axis=0) for key, values in datasets.arrays("vector").items()}

    def check(rows: np.ndarray, found: Leaves) -> bool:
        return bool(np.array_equal(found["obs",], datasets.arrays("vector")["obs",][rows]))

    yield Peer("NumPy take", take, check, evict_and_draw)


def gather_width(width: int, _: Datasets) -> Iterator[Peer]:
    random = np.random.default_rng(0)
    data = random.integers(0, 256, ((128 << 20) // width, width), dtype="uint8")
    draw = partial(random.integers, 0, len(data), 1024)

    def check(rows: np.ndarray, found: np.ndarray) -> bool:
        return bool(np.array_equal(found, data[rows]))

    yield Peer("NumPy take", partial(data.take, axis=0), check, draw)
    select = partial(torch.index_select, torch.from_numpy(data), 0)
    yield Peer("PyTorch", select, check, lambda: torch.from_numpy(draw()))


def copy_transposed(_: Datasets) -> Iterator[Peer]:
    source = torch.rand(3000, 2000).T

    def check(_: None, found: np.ndarray) -> bool:
        return bool(np.array_equal(found, source))

    yield Peer("NumPy", np.ascontiguousarray, check, source.numpy)
    yield Peer("PyTorch", torch.Tensor.contiguous, check, lambda: source)


def gather_jagged(_: Datasets) -> Iterator[Peer]:
    """PyTorch cannot index a jagged tensor with a list, so this is what its users write."""
    random = np.random.default_rng(0)
    lengths = 1 + np.arange(100_000) % 64
    ends = lengths.cumsum()
    values = random.random((ends[-1], 8), dtype="float32")

    def take(rows: np.ndarray) -> np.ndarray:
        chosen = lengths[rows]
        shifts = np.repeat(ends[rows] - chosen.cumsum(), chosen)
        return values.take(shifts + np.arange(len(shifts)), axis=0)

    def check(rows: np.ndarray, found: np.ndarray) -> bool:
        parts = [values[ends[row] - lengths[row] : ends[row]] for row in rows]
        return bool(np.array_equal(found, np.concatenate(parts)))

    yield Peer("NumPy take", take, check, partial(random.integers, 0, len(lengths), 256))
