"""The workloads of the Python package. Every function yields tdict's way first, then its peers'."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tdict
import torch
import torch.multiprocessing
import torchrl.data

from benchmarks import peers
from benchmarks.datasets import Datasets, random_leaves
from benchmarks.peers import BATCH, holds_rows
from benchmarks.timing import Peer


def _mapped(datasets: Datasets) -> tdict.Dict:
    """As for the peers, no timed sample waits for a page to be mapped."""
    data: tdict.Dict = tdict.open(datasets.directory("vector"))
    for _, leaf in data.items(nested=True, leaves_only=True):
        leaf.max()
    return data


def _holds_rows(datasets: Datasets, rows: Any, found: Any) -> bool:
    return holds_rows(datasets.arrays("vector"), rows, tdict.Dict(found))


def sample(peer: str, datasets: Datasets) -> Iterator[Peer]:
    data = _mapped(datasets)
    export = tdict.Dict.to_tensordict if peer == "tensordict" else tdict.Dict.to_dict
    draw = partial(np.random.default_rng(0).integers, 0, len(data), BATCH)
    yield Peer("tdict", lambda rows: export(data[rows]), partial(_holds_rows, datasets), draw)
    yield from (each for each in peers.sample("vector", datasets) if each.name == peer)


def sample_h5(datasets: Datasets) -> Iterator[Peer]:
    with tdict.open(datasets.h5("vector", False)) as data:
        draw = partial(np.random.default_rng(0).integers, 0, len(data), BATCH)
        yield Peer("tdict", lambda rows: data[rows].to_dict(), partial(_holds_rows, datasets), draw)
    yield from peers.sample_h5("vector", False, datasets)


def loader(datasets: Datasets) -> Iterator[Peer]:
    epoch = tdict.Loader(_mapped(datasets), BATCH, position_key="position")
    batches = itertools.chain.from_iterable(itertools.repeat(epoch))
    yield Peer(
        "tdict",
        lambda _: next(batches).to_tensordict(),
        lambda _, found: _holds_rows(datasets, found["position"].numpy(), found),
    )
    yield from peers.loader(datasets)


def _buffers(datasets: Datasets) -> tuple[tdict.ReplayBuffer, Any]:
    """Both are full."""
    rows = _mapped(datasets).clone()
    ours = tdict.ReplayBuffer(len(rows), rows[0])
    ours.append(rows)
    theirs = torchrl.data.ReplayBuffer(storage=torchrl.data.LazyTensorStorage(len(rows)))
    theirs.extend(rows.to_tensordict())
    return ours, theirs


def replay_sample(datasets: Datasets) -> Iterator[Peer]:
    ours, theirs = _buffers(datasets)
    actions = datasets.arrays("vector")["action",]

    def check(_: None, found: Any) -> bool:
        rows = [
            np.flatnonzero((actions == each).all(axis=1))[0] for each in found["action"][:4].numpy()
        ]
        return len(found) == BATCH and _holds_rows(datasets, rows, found[:4])

    yield Peer("tdict", lambda _: ours.sample(BATCH).to_tensordict(), check)
    yield Peer("TorchRL", lambda _: theirs.sample(BATCH), check)


def replay_append(datasets: Datasets) -> Iterator[Peer]:
    ours, theirs = _buffers(datasets)
    row = _mapped(datasets)[5].to_tensordict().clone()
    for name, buffer, append in [("tdict", ours, ours.append), ("TorchRL", theirs, theirs.add)]:
        yield Peer(name, append, partial(_holds_row_5, datasets, buffer), lambda: row)


def _holds_row_5(datasets: Datasets, buffer: Any, _: Any, index: int) -> bool:
    return _holds_rows(datasets, 5, buffer[int(index)])


def _serve(channel: tdict.Channel, replies: Any) -> None:
    while (received := channel.receive()) is not None:
        element = received["leaf63"][-1].item()
        del received
        replies.send(element)


def handoff(datasets: Datasets) -> Iterator[Peer]:
    size = 1 << 30
    shared = tdict.Dict(random_leaves(64, size // 64)).share()
    expected = shared["leaf63"][-1].item()
    context = torch.multiprocessing.get_context("spawn")
    near, far = tdict.Channel.pair(framework="torch")
    replies, far_replies = context.Pipe()
    receiver = context.Process(target=_serve, args=(far, far_replies), daemon=True)
    receiver.start()

    def hand(_: None) -> Any:
        near.send(shared)
        return replies.recv()

    # The receiver takes seconds to start.
    hand(None)
    yield Peer("tdict", hand, lambda _, element: element == expected)
    near.send(None)
    receiver.join()
    yield from peers.handoff(size, datasets)
