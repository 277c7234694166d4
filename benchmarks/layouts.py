"""The leaves of each data set. It imports little, for the jobs that run with little memory."""

from pathlib import Path

import numpy as np

Leaves = dict[tuple[str, ...], np.ndarray]

# The cold ones take 2 GiB each.
ROWS = {
    "vector": 1_000_000,
    "smooth": 1_000_000,
    "pixels": 20_000,
    "cold_vector": 13_015_000,
    "cold_pixels": 38_024,
}


def layout(name: str) -> dict[tuple[str, ...], tuple[str, tuple[int, ...]]]:
    rows = ROWS[name]
    obs = ("uint8", (rows, 4, 84, 84)) if name.endswith("pixels") else ("float32", (rows, 17))
    return {
        ("obs",): obs,
        ("next", "obs"): obs,
        ("action",): ("float32", (rows, 6)),
        ("reward",): ("float32", (rows,)),
        ("done",): ("bool", (rows,)),
    }


def mapped(directory: Path) -> Leaves:
    """The leaves of a data set's directory, mapped by NumPy alone."""
    return {
        key: np.asarray(np.memmap(directory / f"{'/'.join(key)}.memmap", dtype, "r", shape=shape))
        for key, (dtype, shape) in layout(directory.name).items()
    }
