"""How other libraries do each workload. Every function yields the peers of one."""

import itertools
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import safetensors.torch
import torch
import torch.multiprocessing

import tensordict
from benchmarks.datasets import Datasets, random_leaves
from benchmarks.layouts import Leaves
from benchmarks.timing import Peer

BATCH = 256
# The size of tdict's chunk cache by default. The peers get as much.
CACHE_BYTES = 64 << 20
_THREADS = (0, 2)
_SIZES = {"large": (8, 128 << 20), "many": (2000, 4096)}


def holds_rows(arrays: Leaves, rows: Any, found: Any) -> bool:
    # tensordict drops the dimension of a batch of one.
    return all(
        np.array_equal(np.squeeze(found[key]), np.squeeze(values[rows]))
        for key, values in arrays.items()
    )


def _holds_leaves(leaves: dict[str, torch.Tensor], found: Any) -> bool:
    return all(torch.equal(found[key], leaf) for key, leaf in leaves.items())


def _free(path: Path) -> str:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    return str(path)


def _load(datasets: Datasets, name: str) -> tensordict.TensorDict:
    return tensordict.TensorDict.load_memmap(datasets.directory(name))


def _serve(connection: Any) -> None:
    while (received := connection.recv()) is not None:
        element = received["leaf63"][-1].item()
        del received
        connection.send(element)


