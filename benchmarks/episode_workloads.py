"""Action chunks from a robomimic-style file. Every function yields tdict's way first."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tdict
import torch

from benchmarks.datasets import Datasets
from benchmarks.peers import BATCH
from benchmarks.timing import Peer

_DEMOS = 200
_STATES = {"eef_pos": 3, "eef_quat": 4, "gripper_qpos": 2, "object": 10}
# The steps before and after the drawn one.
_WINDOWS: dict[Any, tuple[int, int]] = {"obs": (1, 0), "actions": (0, 15)}


def _write(path: Path, images: bool) -> None:
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for i, rows in enumerate(random.integers(40, 160, _DEMOS)):
            demo = file.create_group(f"data/demo_{i}")
            demo["actions"] = random.random((rows, 7))
            for name, width in _STATES.items():
                demo[f"obs/{name}"] = random.random((rows, width))
            if images:
                demo["obs/image"] = random.integers(0, 256, (rows, 84, 84, 3), np.uint8)


class _Chunks(torch.utils.data.Dataset[dict[str, Any]]):  # type: ignore[misc]
    """Reads each window as one slice, from datasets that stay open."""

    def __init__(self, path: Path) -> None:
        self.file = h5py.File(path)
        demos = [self.file[f"data/demo_{i}"] for i in range(_DEMOS)]
        self.demos = [{"actions": demo["actions"], **demo["obs"]} for demo in demos]
        self.steps = [(demo, t) for demo in self.demos for t in range(len(demo["actions"]))]

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, position: int) -> dict[str, Any]:
        demo, step = self.steps[position]
        item: dict[str, Any] = {"position": position}
        for name, leaf in demo.items():
            before, after = _WINDOWS["actions" if name == "actions" else "obs"]
            wanted = np.arange(step - before, step + after + 1)
            rows = wanted.clip(0, len(leaf) - 1)
            item[name] = leaf[rows[0] : rows[-1] + 1][rows - rows[0]]
            item[f"{name}_mask"] = rows == wanted
        return item


def action_chunks(images: bool, datasets: Datasets) -> Iterator[Peer]:
    path = datasets.root / ("demos_images.hdf5" if images else "demos.hdf5")
    if not path.exists():
        _write(path, images)
    chunks = _Chunks(path)

    def check(_: None, batch: Any) -> bool:
        expected = chunks[int(batch["position"][-1])]
        states = batch.get("obs", batch)
        return np.array_equal(batch["actions"][-1], expected["actions"]) and all(
            np.array_equal(states[name][-1], expected[name]) for name in _STATES
        )

    def endless(epoch: Any) -> Any:
        """Takes eight batches at a time, so that those made ahead do not set the median."""
        batches = itertools.chain.from_iterable(itertools.repeat(epoch))
        return lambda _: list(itertools.islice(batches, 8))[-1]

    steps = tdict.open_episodes(path, "data/*", framework="torch")["steps"]
    ours = tdict.Loader(steps, BATCH, windows=_WINDOWS, position_key="position", drop_last=True)
    yield Peer("tdict", endless(ours), check)
    for workers in (0, 2):
        theirs = torch.utils.data.DataLoader(
            chunks,
            BATCH,
            shuffle=True,
            drop_last=True,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
        )
        yield Peer(f"h5py with a DataLoader, {workers} workers", endless(theirs), check)
