"""A dict of 64 leaves goes to a GPU. Every function yields tdict's way first, then its peer's."""

from collections.abc import Callable, Iterator
from typing import Any

import tdict
import torch

import tensordict
from benchmarks.datasets import Datasets, random_leaves
from benchmarks.timing import Peer, say_skipped


def _peer(name: str, copy: Callable[[], Any], expected: torch.Tensor) -> Peer:
    """The time includes waiting for the device."""

    def run(_: None) -> Any:
        copied = copy()
        torch.cuda.synchronize()
        return copied

    return Peer(name, run, lambda _, found: torch.equal(found["leaf63"].cpu(), expected))


def to_device(leaf_bytes: int, _: Datasets) -> Iterator[Peer]:
    """From ordinary memory, against the ways of tensordict."""
    if not torch.cuda.is_available():
        say_skipped("a GPU with a CUDA build of torch")
        return
    leaves = random_leaves(64, leaf_bytes)
    ours, theirs = tdict.Dict(leaves), tensordict.TensorDict(leaves)
    yield _peer("tdict", lambda: ours.to("cuda"), leaves["leaf63"])
    yield _peer("tensordict", lambda: theirs.to("cuda"), leaves["leaf63"])


def against_one_copy(leaf_bytes: int, _: Datasets) -> Iterator[Peer]:
    """The peer is the least that the copy can take."""
    if not torch.cuda.is_available():
        say_skipped("a GPU with a CUDA build of torch")
        return
    leaves = random_leaves(64, leaf_bytes)
    ours, pinned = tdict.Dict(leaves), torch.stack(list(leaves.values())).pin_memory()
    yield _peer("tdict", lambda: ours.to("cuda"), leaves["leaf63"])
    yield _peer(
        "one pinned copy",
        lambda: {"leaf63": pinned.to("cuda", non_blocking=True)[63]},
        leaves["leaf63"],
    )