def handoff(size: int, _: Datasets) -> Iterator[Peer]:
    leaves = random_leaves(64, size // 64)
    expected = leaves["leaf63"][-1].item()
    shared = tensordict.TensorDict(leaves).consolidate(share_memory=True, metadata=True)
    context = torch.multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    receiver = context.Process(target=_serve, args=(far,), daemon=True)
    receiver.start()
    far.close()

    def hand(_: None) -> Any:
        near.send(shared)
        return near.recv()

    # The receiver takes seconds to start.
    hand(None)
    yield Peer("tensordict", hand, lambda _, element: element == expected)
    near.send(None)
    receiver.join()


def sample(name: str, datasets: Datasets, batch: int = BATCH) -> Iterator[Peer]:
    arrays = datasets.arrays(name)
    data = _load(datasets, name)
    # As on our side, no timed sample waits for a page to be mapped.
    for key, values in arrays.items():
        values.max()
        data[key].numpy().max()
    draw = partial(np.random.default_rng(0).integers, 0, len(data), batch)
    check = partial(holds_rows, arrays)

    def take(rows: np.ndarray) -> Leaves:
        return {key: values.take(rows, axis=0) for key, values in arrays.items()}

    yield Peer("NumPy take", take, check, draw)
    yield Peer("tensordict", data.__getitem__, check, lambda: torch.from_numpy(draw()))


def row_write(datasets: Datasets) -> Iterator[Peer]:
    original = _load(datasets, "vector")
    path = datasets.root / "written"
    data = original.memmap(_free(path), copy_existing=True)
    row = original[0].clone()
    arrays = datasets.arrays("vector")
    positions = itertools.count(1000)
    yield Peer(
        "tensordict",
        lambda position: data.__setitem__(position, row),
        lambda position, _: holds_rows(arrays, 0, data[position]),
        positions.__next__,
    )
    _free(path)


def row_view(datasets: Datasets) -> Iterator[Peer]:
    check = partial(holds_rows, datasets.arrays("vector"))
    yield Peer(
        "tensordict", _load(datasets, "vector").__getitem__, check, itertools.count().__next__
    )


def stack(datasets: Datasets) -> Iterator[Peer]:
    data = _load(datasets, "vector")
    rows = [data[i].clone() for i in range(BATCH)]
    arrays = datasets.arrays("vector")
    yield Peer(
        "tensordict",
        torch.stack,
        lambda _, found: holds_rows(arrays, slice(BATCH), found),
        lambda: rows,
    )


def loader(datasets: Datasets) -> Iterator[Peer]:
    data = _load(datasets, "vector")
    arrays = datasets.arrays("vector")
    for key in arrays:
        data[key].numpy().max()
    data = data.clone(recurse=False).set("position", torch.arange(len(data)))
    for workers in _THREADS:
        # The dict gathers a whole batch at once, so there is nothing left to collate.
        epoch = torch.utils.data.DataLoader(
            data,
            BATCH,
            shuffle=True,
            num_workers=workers,
            collate_fn=lambda batch: batch,
            # Importing TorchRL changes the default.
            multiprocessing_context="fork" if workers else None,
        )
        yield Peer(
            f"DataLoader, {workers} workers",
            next,
            lambda _, found: holds_rows(arrays, found["position"].numpy(), found),
            partial(iter, itertools.chain.from_iterable(itertools.repeat(epoch))),
        )


def consolidate(_: Datasets) -> Iterator[Peer]:
    leaves = random_leaves(*_SIZES["large"])
    for threads in _THREADS:
        yield Peer(
            f"tensordict, {threads} threads",
            partial(tensordict.TensorDict.consolidate, num_threads=threads),
            lambda _, found: _holds_leaves(leaves, found),
            lambda: tensordict.TensorDict(leaves),
        )


def _savers(form: str, leaves: dict[str, torch.Tensor]) -> dict[str, Callable[[str], Any]]:
    data = tensordict.TensorDict(leaves)
    method = data.memmap if form == "directory" else data.consolidate
    savers: dict[str, Callable[[str], Any]] = {
        f"tensordict, {threads} threads": partial(method, num_threads=threads)
        for threads in _THREADS
    }
    if form == "file":
        savers["safetensors"] = partial(safetensors.torch.save_file, leaves)
    return savers


def _opener(form: str, saver: str) -> Any:
    if saver == "safetensors":
        return safetensors.torch.load_file
    cls = tensordict.TensorDict
    return cls.load_memmap if form == "directory" else cls.from_consolidated


def save(size: str, form: str, datasets: Datasets) -> Iterator[Peer]:
    leaves = random_leaves(*_SIZES[size])
    path = datasets.root / "saved"

    def check(load: Callable[[str], Any], saved: str, _: Any) -> bool:
        return _holds_leaves(leaves, load(saved))

    for name, saver in _savers(form, leaves).items():
        yield Peer(name, saver, partial(check, _opener(form, name)), partial(_free, path))
    _free(path)


def open_many(form: str, datasets: Datasets) -> Iterator[Peer]:
    leaves = random_leaves(*_SIZES["many"])
    path = datasets.root / "saved"

    def visit(load: Callable[[str], Any], _: None) -> None:
        opened = load(str(path))
        for key in leaves:
            opened.get(key)

    def check(load: Callable[[str], Any], *_: None) -> bool:
        return _holds_leaves(leaves, load(str(path)))

    # Threads matter only to a save, so each library is listed once.
    for name, saver in {n.split(",")[0]: s for n, s in _savers(form, leaves).items()}.items():
        saver(_free(path))
        load = _opener(form, name)
        yield Peer(name, partial(visit, load), partial(check, load))
    _free(path)


def open_torch_file(datasets: Datasets) -> Iterator[Peer]:
    """Leaves the file for tdict to open too, and a copy for it to compare with."""
    path = datasets.root / "many.pt"
    leaves = random_leaves(*_SIZES["many"])
    torch.save(leaves, path)
    tensordict.TensorDict(leaves).memmap(_free(datasets.root / "many_as_directory"))
    yield Peer(
        "torch.load(mmap=True)",
        lambda _: torch.load(path, mmap=True),
        lambda _, found: _holds_leaves(leaves, found),
    )
    yield Peer(
        "torch.load(mmap=True, weights_only=False)",
        lambda _: torch.load(path, mmap=True, weights_only=False),
        lambda _, found: _holds_leaves(leaves, found),
    )


def with_caches(file: h5py.File, arrays: Leaves, cache_bytes: int) -> dict[tuple[str, ...], Any]:
    """The datasets of `arrays`. Each has its own chunk cache, so they share the bytes by size."""
    total = sum(values.nbytes for values in arrays.values())
    stored = {}
    for key, values in arrays.items():
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_chunk_cache(100_003, cache_bytes * values.nbytes // total, 0.75)
        opened = h5py.h5d.open(file.id, "/".join(key).encode(), access)
        stored[key] = h5py.Dataset(opened, readonly=True)
    return stored


def sample_h5(name: str, gzip: bool, datasets: Datasets) -> Iterator[Peer]:
    arrays = datasets.arrays(name)
    check = partial(holds_rows, arrays)
    count = len(arrays["done",])
    random = np.random.default_rng(0)

    def draw() -> np.ndarray:
        """h5py takes only sorted rows without repeats."""
        return np.sort(random.choice(count, BATCH, replace=False))

    with h5py.File(datasets.h5(name, gzip)) as file:
        stored = with_caches(file, arrays, CACHE_BYTES)

        def by_list(rows: np.ndarray) -> Leaves:
            return {key: dataset[rows] for key, dataset in stored.items()}

        def by_row(rows: np.ndarray) -> Leaves:
            listed = rows.tolist()
            return {key: np.stack([dataset[i] for i in listed]) for key, dataset in stored.items()}

        yield Peer("h5py index list", by_list, check, draw)
        yield Peer("h5py row by row", by_row, check, draw)
        data = tensordict.PersistentTensorDict(group=file, batch_size=[count])
        yield Peer(
            "tensordict",
            lambda rows: data[rows].to_tensordict(),
            check,
            lambda: torch.from_numpy(draw()),
        )
