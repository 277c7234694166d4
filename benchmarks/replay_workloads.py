"""The replay buffer against cpprb."""

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tdict

from benchmarks.datasets import Datasets
from benchmarks.peers import BATCH, holds_rows
from benchmarks.timing import Peer, is_installed

_FRAMES = 50_000
_EPISODE_STEPS = 500


def prioritized(datasets: Datasets) -> Iterator[Peer]:
    """Yields only the peer. training_benchmark.cc does the same with tdict."""
    arrays = datasets.arrays("vector")
    if not is_installed("cpprb"):
        return
    leaves = {"_".join(key): values for key, values in arrays.items()}
    rows = len(leaves["obs"])
    random = np.random.default_rng(0)
    buffer = importlib.import_module("cpprb").PrioritizedReplayBuffer(
        rows,
        {
            name: {"shape": leaf.shape[1:] or 1, "dtype": leaf.dtype}
            for name, leaf in leaves.items()
        },
        alpha=0.6,
    )
    buffer.add(**leaves, priorities=random.random(rows))

    def sample_and_update(errors: np.ndarray) -> Any:
        sample = buffer.sample(BATCH, beta=0.4)
        buffer.update_priorities(sample["indexes"], errors)
        return sample

    def check(_: Any, sample: Any) -> bool:
        found = {key: sample["_".join(key)].squeeze() for key in arrays}
        return holds_rows(arrays, sample["indexes"], found)

    yield Peer("cpprb", sample_and_update, check, lambda: random.random(BATCH, np.float32))


def frames(_: Datasets) -> Iterator[Peer]:
    """Yields tdict's way first. Both sides give stacks as [sample, frame, height, width]."""
    pixels = np.random.default_rng(0).integers(0, 256, (_FRAMES, 84, 84), np.uint8)
    episodes = np.arange(_FRAMES).reshape(-1, _EPISODE_STEPS)

    def stack_at(steps: np.ndarray) -> np.ndarray:
        first = (steps - steps % _EPISODE_STEPS)[:, None]
        return pixels[np.maximum(steps[:, None] + np.arange(-3, 1), first)]

    def check(_: None, found: Any) -> bool:
        steps, stacks, next_stacks = found
        has_next = (steps + 1) % _EPISODE_STEPS != 0
        next_is_right = (next_stacks[has_next] == stack_at(steps[has_next] + 1)).all()
        return bool(next_is_right and (stacks == stack_at(steps)).all())

    ours = tdict.ReplayBuffer(_FRAMES, {"frame": pixels[0], "step": 0, "done": False})
    for steps in episodes:
        rows = {"frame": pixels[steps], "step": steps, "done": steps == steps[-1]}
        ours.append(rows, tdict.Trajectory())

    def sample_ours(_: None) -> Any:
        sample = ours.sample(BATCH, windows={"frame": (3, 1)}, done_key="done")
        return sample["step"], sample["frame"][:, :4], sample["frame"][:, 1:]

    yield Peer("tdict", sample_ours, check)
    if not is_installed("cpprb"):
        return
    theirs = importlib.import_module("cpprb").ReplayBuffer(
        _FRAMES,
        {
            "obs": {"shape": (84, 84, 4), "dtype": np.uint8},
            "step": {"dtype": np.int64},
            "done": {"dtype": np.bool_},
        },
        next_of="obs",
        stack_compress="obs",
    )
    for steps in episodes:
        stacks = np.moveaxis(stack_at(steps), 1, -1)
        theirs.add(
            obs=stacks[:-1], next_obs=stacks[1:], step=steps[:-1], done=steps[1:] == steps[-1]
        )
        theirs.on_episode_end()

    def sample_theirs(_: None) -> Any:
        sample = theirs.sample(BATCH)
        return sample["step"][:, 0], *(np.moveaxis(sample[k], -1, 1) for k in ("obs", "next_obs"))

    yield Peer("cpprb", sample_theirs, check)
