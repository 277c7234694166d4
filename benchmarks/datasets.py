"""The data of the comparison. Files are made when first asked for, and both sides read them."""

import os
from pathlib import Path

import h5py
import numpy as np
import torch

import tensordict
from benchmarks.layouts import ROWS, Leaves, layout, mapped


def random_leaves(count: int, bytes_each: int) -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(count)
    return {f"leaf{i}": torch.rand(bytes_each // 4, generator=generator) for i in range(count)}


def _random_transitions(name: str) -> tensordict.TensorDict:
    random = np.random.default_rng(0)
    data = tensordict.TensorDict(batch_size=[ROWS[name]])
    for key, (dtype, shape) in layout(name).items():
        if name == "smooth" and dtype == "float32":
            values = random.normal(0, 0.01, shape).cumsum(axis=0).astype(dtype)
        elif key[-1] == "obs":
            values = random.integers(0, 4, shape, dtype="uint8").astype(dtype, copy=False)
        elif dtype == "bool":
            values = random.random(shape) < 0.5
        else:
            values = random.random(shape, dtype=dtype)
        data[key] = torch.from_numpy(values)
    return data


class Datasets:
    """The data sets of layouts.py under `root`, by the names that datasets.h expects."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def directory(self, name: str) -> Path:
        path = self.root / name
        if not path.exists():
            _random_transitions(name).memmap(str(path))
            _settle(path)
        return path

    def arrays(self, name: str) -> Leaves:
        """The leaves of directory(name), mapped by NumPy alone."""
        return mapped(self.directory(name))

    def h5(self, name: str, gzip: bool) -> Path:
        path = self.root / (f"{name}_gzip.h5" if gzip else f"{name}.h5")
        if not path.exists():
            with h5py.File(path, "w") as file:
                for key, values in self.arrays(name).items():
                    chunks = (1 if values.ndim == 4 else 1024, *values.shape[1:])
                    options = {"chunks": chunks, "compression": "gzip", "compression_opts": 1}
                    file.create_dataset("/".join(key), data=values, **(options if gzip else {}))
            _settle(path)
        return path


def _settle(path: Path) -> None:
    """Waits for the disk now, so that no measurement competes with the writing."""
    for file in [path, *path.rglob("*")]:
        descriptor = os.open(file, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
